"""`metrics prune` and `metrics rebuild`. Both work through an hour at a time."""

import time
from collections.abc import Callable
from functools import partial

from sqlalchemy import Connection, select, union

from orchestrator_bus.operations.metrics import PruneMetrics, RebuildMetrics, Reworked
from orchestrator_core.projects import SYSTEM_PROJECT
from orchestrator_core.runtime.call import Call
from orchestrator_core.runtime.service import handles
from orchestrator_core.storage.upkeep import in_turn
from orchestrator_core.storage.writer import Batch
from orchestrator_scheduler.metrics import coverage
from orchestrator_scheduler.metrics.rollups import roll_up
from orchestrator_scheduler.metrics.tables import OF_A_PROJECT, rollups, samples
from orchestrator_scheduler.metrics.window import DAY_SECS
from orchestrator_scheduler.scheduler import Scheduler


@handles(PruneMetrics)
async def prune(scheduler: Scheduler, call: Call, request: PruneMetrics) -> Reworked:
    await scheduler.outbox.reserve(call, once=None)
    count = await prune_samples(scheduler, request.retention_days)
    return await _finish(scheduler, call, count, f"Deleted {count} optional sample(s)")


@handles(RebuildMetrics)
async def rebuild(scheduler: Scheduler, call: Call, request: RebuildMetrics) -> Reworked:
    await scheduler.look(lambda _: scheduler.catalog.require_project(request.project))
    await scheduler.outbox.reserve(call, once=None)
    count = await _by_the_hour(scheduler, roll_up, project=request.project)
    message = f"Rebuilt {count} rollup(s) of project {request.project}"
    return await _finish(scheduler, call, count, message)


async def prune_samples(scheduler: Scheduler, days: int | None = None) -> int:
    if days is None:
        policy = await scheduler.look(lambda _: scheduler.catalog.policy(SYSTEM_PROJECT))
        days = policy.observability.process_metrics.retention_days
    cutoff = time.time() - days * DAY_SECS

    def delete(connection: Connection, project: str, first: int, last: int) -> int:
        doomed = (samples.c.project == project) & samples.c.minute.between(first, last)
        doomed &= samples.c.created_at < cutoff
        coverage.note_loss(connection, samples.c.created_at, doomed)
        count = connection.execute(samples.delete().where(doomed)).rowcount
        roll_up(connection, project, first, last)
        return count

    return await _by_the_hour(scheduler, delete, before=cutoff)


def remove_project(batch: Batch, project: str) -> None:
    for table in OF_A_PROJECT:
        batch.connection.execute(table.delete().filter_by(project=project))


async def _by_the_hour(
    scheduler: Scheduler,
    work: Callable[[Connection, str, int, int], int],
    *,
    project: str | None = None,
    before: float | None = None,
) -> int:
    """Give `work` the first and last minute of each hour that has data, and add up its results."""

    def hours(connection: Connection) -> list[tuple[str, int]]:
        parts = []
        for table in (samples, rollups):
            part = select(table.c.project, table.c.minute // 60)
            part = part.where(table.c.minute <= before // 60) if before is not None else part
            parts.append(part.where(table.c.project == project) if project else part)
        return sorted(connection.execute(union(*parts)))

    def change(owner: str, hour: int, batch: Batch) -> int:
        return work(batch.connection, owner, hour * 60, hour * 60 + 59)

    await scheduler.samples.settle()
    found = await scheduler.database.read(hours)
    return sum([await in_turn(scheduler.writer, partial(change, *each)) for each in found])


async def _finish(scheduler: Scheduler, call: Call, count: int, message: str) -> Reworked:
    reply = Reworked(affected_rows=count, message=message, request_id=call.request_id)
    return await scheduler.commit(call, lambda _: reply)
