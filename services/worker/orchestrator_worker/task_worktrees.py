"""A git worktree and a branch for each line of tasks, at `<data directory>/worktrees/<line>`.

That is outside the user's checkout, so its test runners, linters and `git clean` never meet one.
"""

import asyncio
from functools import partial
from pathlib import Path

from orchestrator_bus.errors import Code, OrchestratorError
from orchestrator_bus.operations.branches import (
    CloseTaskWorktree,
    FindBase,
    Opened,
    OpenTaskWorktree,
)
from orchestrator_core.runtime.call import Call
from orchestrator_core.runtime.service import handles
from orchestrator_worker import commits, worktrees
from orchestrator_worker.git import Repository, failed, in_turn
from orchestrator_worker.worker import Worker
from orchestrator_worker.workspace import ignored_directory, require_directory


@handles(FindBase)
async def handle_find_base(_: object, call: Call, request: FindBase) -> str:
    return await asyncio.to_thread(lambda: _base(_repository(request.work_dir), request.ref))


@handles(OpenTaskWorktree)
async def handle_open(worker: Worker, call: Call, request: OpenTaskWorktree) -> Opened:
    return await in_turn(request.work_dir, partial(open_in, worker.home.data_dir), request)


@handles(CloseTaskWorktree)
async def handle_close(worker: Worker, call: Call, request: CloseTaskWorktree) -> None:
    await in_turn(request.work_dir, partial(close_in, worker.home.data_dir), request)


def open_in(data_dir: Path, request: OpenTaskWorktree) -> Opened:
    with _repository(request.work_dir).locked() as git:
        path, branch, base = _path(data_dir, request.line), request.branch, request.base
        ignored_directory(str(data_dir), "worktrees")
        is_new = not worktrees.is_there(git, path)
        if not is_new:
            branch = commits.claimed_branch(worktrees.enter(git, path)) or branch
        elif holder := _holder(git, branch):
            # To commit there would move HEAD under that checkout's files.
            if branch == request.spare_branch:
                remedy = "Switch to another branch there, and resume the task."
                raise failed(f"{holder} has the task's branch {branch} checked out", remedy)
            worktrees.fork(git, branch, request.spare_branch)
            branch = request.spare_branch
        if git.commit_of(f"refs/heads/{branch}") and not git.commit_of(base):
            base = "HEAD"
        made = worktrees.make(git, path, branch, _base(git, base), request.furnishing)
        return Opened(worktree=made, is_new=is_new)


def close_in(data_dir: Path, request: CloseTaskWorktree) -> None:
    path = _path(data_dir, request.line)
    try:
        with Repository.find(request.work_dir).locked() as git:
            worktrees.retire(git, path, f"orchestrator/{request.line}")
    except OrchestratorError as error:
        if path.exists():
            remedy = "Save what you need, and run `git worktree remove --force` on it."
            raise failed(f"the worktree {path} had to stay: {error.message}", remedy) from None


def _path(data_dir: Path, line: str) -> Path:
    return worktrees.directory(str(data_dir), "", line)


def _repository(work_dir: str) -> Repository:
    require_directory(work_dir)
    git = Repository.find(work_dir)
    git.require_workspace()
    return git


def _base(git: Repository, ref: str) -> str:
    if commit := git.commit_of(ref):
        return commit
    if ref == "HEAD":
        raise failed(f"the repository {git.top} has no commit", "Commit its files.")
    message = f"{ref!r:.200} is not a branch, tag or commit of {git.top}"
    raise OrchestratorError(Code.INVALID_ARGUMENT, message, "Fetch it, or give another --base.")


def _holder(git: Repository, branch: str) -> str:
    return git.run("for-each-ref", "--format=%(worktreepath)", f"refs/heads/{branch}")
