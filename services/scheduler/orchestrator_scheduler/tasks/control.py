"""Starting, pausing, cancelling and deleting tasks."""

from sqlalchemy import select

from orchestrator_bus.errors import Code, OrchestratorError
from orchestrator_bus.operations.broker import ListServices
from orchestrator_bus.operations.tasks import (
    CancelTask,
    DeleteTask,
    ItemInfo,
    PauseTask,
    PreviewRetry,
    Recovered,
    RecoverTask,
    ResumeTask,
    RetryItem,
    StartTask,
    TaskChange,
)
from orchestrator_core.runtime.call import Call
from orchestrator_core.runtime.service import handles, in_background
from orchestrator_core.storage.writer import Batch
from orchestrator_scheduler.branches import lines
from orchestrator_scheduler.budgets import raising
from orchestrator_scheduler.engine import inputs
from orchestrator_scheduler.engine.lifecycle import STARTABLE, check_retry
from orchestrator_scheduler.engine.state import Task
from orchestrator_scheduler.scheduler import Scheduler
from orchestrator_scheduler.tables import tasks
from orchestrator_scheduler.tasks import records, views
from orchestrator_scheduler.tasks.lookup import find_item, find_task
from orchestrator_scheduler.tasks.removal import remove_files


@handles(StartTask)
async def start(scheduler: Scheduler, call: Call, request: StartTask) -> TaskChange:
    task = request.task
    if task is None:
        task = await scheduler.look(lambda batch: newest_startable(batch, call))
    return await _steer(scheduler, call, task, inputs.Start(), "enqueued")


@handles(ResumeTask)
async def resume(scheduler: Scheduler, call: Call, request: ResumeTask) -> TaskChange:
    given = inputs.Start(request.reset_blocked, request.budget_usd, request.budget_tokens)
    return await _steer(scheduler, call, request.task, given, "enqueued")


@handles(PauseTask)
async def pause(scheduler: Scheduler, call: Call, request: PauseTask) -> TaskChange:
    return await _steer(scheduler, call, request.task, inputs.Pause(), "paused")


@handles(CancelTask)
async def cancel(scheduler: Scheduler, call: Call, request: CancelTask) -> TaskChange:
    return await _steer(scheduler, call, request.task, inputs.Cancel(), "cancelled")


@handles(PreviewRetry)
async def preview_retry(scheduler: Scheduler, call: Call, request: PreviewRetry) -> ItemInfo:
    row = await scheduler.database.read(lambda connection: find_item(connection, request.item))

    def check(batch: Batch) -> None:
        task = scheduler.board.open(
            batch.connection, find_task(batch.connection, call, row.task_id)
        )
        check_retry(task, task.items[row.order_no - 1])

    await scheduler.look(check)
    return views.item_info(row)


@handles(RetryItem)
async def retry(scheduler: Scheduler, call: Call, request: RetryItem) -> TaskChange:
    row = await scheduler.database.read(lambda connection: find_item(connection, request.item))
    return await _steer(scheduler, call, row.task_id, inputs.Retry(row.order_no), "enqueued")


@handles(RecoverTask)
async def recover(scheduler: Scheduler, call: Call, request: RecoverTask) -> Recovered:
    services = await scheduler.link.call(ListServices())
    connected = {each["instance"] for each in services if each["name"] == "worker"}

    def change(batch: Batch) -> Recovered:
        task = scheduler.board.open(
            batch.connection, find_task(batch.connection, call, request.task)
        )
        gone = [
            run
            for run in task.runs.values()
            if run.state == "silent" or run.worker not in connected
        ]
        # A run that is known to be dead has ended already, and its task waits for this word.
        count = len({run.item_id for run in gone}) or int(task.position.loss is not None)
        scheduler.board.advance(task, inputs.Recover([run.id for run in gone]), call.cause)
        return Recovered(
            task_id=task.id,
            status=task.status,
            message=f"Recovered {count} orphaned running item(s) for task {task.id}",
            recovered_items=count,
            request_id=call.request_id,
        )

    return await scheduler.commit(call, change)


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
    task = scheduler.board.tasks.get(task_id) or records.load_remains(batch.connection, task_id)
    scheduler.board.remove(batch, task_id)
    scheduler.dispatcher.reviews.ask(task_id)
    batch.after_commit(lambda: in_background(remove_files(scheduler, task)))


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
        if isinstance(given, inputs.Start | inputs.Retry):
            lines.require_free(batch.connection, scheduler.board.tasks, task)
        scheduler.board.advance(task, given, call.cause)
        if isinstance(given, inputs.Start) and (given.budget_usd or given.budget_tokens):
            raising.spread(scheduler, batch, task)
            return describe_change(
                call, task, "given a new budget" if task.status == "running" else verb
            )
        return describe_change(call, task, verb)

    return await scheduler.commit(call, change)


def newest_startable(batch: Batch, call: Call) -> str:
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
