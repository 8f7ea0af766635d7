"""Starting, pausing, cancelling and deleting tasks."""

import asyncio
from contextlib import suppress

from sqlalchemy import select

from orchestrator_bus.errors import Code, OrchestratorError
from orchestrator_bus.operations.tasks import (
    CancelTask,
    DeleteTask,
    PauseTask,
    ResumeTask,
    StartTask,
    TaskChange,
)
from orchestrator_bus.operations.workers import RemoveSpills
from orchestrator_core.manifests.workspace import Workspace
from orchestrator_core.runtime.call import Call
from orchestrator_core.runtime.service import handles, in_background
from orchestrator_core.storage.writer import Batch
from orchestrator_scheduler.engine import inputs
from orchestrator_scheduler.engine.lifecycle import STARTABLE
from orchestrator_scheduler.engine.state import Task
from orchestrator_scheduler.scheduler import Scheduler
from orchestrator_scheduler.tables import tasks
from orchestrator_scheduler.tasks import records
from orchestrator_scheduler.tasks.lookup import find_task


@handles(StartTask)
async def start(scheduler: Scheduler, call: Call, request: StartTask) -> TaskChange:
    task = request.task
    if task is None:
        task = await scheduler.look(lambda batch: _newest_startable(batch, call))
    return await _steer(scheduler, call, task, inputs.Start(), "enqueued")


@handles(ResumeTask)
async def resume(scheduler: Scheduler, call: Call, request: ResumeTask) -> TaskChange:
    given = inputs.Start(reset_blocked=request.reset_blocked)
    return await _steer(scheduler, call, request.task, given, "enqueued")


@handles(PauseTask)
async def pause(scheduler: Scheduler, call: Call, request: PauseTask) -> TaskChange:
    return await _steer(scheduler, call, request.task, inputs.Pause(), "paused")


@handles(CancelTask)
async def cancel(scheduler: Scheduler, call: Call, request: CancelTask) -> TaskChange:
    return await _steer(scheduler, call, request.task, inputs.Cancel(), "cancelled")


@handles(DeleteTask)
async def delete(scheduler: Scheduler, call: Call, request: DeleteTask) -> TaskChange:
    def change(batch: Batch) -> TaskChange:
        row = find_task(batch.connection, call, request.task)
        remove_task(scheduler, batch, row.id)
        message = f"Task deleted: {row.id}"
        return TaskChange(
            task_id=row.id, status=row.status, message=message, request_id=call.request_id
        )

    return await scheduler.commit(call, change)


def remove_task(scheduler: Scheduler, batch: Batch, task_id: str) -> None:
    workspace = records.load_plan(batch.connection, task_id).workspace
    scheduler.board.remove(batch, task_id)
    batch.after_commit(lambda: in_background(_remove_files(scheduler, task_id, workspace)))


def describe_change(call: Call, task: Task, verb: str) -> TaskChange:
    message = f"Task {verb}: {task.id}"
    return TaskChange(
        task_id=task.id, status=task.status, message=message, request_id=call.request_id
    )


async def _steer(
    scheduler: Scheduler, call: Call, prefix: str, given: inputs.Input, verb: str
) -> TaskChange:
    def change(batch: Batch) -> TaskChange:
        task = scheduler.board.open(batch.connection, find_task(batch.connection, call, prefix))
        call.subject.project, call.subject.target_id = task.project, task.id
        scheduler.board.advance(task, given, call.request_id)
        return describe_change(call, task, verb)

    return await scheduler.commit(call, change)


def _newest_startable(batch: Batch, call: Call) -> str:
    query = select(tasks.c.id).where(tasks.c.status.in_(STARTABLE)).order_by(tasks.c.number.desc())
    if call.caller.project:
        query = query.filter_by(project=call.caller.project)
    task_id: str | None = batch.connection.scalar(query.limit(1))
    if task_id is None:
        raise OrchestratorError(
            Code.NOT_FOUND,
            "no task is created, paused or failed",
            "Create one with: orchestrator task create",
        )
    return task_id


async def _remove_files(scheduler: Scheduler, task_id: str, workspace: Workspace) -> None:
    await asyncio.to_thread(scheduler.log_files.remove, task_id)
    with suppress(OrchestratorError):
        await scheduler.fleet.ask(
            RemoveSpills(
                work_dir=workspace.work_dir, artifacts_dir=workspace.artifacts, task=task_id
            )
        )
