"""Doing what the engine asks for that is not a run, and bringing it the answer."""

import asyncio
from collections.abc import Callable
from typing import Any

import structlog

from orchestrator_bus.errors import Code, OrchestratorError
from orchestrator_bus.operations.branches import CloseTaskWorktree
from orchestrator_bus.operations.sandbox import RemoveTaskHome
from orchestrator_bus.operations.workspaces import RollBack
from orchestrator_core.runtime.service import in_background
from orchestrator_core.storage.writer import Batch
from orchestrator_scheduler.branches import lines
from orchestrator_scheduler.engine.effects import Errand, FindItems, PutEntry, Spawn
from orchestrator_scheduler.engine.inputs import Answer, NoAnswer
from orchestrator_scheduler.engine.state import Task
from orchestrator_scheduler.scheduler import Scheduler
from orchestrator_scheduler.stores import put_entry
from orchestrator_scheduler.tasks import create, planning
from orchestrator_scheduler.tasks.finding import find_items, look_ahead
from orchestrator_scheduler.workers.fleet import NoWorker

log = structlog.get_logger()
_ASK_AGAIN_SECS = 0.5

# The last part of an errand. It runs in the transaction in which the engine hears its result.
Finish = Callable[[Batch], Any]


async def serve(scheduler: Scheduler) -> None:
    while True:
        in_background(_run(scheduler, *await scheduler.board.errands.get()))


async def _run(scheduler: Scheduler, task: Task, number: int, errand: Errand) -> None:
    given: Answer | NoAnswer | None = None
    try:
        finish = await _do(scheduler, task, errand)
    except Exception as error:
        given = _failure(task, number, error)
    if isinstance(given, NoAnswer):
        await asyncio.sleep(_ASK_AGAIN_SECS)

    def change(batch: Batch) -> None:
        # After a reload the task is another object, which has asked afresh.
        if scheduler.board.tasks.get(task.id) is task and number in task.errands:
            try:
                answer = given or Answer(number, finish(batch))
            except OrchestratorError as error:
                answer = _failure(task, number, error)
            scheduler.board.advance(task, answer)

    scheduler.writer.post(change)


async def _do(scheduler: Scheduler, task: Task, errand: Errand) -> Finish:
    reply: Any = None
    match errand:
        case Spawn():
            draft = await scheduler.look(lambda _: planning.child(scheduler.catalog, task, errand))
            draft.plan, paths = await look_ahead(scheduler.fleet, draft.plan)
            origin = (task.id, errand.action.type)
            return lambda batch: (
                create.store(scheduler, batch, draft, paths, errand.action.queue, origin).id
            )
        case FindItems():
            reply = await find_items(scheduler.fleet, task.plan, task.work_dir)
        case PutEntry(store, key, value):
            await put_entry(scheduler, task.project, store, key, value, task.id)
        case RollBack() if others := scheduler.dispatcher.seats.others(task):
            message = f"task {others[0].id} is working in the same directory"
            raise OrchestratorError(Code.RESOURCE_IN_USE, message)
        case CloseTaskWorktree() | RemoveTaskHome():
            await scheduler.database.read(lambda at: lines.require_unwanted(at, task))
            await scheduler.fleet.have_done(errand)
        case _:
            reply = await scheduler.fleet.have_done(errand)
    return lambda _: reply


def _failure(task: Task, number: int, error: Exception) -> Answer | NoAnswer:
    if isinstance(error, NoWorker):
        return NoAnswer(number)
    if not isinstance(error, OrchestratorError):
        log.error("errand_failed", task_id=task.id, exc_info=error)
        return Answer(number, error=f"internal error: {error!a:.200}")
    label = "" if error.code == Code.INVALID_ARGUMENT else f"[{error.code}] "
    return Answer(number, error=f"{label}{error.message}. {error.remedy}".rstrip(". "))
