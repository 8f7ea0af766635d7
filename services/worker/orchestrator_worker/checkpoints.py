"""Checkpoints of a workspace, and rollbacks that first rescue whatever they replace."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager

from orchestrator_bus.operations.workspaces import Checkpoint, RollBack, TakeCheckpoint
from orchestrator_core.runtime.call import Call
from orchestrator_core.runtime.service import handles
from orchestrator_worker import git_index, snapshots
from orchestrator_worker.git import Repository, failed, in_turn
from orchestrator_worker.rollback import Rollback
from orchestrator_worker.snapshots import Recorder

_CHECKPOINTS = "refs/orchestrator/checkpoints"
_RESCUES = "refs/orchestrator/rescue"


@handles(TakeCheckpoint)
async def handle_take(_: object, call: Call, request: TakeCheckpoint) -> Checkpoint:
    return await in_turn(request.work_dir, take, request)


@handles(RollBack)
async def handle_roll_back(_: object, call: Call, request: RollBack) -> str:
    return await in_turn(request.work_dir, roll_back, request)


def take(request: TakeCheckpoint) -> Checkpoint:
    name = f"{request.task}/{request.cycle}"
    ref = f"{_CHECKPOINTS}/{name}"
    with _recording(request) as recorder:
        git = recorder.git
        git.require_at_rest()
        git.require_workspace()
        snapshot = recorder.record()
        earlier = git.commit_of(ref)  # A resumed task may come to the same cycle again.
        if not earlier or snapshots.load(git, earlier) != snapshot:
            recorder.save(snapshot, ref, f"Checkpoint {name}", earlier)
        if not (request.with_tag and snapshot.head):
            return Checkpoint(ref=ref, tag=None)
        git.run("update-ref", f"refs/tags/checkpoint/{name}", snapshot.head)
        return Checkpoint(ref=ref, tag=f"checkpoint/{name}")


def roll_back(request: RollBack) -> str:
    name = f"{request.task}/{request.cycle}"
    with _recording(request) as recorder, git_index.locked(recorder.git):
        git = recorder.git
        checkpoint = git.commit_of(f"{_CHECKPOINTS}/{name}")
        if not checkpoint:
            message = f"{git.top} has no checkpoint {_CHECKPOINTS}/{name}"
            raise failed(message, "Undo the changes by hand.")
        rescues = f"{_RESCUES}/{request.task}"
        numbers = git.run("for-each-ref", "--format=%(refname:lstrip=-1)", f"{rescues}/").split()
        number = max((int(each) for each in numbers if each.isdecimal()), default=0)
        ref = f"{rescues}/{number}"
        last = snapshots.load(git, ref) if number else None
        if last and last.restores != checkpoint:
            last = None
        rollback = Rollback(recorder, snapshots.load(git, checkpoint), last)
        if not (last and rollback.loses_nothing_but(last)):
            # The last may be of a rollback that was cut short, and that nobody was told of.
            earlier, ref = ref if last else None, f"{rescues}/{number + 1}"
            rollback.present.restores = checkpoint
            recorder.save(rollback.present, ref, f"Rescued from the rollback to {name}", earlier)
        rollback.apply(ref)
        return ref


@contextmanager
def _recording(request: TakeCheckpoint | RollBack) -> Iterator[Recorder]:
    with Repository.find(request.work_dir, request.git_dir).locked() as git:
        scratch = git.git_dir / "orchestrator-scratch"
        shutil.rmtree(scratch, ignore_errors=True)  # What a killed worker left.
        scratch.mkdir(mode=0o700)
        try:
            yield Recorder(git, request.spared, scratch)
        finally:
            shutil.rmtree(scratch, ignore_errors=True)
