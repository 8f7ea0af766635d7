"""The sweep that applies the daemon's retention settings."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import structlog

from orchestrator_bus.errors import OrchestratorError
from orchestrator_core.times import format_time
from orchestrator_scheduler.attention import expiry
from orchestrator_scheduler.budgets.charging import forget_old
from orchestrator_scheduler.metrics.upkeep import prune_samples
from orchestrator_scheduler.scheduler import Scheduler
from orchestrator_scheduler.upkeep import retention
from orchestrator_scheduler.upkeep.purges import Part
from orchestrator_scheduler.upkeep.shredder import finish_purges

log = structlog.get_logger()
_WORKER_PATIENCE_SECS = 5

last_sweep: dict[str, Any] = {}  # For `debug`.


async def keep(scheduler: Scheduler, swept: asyncio.Event) -> None:
    """Sweep at the start too, since a daemon may not live for a whole interval."""
    give_up = time.monotonic() + _WORKER_PATIENCE_SECS
    while not scheduler.fleet.online() and time.monotonic() < give_up:
        await asyncio.sleep(0.1)  # Only a worker can remove a deleted task's spill files.
    while True:
        await _sweep(scheduler)
        swept.set()
        await asyncio.sleep(scheduler.settings.event_cleanup_interval_secs)


async def _sweep(scheduler: Scheduler) -> None:
    settings = scheduler.settings
    days: dict[Part, int] = {
        "task": settings.task_retention_days,
        "events": settings.event_retention_days,
        "logs": settings.log_retention_days,
    }
    removed, errors = dict[str, dict[str, int]](), list[str]()
    with _noting(errors):
        async with retention.exclusive:
            await finish_purges(scheduler)
    for part in filter(days.get, days):
        with _noting(errors):
            archived = settings.event_archive_enabled and part != "logs"
            counts = await retention.expire(
                scheduler, part, days[part], archived=archived, spares_troubled=True
            )
            if counts:
                removed[part] = dict(counts)
                log.info("history_expired", part=part, **counts)
    with _noting(errors):
        if count := await expiry.expire(scheduler):
            removed["attention"] = {"items": count}
    with _noting(errors):
        if count := await prune_samples(scheduler):
            removed["metrics"] = {"samples": count}
    with _noting(errors):
        await scheduler.writer.submit(forget_old)
    last_sweep.update(finished_at=format_time(time.time()), removed=removed, errors=errors)


@contextmanager
def _noting(errors: list[str]) -> Iterator[None]:
    """What fails is tried again by the next sweep, and must not stop the rest of this one."""
    try:
        yield
    except OrchestratorError as error:
        errors.append(error.message)
        log.error("sweep_failed", error=error.message, remedy=error.remedy)
    except Exception as error:
        errors.append(type(error).__name__)
        log.exception("sweep_failed")
