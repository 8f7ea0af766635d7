"""Noticing that a worker has fallen silent.

A lease runs only while our own ping through the broker returns. An outage of the broker or the
scheduler, or a sleeping laptop, therefore costs no worker its runs.
"""

import asyncio
from functools import partial

from orchestrator_bus.errors import OrchestratorError
from orchestrator_bus.operations.broker import Ping
from orchestrator_core.storage.writer import Batch
from orchestrator_scheduler.engine.inputs import Pause, RunSilent
from orchestrator_scheduler.scheduler import Scheduler
from orchestrator_scheduler.workers.fleet import Worker


async def keep(scheduler: Scheduler) -> None:
    lease_secs = scheduler.settings.lease_secs
    tick = lease_secs / 10
    while True:
        await asyncio.sleep(tick)
        try:
            await scheduler.link.call(Ping(), timeout=tick)
        except (OrchestratorError, TimeoutError):
            continue
        for worker in scheduler.fleet.workers.values():
            worker.silent_secs += tick
            if worker.silent_secs > lease_secs:
                worker.slots = 0
                if worker.runs or worker.dying:
                    scheduler.writer.post(partial(_expire, scheduler, worker))


def _expire(scheduler: Scheduler, worker: Worker, batch: Batch) -> None:
    scheduler.dispatcher.bury(worker, [*worker.dying])
    patience_secs = scheduler.settings.stall_timeout_mins * 60
    for run_id, task in list(worker.runs.items()):
        if run_id not in task.runs:
            continue
        if task.runs[run_id].state != "silent":
            scheduler.board.advance(task, RunSilent(run_id))
        elif 0 < patience_secs < worker.silent_secs and task.status == "paused":
            scheduler.board.advance(task, Pause())  # This gives up on its silent runs.
