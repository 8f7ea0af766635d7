"""Keeping a tally of each task's runs, so that a query need not read them all.

No step does anything for it. A tally is out of date when its task's `updated_at` has moved; a query
renews the ones that it needs for as long as it can afford to, and the rest is done in between.
"""

import asyncio
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import structlog
from sqlalchemy import ColumnElement, Connection, func, select

from orchestrator_bus.errors import Code, OrchestratorError
from orchestrator_bus.operations.metrics import ProjectorHealth
from orchestrator_core.storage.database import Database, Record
from orchestrator_core.storage.writer import Batch, Writer
from orchestrator_core.times import format_time
from orchestrator_scheduler.metrics.failures import TASKS_AT_ONCE, tally
from orchestrator_scheduler.metrics.tables import executions, tallies
from orchestrator_scheduler.tables import tasks

log = structlog.get_logger()
_ITEMS_AT_ONCE = 2000
_REST_SECS = 30
_OUTDATED = (
    select(tasks.c.id, tasks.c.total_items)
    .outerjoin(tallies, tallies.c.number == tasks.c.number)
    .where(tallies.c.as_of.is_distinct_from(tasks.c.updated_at))
    .order_by(tasks.c.number.desc())
)


class Projector:
    def __init__(self, database: Database, writer: Writer) -> None:
        self._database = database
        self._writer = writer
        self._upsert = database.upsert(tallies)
        self._nudge = asyncio.Event()
        self._failures = 0
        self._error: Code | None = None
        self._succeeded_at: float | None = None
        self._tried_at: float | None = None

    async def keep(self) -> None:
        """Tally the tasks that are at rest: at the start, and whenever more have ended."""
        done_up_to: int | None = -1
        newest = select(func.max(executions.c.id))
        while True:
            try:
                is_asked_for = self._nudge.is_set()
                self._nudge.clear()
                ending = await self._database.read(lambda connection: connection.scalar(newest))
                if ending != done_up_to or is_asked_for:
                    for part in _parts(await self._outdated(~tasks.c.resident)):
                        started = time.monotonic()
                        await self._renew(part)
                        await asyncio.sleep(time.monotonic() - started)  # Leave steps their share.
                    done_up_to = ending
            except Exception as error:
                self._note_failure(error)
            with suppress(TimeoutError):
                await asyncio.wait_for(self._nudge.wait(), _REST_SECS)

    async def catch_up(self, project: str, since: float, *, until: float) -> ProjectorHealth:
        """Renew the tallies of a window, the newest first. `until` is on the monotonic clock."""
        outdated = await self._outdated(tasks.c.project == project, tasks.c.updated_at >= since)
        lag = len(outdated)
        try:
            for part in _parts(outdated):
                await self._renew(part)
                lag -= len(part)
                if time.monotonic() > until:
                    break
            self._succeeded_at = self._tried_at = time.time()
        except Exception as error:  # The other metrics are still worth having.
            self._note_failure(error)
        if lag:
            self._nudge.set()
        newest = select(func.max(tallies.c.as_of)).filter_by(project=project)
        cursor: float | None = await self._database.read(lambda db: db.scalar(newest))
        return ProjectorHealth(
            projector="runs",
            project_id=project,
            cursor=format_time(cursor),
            lag_count=lag,
            failure_count=self._failures,
            last_error_code=self._error,
            last_success_at=format_time(self._succeeded_at),
            updated_at=format_time(self._tried_at),
        )

    async def _outdated(self, *conditions: ColumnElement[bool]) -> Sequence[Record]:
        return await self._database.read(lambda db: db.execute(_OUTDATED.where(*conditions)).all())

    async def _renew(self, task_ids: list[str]) -> None:
        rows = await self._database.read(partial(_rows, task_ids))

        def store(batch: Batch) -> None:
            kept = set(batch.connection.scalars(select(tasks.c.id).where(tasks.c.id.in_(task_ids))))
            batch.write(self._upsert, [row for row in rows if row["task_id"] in kept])

        await self._writer.submit(store)

    def _note_failure(self, error: Exception) -> None:
        self._error = error.code if isinstance(error, OrchestratorError) else Code.INTERNAL_ERROR
        self._failures, self._tried_at = self._failures + 1, time.time()
        log.error("projector_failed", error=repr(error))


def _parts(outdated: Sequence[Record]) -> Iterator[list[str]]:
    part, items = [], 0
    for task_id, total_items in outdated:
        part.append(task_id)
        items += total_items
        if items >= _ITEMS_AT_ONCE or len(part) == TASKS_AT_ONCE:
            yield part
            part, items = [], 0
    if part:
        yield part


def _rows(task_ids: list[str], connection: Connection) -> list[dict[str, Any]]:
    found = tally(connection, task_ids)
    heads = select(tasks.c.id, tasks.c.number, tasks.c.project, tasks.c.updated_at)
    return [
        {"task_id": id_, "number": number, "project": project, "as_of": as_of, **vars(found[id_])}
        for id_, number, project, as_of in connection.execute(heads.where(tasks.c.id.in_(task_ids)))
    ]
