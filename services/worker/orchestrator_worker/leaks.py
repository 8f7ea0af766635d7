"""Keeping a worktree's local files, and the secrets in them, off its branch."""

import os
import tempfile

from orchestrator_bus.errors import OrchestratorError
from orchestrator_worker.git import PLAIN_DIFF, Repository, failed
from orchestrator_worker.local_files import LocalFiles
from orchestrator_worker.paths import is_within

_SHORTEST_LINE = 16  # Of a value with several, such as a private key.
_ONLY_CHANGES = (*PLAIN_DIFF, "--text", "--unified=0", "--no-renames", "--output-indicator-new=>")


def last_clean_commit(git: Repository, local: LocalFiles, tip: str) -> str | None:
    """Where to go back to, if the commits that steps made themselves hold what they must not."""
    since = git.ask("merge-base", local.checked, tip) if local.untracked else None
    if not since:
        return None
    commits, untracked = (
        ("log", "--diff-merges=first-parent", f"{since}..{tip}"),
        {*local.untracked},
    )
    paths = git.records(*commits, "-z", "--format=", "--name-only", "--no-renames")
    if any(is_within(path, untracked) for path in paths):
        return since
    return since if _find(git, local, since, *commits, "--format=%w(0,1,1)%B") else None


def check_staged(git: Repository, local: LocalFiles) -> OrchestratorError | None:
    if found := _find(git, local, "HEAD", "diff", "--cached", "HEAD"):
        name, file = found
        return failed(
            f"{file} holds the value of {name} from a copied dotenv file",
            f"Take it out in {git.top}, or commit it there yourself if it is no secret.",
        )
    return None


def _find(git: Repository, local: LocalFiles, since: str, *command: str) -> tuple[str, str] | None:
    """The name of a secret that a patch adds, and its file. One that `since` has is known."""
    sought = {
        os.fsencode(line.strip()): each.name
        for each in local.secrets
        for line in each.value.splitlines()
        if each.is_telling and (line == each.value or len(line.strip()) >= _SHORTEST_LINE)
    }
    if not sought:
        return None
    file = b""
    with tempfile.TemporaryFile() as patch:
        git.run_into(patch, *command, *_ONLY_CHANGES)
        for line in patch:
            if line.startswith(b"+++ "):
                file = line[4:].strip().removeprefix(b"b/")
            elif line.startswith((b">", b" ")):  # What is added, or a commit's message.
                for value in [each for each in sought if each in line]:
                    name = sought.pop(value)
                    if not _is_in(git, since, value):
                        return name, os.fsdecode(file)
    return None


def _is_in(git: Repository, commit: str, value: bytes) -> bool:
    """The value goes by stdin, since anyone can read a command line."""
    options = "--quiet", "--fixed-strings", "--no-textconv", "-f", "-"
    return git.ask("grep", *options, commit, stdin=os.fsdecode(value)) is not None
