"""Reading a task's work: from its worktree while that is there, and then from its branch."""

import asyncio
import os
import re
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import IO

from orchestrator_bus.errors import Code, OrchestratorError
from orchestrator_bus.operations.branches import (
    AboutBranch,
    Branch,
    DigestBranch,
    ExportBranch,
    InspectBranch,
    Piece,
)
from orchestrator_core.redaction import Redactor
from orchestrator_core.runtime.call import Call
from orchestrator_core.runtime.service import handles
from orchestrator_worker import commits, diffs, leaks
from orchestrator_worker.git import PLAIN_DIFF, Repository, failed, fingerprint
from orchestrator_worker.local_files import LocalFiles
from orchestrator_worker.worker import Worker

PIECE_BYTES = 4 * 2**20
_KEPT_SECS = 3600  # For a copy whose reader went away.


@handles(InspectBranch)
async def handle_inspect(_: object, call: Call, request: InspectBranch) -> Branch:
    return await asyncio.to_thread(inspect, request)


@handles(DigestBranch)
async def handle_digest(_: object, call: Call, request: DigestBranch) -> str:
    return await asyncio.to_thread(digest, request)


@handles(ExportBranch)
async def handle_export(worker: Worker, call: Call, request: ExportBranch) -> Piece:
    # Beside the workers' homes, since any of them may be asked for the next piece.
    return await asyncio.to_thread(export, worker.home.path.parent / ".downloads", request)


def inspect(request: AboutBranch) -> Branch:
    worktree = request.worktree
    return Branch(
        name=worktree.branch,
        commit=_tip(Repository.find(request.work_dir), worktree.branch),
        base=worktree.base,
        worktree=worktree.path if _live(request) else None,
    )


def digest(request: DigestBranch) -> str:
    live = _live(request)
    files = live and fingerprint(request.worktree.path, request.spared, str(live.git_dir))
    return files or inspect(request)["commit"]


def export(directory: Path, request: ExportBranch) -> Piece:
    copy = directory / request.download
    if not request.cursor:
        _sweep(directory)
        with tempfile.NamedTemporaryFile(dir=directory) as draft:
            (_write_diff if request.known is None else _write_bundle)(draft, request)
            draft.flush()
            copy.unlink(missing_ok=True)
            os.link(draft.name, copy)
    try:
        with open(copy, "rb") as file:
            file.seek(request.cursor)
            data, is_last = file.read(PIECE_BYTES), not file.read(1)
    except FileNotFoundError:
        raise OrchestratorError(Code.STALE_STATE, "the download was cut", "Try again.") from None
    if is_last:
        copy.unlink(missing_ok=True)
    return Piece(data=data, cursor=request.cursor + len(data), done=is_last)


def _write_diff(file: IO[bytes], request: ExportBranch) -> None:
    worktree, options = request.worktree, ["--stat"] * request.stat
    if not (live := _live(request)):
        git = Repository.find(request.work_dir)
        git.run_into(file, "diff", *PLAIN_DIFF, *options, worktree.base, _tip(git, worktree.branch))
        return
    redactor = Redactor((), LocalFiles.load(live).values)
    with tempfile.TemporaryFile() as bare:
        diffs.write(bare, live, worktree.base, "", *options)
        while data := bare.read(PIECE_BYTES):
            file.write(redactor.feed(data))
    file.write(redactor.flush())


def _write_bundle(file: IO[bytes], request: ExportBranch) -> None:
    git, branch = Repository.find(request.work_dir), request.worktree.branch
    tip, live = _tip(git, branch), _live(request)
    if live and leaks.last_clean_commit(live, LocalFiles.load(live), tip):
        message = f"a step has committed a copied file, or a value from one, to {branch}"
        raise failed(message, "Let the task complete, or cancel it: either takes that out.")
    known = (each for each in request.known or () if re.fullmatch(r"[0-9a-f]{40,64}", each))
    left_out = [f"^{each}" for each in known if git.commit_of(each)]
    git.run_into(file, "bundle", "create", "--quiet", "-", f"refs/heads/{branch}", *left_out)


def _live(request: AboutBranch) -> Repository | None:
    """The worktree, unless it is gone or is now that of another branch."""
    path, git = Path(request.worktree.path), Repository.find(request.work_dir)
    for top, git_dir in git.worktrees().items():
        if path.is_relative_to(top) and path.is_dir():
            found = Repository.find(path, str(git_dir))
            if commits.claimed_branch(found) == request.worktree.branch:
                return found
    return None


def _tip(git: Repository, branch: str) -> str:
    if tip := git.commit_of(f"refs/heads/{branch}"):
        return tip
    message = f"the branch {branch} is no longer in {git.top}"
    raise OrchestratorError(Code.NOT_FOUND, message, "If it was merged, see `git log` there.")


def _sweep(directory: Path) -> None:
    directory.mkdir(mode=0o700, exist_ok=True)
    for file in directory.iterdir():
        with suppress(FileNotFoundError):
            if file.stat().st_mtime < time.time() - _KEPT_SECS:
                file.unlink()
