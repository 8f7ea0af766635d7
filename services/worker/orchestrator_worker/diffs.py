"""The changes in a working tree, new files included, with its index left as it is."""

import tempfile
from pathlib import Path
from typing import IO

from orchestrator_bus.errors import OrchestratorError
from orchestrator_bus.operations.workspaces import Worktree
from orchestrator_worker.git import PLAIN_DIFF, Repository, pathspec
from orchestrator_worker.local_files import LocalFiles
from orchestrator_worker.output import KEPT_BYTES


def diff(work_dir: str, worktree: Worktree | None = None) -> str:
    """The changes since a worktree's base, else since HEAD. Empty outside a repository."""
    try:
        git = Repository.of(worktree) if worktree else Repository.find(work_dir)
    except OrchestratorError:
        return ""
    base = worktree.base if worktree else git.commit_of("HEAD") or git.empty_tree()
    with tempfile.TemporaryFile() as file:
        write(file, git, base, git.prefix)
        return file.read(KEPT_BYTES).decode(errors="replace")


def write(file: IO[bytes], git: Repository, base: str, prefix: str, *options: str) -> None:
    local = LocalFiles.load(git)
    if local.needs_setup:  # No step has run, so all that is not committed is setup's.
        git.run_into(file, "diff", *PLAIN_DIFF, *options, base, "HEAD", *pathspec(prefix, ()))
        return
    with tempfile.TemporaryDirectory() as scratch:
        # New files show only once the index knows of them, and the user's index is not ours.
        git = git.with_index_copy(Path(scratch, "index"))
        inner = git.inner_repositories()
        git.ask("add", "--intent-to-add", "--ignore-errors", *pathspec(prefix, inner))
        local.unstage(git)
        paths = pathspec(prefix, local.untouched(git))
        git.run_into(file, "diff", *PLAIN_DIFF, *options, base, *paths)
