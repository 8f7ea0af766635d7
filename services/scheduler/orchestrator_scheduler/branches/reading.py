"""A task's branch and diff. They are with a worker, and pass through here piece by piece."""

from typing import Any

from sqlalchemy import Connection

from orchestrator_bus.errors import Code, OrchestratorError
from orchestrator_bus.operation import Operation, Reply
from orchestrator_bus.operations.branches import (
    Branch,
    Download,
    ExportBranch,
    GetBranch,
    InspectBranch,
    Piece,
    ReadBundle,
    ReadDiff,
)
from orchestrator_core.redaction import hide, settled
from orchestrator_core.runtime.call import Call
from orchestrator_core.runtime.service import handles
from orchestrator_scheduler.engine.state import Task
from orchestrator_scheduler.scheduler import Scheduler
from orchestrator_scheduler.tasks import records
from orchestrator_scheduler.tasks.lookup import find_task
from orchestrator_scheduler.workers.fleet import NoWorker


@handles(GetBranch)
async def get_branch(scheduler: Scheduler, call: Call, request: GetBranch) -> Branch:
    task = await _isolated(scheduler, call, request.task)
    return await _ask(scheduler, InspectBranch(**_about(task)))


@handles(ReadDiff)
async def read_diff(scheduler: Scheduler, call: Call, request: ReadDiff) -> Piece:
    task = await _isolated(scheduler, call, request.task)
    piece = await _ask(scheduler, _export(task, request, stat=request.stat))
    secrets = await scheduler.look(lambda _: scheduler.catalog.secret_values(task.project))
    data = piece["data"]
    if not piece["done"]:  # What may begin a secret is read again with the next piece.
        data = data[: settled(data, secrets) or None]
    return Piece(data=hide(data, secrets), cursor=request.cursor + len(data), done=piece["done"])


@handles(ReadBundle)
async def read_bundle(scheduler: Scheduler, call: Call, request: ReadBundle) -> Piece:
    task = await _isolated(scheduler, call, request.task)
    return await _ask(scheduler, _export(task, request, known=request.known))


async def _isolated(scheduler: Scheduler, call: Call, prefix: str) -> Task:
    def read(connection: Connection) -> Task:
        return records.load_head(connection, find_task(connection, call, prefix))

    task = await scheduler.database.read(read)
    if not task.plan.workspace.is_isolated:
        raise OrchestratorError(
            Code.INVALID_TASK_STATE,
            f"task {task.id} has no branch: it works in {task.work_dir} itself",
            "Run `git diff` there. For a branch, give the Workspace `isolation: git_worktree`.",
        )
    if not task.position.worktree:
        message = f"task {task.id} is {task.status}, and has not been given a branch"
        remedy = f"See why with: orchestrator task info {task.id}"
        raise OrchestratorError(Code.INVALID_TASK_STATE, message, remedy)
    return task


def _about(task: Task) -> dict[str, Any]:
    return {"work_dir": task.plan.workspace.work_dir, "worktree": task.position.worktree}


def _export(task: Task, request: Download, **what: Any) -> ExportBranch:
    return ExportBranch(**_about(task), download=request.download, cursor=request.cursor, **what)


async def _ask(scheduler: Scheduler, request: Operation[Reply]) -> Reply:
    try:
        return await scheduler.fleet.have_done(request)
    except NoWorker:
        remedy = "Start one, and try again. See them with: orchestrator service list"
        raise OrchestratorError(Code.STALE_STATE, "no worker answered", remedy) from None
