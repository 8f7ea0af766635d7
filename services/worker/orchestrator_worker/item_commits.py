"""Committing an item's work in its worktree. The caller holds the worktree's lock."""

import os
from contextlib import suppress

from orchestrator_worker import git_index
from orchestrator_worker.git import OWN_IDENTITY, Repository, failed

# Files in the worktree's git directory.
_CLAIM = "orchestrator-branch"
_COMMITTING = "orchestrator-committing"


def claim(git: Repository, branch: str) -> None:
    """Note whose worktree this is, since a step may switch its branch."""
    if claimed_branch(git) != branch:
        (git.git_dir / _CLAIM).write_text(branch, "utf-8")


def disclaim(git: Repository) -> None:
    (git.git_dir / _CLAIM).unlink(missing_ok=True)


def claimed_branch(git: Repository) -> str | None:
    with suppress(FileNotFoundError):
        return (git.git_dir / _CLAIM).read_text("utf-8")
    return None


def commit_all(git: Repository, branch: str, message: str) -> None:
    ref, mark = f"refs/heads/{branch}", git.git_dir / _COMMITTING
    if mark.exists():  # Our own git was killed, so these locks have no holder.
        for locked in (git.git_dir / "index", git.git_dir / "HEAD", git.common_dir / ref):
            locked.with_name(f"{locked.name}.lock").unlink(missing_ok=True)
    mark.touch()
    try:
        git.require_at_rest()
        _return_to(git, ref)
        _stage_all(git)
        is_unchanged = git.ask("diff-index", "--cached", "--quiet", "--ignore-submodules=none", ref)
        if is_unchanged is None or (git.git_dir / "MERGE_HEAD").exists():
            options = "--quiet", "--cleanup=whitespace", "--allow-empty", "--allow-empty-message"
            _with_identity(git).run("commit", *options, "--file=-", stdin=message)
    finally:
        mark.unlink()


def _return_to(git: Repository, ref: str) -> None:
    """Agents like to work on a branch of their own. The item's catches up with it."""
    if git.branch() == ref:
        return
    if git.commit_of(ref) and git.ask("merge-base", "--is-ancestor", ref, "HEAD") is None:
        branch = ref.removeprefix("refs/heads/")
        raise failed(
            f"{git.top} was switched to a commit that lacks the work on {branch}",
            f"Switch it back to {branch}, and merge what you need.",
        )
    git.run("update-ref", "-m", "orchestrator: catch up with HEAD", ref, "HEAD")
    git.run("symbolic-ref", "HEAD", ref)


def _stage_all(git: Repository) -> None:
    index = {path: entries[0] for path, entries in git_index.read(git).items()}
    if conflicts := [path for path, entry in index.items() if entry.stage != "0"]:
        message = f"{git.top / conflicts[0]} has an unresolved conflict"
        raise failed(message, "Resolve it, and `git add` the file.")
    # These flags would hide an edit. A file that a sparse checkout leaves out keeps its own.
    assumed = [path for path, entry in index.items() if entry.assume_unchanged]
    skipped = [path for path, entry in index.items() if entry.skip_worktree]
    git_index.flag(git, "--no-assume-unchanged", assumed)
    git_index.flag(git, "--no-skip-worktree", [p for p in skipped if os.path.lexists(git.top / p)])
    git.run("add", "--all", "--sparse")


def _with_identity(git: Repository) -> Repository:
    is_known = all(
        git.ask("-c", "user.useConfigOnly=true", "var", f"GIT_{role}_IDENT")
        for role in ("AUTHOR", "COMMITTER")
    )
    return git if is_known else git.with_env(**OWN_IDENTITY)
