"""Deciding whose history goes. Age counts from the moment a task ended."""

import asyncio
import math
import time
from collections import Counter
from collections.abc import Sequence
from functools import partial
from typing import Any

from sqlalchemy import ColumnElement, Connection, Select, Table, exists, func, literal, select
from sqlalchemy.exc import DBAPIError

from orchestrator_core.storage.database import Record, unavailable
from orchestrator_core.storage.upkeep import in_turn
from orchestrator_core.storage.writer import Batch
from orchestrator_scheduler.attention import tables as attention
from orchestrator_scheduler.attention.item import UNRESOLVED
from orchestrator_scheduler.metrics import coverage
from orchestrator_scheduler.scheduler import Scheduler
from orchestrator_scheduler.tables import events, logs, runs, tasks
from orchestrator_scheduler.upkeep import archive
from orchestrator_scheduler.upkeep.purges import Part, purges
from orchestrator_scheduler.upkeep.shredder import finish_purges

# Held by whatever removes data or needs it to stay: one sweep, clean-up, vacuum or backup.
exclusive = asyncio.Lock()

_TASKS_AT_ONCE = 200
_DAY_SECS = 86_400
_INSERT = purges.insert()


def ended_before(days: int) -> ColumnElement[bool]:
    """A cancelled task stays resident, and is left alone, until its steps have stopped."""
    moment = time.time() - days * _DAY_SECS if days else math.inf
    return (tasks.c.ended_at < moment) & ~tasks.c.resident


async def expire(
    scheduler: Scheduler,
    part: Part,
    days: int,
    *,
    archived: bool = False,
    spares_troubled: bool = False,
) -> Counter[str]:
    """Remove a part of each task that is old enough. Count the `tasks`, and what they held."""
    async with exclusive:
        await finish_purges(scheduler)
        removed: Counter[str] = Counter()
        query, cursor = _candidates(part).where(ended_before(days)), 0
        if spares_troubled:
            theirs = attention.items.c.task_id == tasks.c.id
            query = query.where(~exists().where(theirs, attention.items.c.state.in_(UNRESOLVED)))
        while found := await scheduler.database.read(partial(_page, query, cursor)):
            if archived:
                await asyncio.to_thread(_archive, scheduler, found)
            for each in await in_turn(scheduler.writer, partial(_condemn, scheduler, part, found)):
                removed.update({"tasks": 1, "bytes" if part == "logs" else "events": each.amount})
            removed += await finish_purges(scheduler)
            cursor = found[-1].number
        return removed


def _candidates(part: Part) -> Select[*tuple[Any, ...]]:
    def of_task(table: Table, value: ColumnElement[Any]) -> ColumnElement[int]:
        found = select(value).select_from(table).where(table.c.task_id == tasks.c.id)
        return func.coalesce(found.scalar_subquery(), literal(0))

    table = logs if part == "logs" else events
    amount = func.sum(func.length(logs.c.data)) if part == "logs" else func.count()
    query = select(
        tasks.c.number,
        tasks.c.id,
        tasks.c.ended_at,
        of_task(table, func.max(table.c.id)).label("last_id"),
        of_task(runs, func.max(runs.c.number)).label("last_run"),
        of_task(table, amount).label("amount"),
    )
    return query if part == "task" else query.where(exists().where(table.c.task_id == tasks.c.id))


def _page(query: Select[*tuple[Any, ...]], cursor: int, connection: Connection) -> Sequence[Record]:
    page = query.where(tasks.c.number > cursor).order_by(tasks.c.number).limit(_TASKS_AT_ONCE)
    return connection.execute(page).all()


def _archive(scheduler: Scheduler, found: Sequence[Record]) -> None:
    root = scheduler.settings.event_archive_dir
    try:
        for each in found:
            archive.write(scheduler.database, root, each.id, each.last_id)
    except DBAPIError as error:
        raise unavailable(error) from None


def _condemn(
    scheduler: Scheduler, part: Part, found: Sequence[Record], batch: Batch
) -> list[Record]:
    """Record a purge for each task that has not been resumed or deleted since it was found."""
    run = batch.connection.execute
    ends = select(tasks.c.id, tasks.c.ended_at).where(tasks.c.id.in_(each.id for each in found))
    ended_at = dict(run(ends).all())
    # A task that was resumed in this very batch is on the board, and not yet in its row.
    due = [
        each
        for each in found
        if ended_at.get(each.id) == each.ended_at and each.id not in scheduler.board.tasks
    ]
    chosen = tasks.c.id.in_(each.id for each in due)
    if part == "task":
        coverage.note_loss(batch.connection, tasks.c.ended_at, chosen)
        run(tasks.delete().where(chosen))  # So that nobody reads or resumes what is half gone.
    else:
        mark = tasks.c.events_pruned_at if part == "events" else tasks.c.logs_expired_at
        run(tasks.update().where(chosen).values({mark: time.time()}))
    rows = [
        {"task_id": each.id, "part": part, "last_id": each.last_id, "last_run": each.last_run}
        for each in due
    ]
    batch.write(_INSERT, rows)
    return due
