"""Carrying out purges, in slices so short that running tasks do not notice."""

import asyncio
import time
from collections import Counter
from functools import partial
from typing import NamedTuple

from sqlalchemy import Column, Connection, select

from orchestrator_core.storage import files
from orchestrator_core.storage.database import Record
from orchestrator_core.storage.upkeep import in_turn
from orchestrator_core.storage.writer import Batch
from orchestrator_scheduler.engine.state import run_id
from orchestrator_scheduler.scheduler import Scheduler
from orchestrator_scheduler.tables import events, items, logs, runs, variables
from orchestrator_scheduler.tasks.control import remove_task
from orchestrator_scheduler.upkeep.purges import purges

_PURGES_AT_ONCE = 200
_ROWS_AT_ONCE = 500
_SLICE_SECS = 0.004
_IDLE_SLICE_SECS = 0.02  # When no task is there to be held up.

# The tables that can hold many rows of one task, each by the key that follows `task_id`.
_KEYS = {
    "events": [events.c.id],
    "logs": [logs.c.id],
    "task": [events.c.id, logs.c.id, variables.c.order_no, runs.c.number, items.c.order_no],
}


class _Place(NamedTuple):
    """How far the work has got. A slice may run twice, so it returns a new one."""

    purge: int = 0
    table: int = 0
    key: int = -1  # PostgreSQL would otherwise walk over all that is already deleted.


async def finish_purges(scheduler: Scheduler) -> Counter[str]:
    """Do every purge that is recorded, and count the log `files` that went and their `bytes`."""
    removed: Counter[str] = Counter()
    some = select(purges).limit(_PURGES_AT_ONCE)
    while due := await scheduler.database.read(lambda connection: [*connection.execute(some)]):
        for purge in due:
            if purge.part != "events":
                with files.explained(f"remove the logs of task {purge.task_id}"):
                    sizes = await _remove_files(scheduler, purge)
                removed.update(files=len(sizes), bytes=sum(sizes))
        place = _Place()
        while place.purge < len(due):
            change = partial(_slice, scheduler, due, place)
            if scheduler.board.tasks:
                place = await in_turn(scheduler.writer, change)
            else:
                place = await scheduler.writer.submit(change)
    return removed


async def _remove_files(scheduler: Scheduler, purge: Record) -> list[int]:
    def later_runs(connection: Connection) -> set[str]:
        later = (runs.c.task_id == purge.task_id, runs.c.number > purge.last_run)
        numbers = connection.scalars(select(runs.c.number).where(*later))
        return {run_id(purge.task_id, number) for number in numbers}

    # A run is committed before it prints, so each file that is listed first has its run below.
    found = await asyncio.to_thread(scheduler.log_files.names, purge.task_id)
    if not found:
        return []
    kept = await scheduler.database.read(later_runs)
    return await asyncio.to_thread(scheduler.log_files.expire, purge.task_id, found, kept)


def _slice(scheduler: Scheduler, due: list[Record], place: _Place, batch: Batch) -> _Place:
    stop_at = time.monotonic() + (_SLICE_SECS if scheduler.board.tasks else _IDLE_SLICE_SECS)
    while place.purge < len(due) and time.monotonic() < stop_at:
        purge = due[place.purge]
        keys = _KEYS[purge.part]
        if place.table == len(keys):
            _close(scheduler, batch, purge)
            place = _Place(place.purge + 1)
        elif (key := _delete_some(batch.connection, purge, keys[place.table], place.key)) is None:
            place = _Place(place.purge, place.table + 1)
        else:
            place = place._replace(key=key)
    return place


def _delete_some(connection: Connection, purge: Record, key: Column[int], after: int) -> int | None:
    """Return the last key that went, or None if the table is done."""
    doomed = [key.table.c.task_id == purge.task_id, key > after]
    if purge.part != "task":
        doomed.append(key <= purge.last_id)
    last: int | None = connection.scalar(
        select(key).where(*doomed).order_by(key).offset(_ROWS_AT_ONCE).limit(1)
    )
    if last is not None:
        doomed[2:] = [key <= last]
    connection.execute(key.table.delete().where(*doomed))
    return last


def _close(scheduler: Scheduler, batch: Batch, purge: Record) -> None:
    scheduler.dispatcher.reviews.ask(purge.task_id)
    if purge.part == "task":
        remove_task(scheduler, batch, purge.task_id)
    elif purge.part == "logs" and purge.task_id not in scheduler.board.tasks:
        scheduler.log_files.remove_if_empty(purge.task_id)
    batch.connection.execute(purges.delete().filter_by(task_id=purge.task_id, part=purge.part))
