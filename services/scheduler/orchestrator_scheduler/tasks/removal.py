"""Removing the files of a task that was deleted. Its work is committed, and its branch stays."""

import asyncio
from contextlib import suppress

import structlog

from orchestrator_bus.errors import OrchestratorError
from orchestrator_bus.operations.sandbox import RemoveTaskHome
from orchestrator_bus.operations.workers import RemoveSpills
from orchestrator_scheduler.branches import lines
from orchestrator_scheduler.engine import task_worktree, worktrees
from orchestrator_scheduler.engine.state import Task
from orchestrator_scheduler.scheduler import Scheduler

log = structlog.get_logger()
_LOOK_AGAIN_SECS = 0.1


async def remove_files(scheduler: Scheduler, task: Task) -> None:
    plan, fleet = task.plan, scheduler.fleet
    await asyncio.to_thread(scheduler.log_files.remove, task.id)
    while scheduler.dispatcher.seats.is_dying(task.id):  # Its steps may still be writing.
        await asyncio.sleep(_LOOK_AGAIN_SECS)
    with suppress(OrchestratorError):
        place = {"work_dir": task.work_dir, "artifacts_dir": plan.workspace.artifacts}
        await fleet.ask(RemoveSpills(**place, task=task.id))
        if worktrees.are_cleaned_up(task):
            await fleet.ask(worktrees.removal(task, []))
    if plan.has_own_directory:
        home = RemoveTaskHome(work_dir=task.work_dir)
        try:
            await scheduler.database.read(lambda at: lines.require_unwanted(at, task))
            await fleet.ask(home if plan.home else task_worktree.closing(task))
        except OrchestratorError as error:
            log.info("task_directory_kept", task_id=task.id, error=error.message)
