"""Fetching a task's past, and no more of it than a question needs.

Events have no index but their order, because each index would slow down every step. So the
database passes over what is not wanted, and a run's row, which says when it began and ended, leads
to its events by bisection.
"""

import asyncio
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property, lru_cache, partial
from typing import Any, TypeVar

from sqlalchemy import ColumnElement, Connection, bindparam, func, select

from orchestrator_bus.envelope import unpack
from orchestrator_core.redaction import redact
from orchestrator_core.runtime.call import Call
from orchestrator_core.storage.database import Record
from orchestrator_scheduler.engine.state import ENDED, run_id
from orchestrator_scheduler.history.past import (
    STARTS,
    STEP_EVENTS,
    Outline,
    PastEvent,
    PastRun,
    Redact,
    outline_of,
    pair,
    run_number,
)
from orchestrator_scheduler.scheduler import Scheduler
from orchestrator_scheduler.tables import events, plans, runs
from orchestrator_scheduler.tasks.lookup import find_task
from orchestrator_scheduler.upkeep.purges import hidden_up_to

T = TypeVar("T")

# Held while a whole history is read, so that such reads leave the other threads to quick ones.
thorough = asyncio.Lock()

_ROWS_AT_ONCE = 200  # The event loop gets its turn between them.
_NEAR_IDS = 1000
_OF_THE_TASK = events.c.task_id == bindparam("task")
_EVENTS = select(
    events.c.id, events.c.type, events.c.item_id, events.c.created_at, events.c.payload
).where(_OF_THE_TASK, events.c.id > bindparam("after"), events.c.id <= bindparam("up_to"))
_LATEST = select(func.max(events.c.id)).where(_OF_THE_TASK)
_TIME_FROM = select(events.c.created_at).where(_OF_THE_TASK, events.c.id >= bindparam("id"))
_TIME_FROM = _TIME_FROM.order_by(events.c.id).limit(1)
_RUNS = select(*(runs.c[name] for name in PastRun._fields)).where(
    runs.c.task_id == bindparam("task")
)


async def read_past(scheduler: Scheduler, call: Call, task: str, use: Callable[["Reader"], T]) -> T:
    """Run `use` in a thread, on one snapshot of a task."""
    found = await scheduler.database.read(lambda connection: find_task(connection, call, task))
    catalog, project = scheduler.catalog, found.project
    patterns, secrets = await scheduler.look(
        lambda _: (
            catalog.policy(project).runner.redaction_patterns,
            catalog.secret_values(project),
        )
    )
    mask = lru_cache(256)(partial(redact, patterns=patterns, secrets=secrets))
    return await scheduler.database.read(
        lambda connection: use(Reader(connection, find_task(connection, call, found.id), mask))
    )


class Reader:
    def __init__(self, connection: Connection, task: Record, redact: Redact) -> None:
        self.connection = connection
        self.task = task
        self.redact = redact
        self.is_pruned = task.events_pruned_at is not None
        self.has_ended = task.status in ENDED and task.at_rest
        self._floor = hidden_up_to(connection, task, "events")
        latest = connection.scalar(_LATEST, {"task": task.id}) or 0
        self.latest: int = latest if latest > self._floor else 0

    @cached_property
    def outline(self) -> Outline:
        stored = select(plans.c.plan).filter_by(task_id=self.task.id)
        plan = unpack(self.connection.execute(stored).scalar_one())
        return outline_of(self.task.id, plan["goal"] or self.task.name, plan["workflow"])

    def events(
        self,
        after: int,
        up_to: int,
        *conditions: ColumnElement[bool],
        backwards: bool = False,
        at_once: int = _ROWS_AT_ONCE,
    ) -> Iterator[PastEvent]:
        """They are fetched as they are taken. Each fetch goes on until it has `at_once` of them."""
        query = _EVENTS.where(*conditions).limit(at_once)
        query = query.order_by(events.c.id.desc() if backwards else events.c.id)
        place = {"task": self.task.id, "after": max(after, self._floor), "up_to": up_to}
        while True:
            rows = self.connection.execute(query, place).all()
            for event_id, kind, item_id, at, payload in rows:
                yield PastEvent(event_id, kind, item_id, at, unpack(payload))
            if len(rows) < at_once:
                return
            place |= {"up_to": rows[-1].id - 1} if backwards else {"after": rows[-1].id}

    def end_of_first(self, count: int) -> int:
        """The id of the last of that many events."""
        query = select(events.c.id).where(_OF_THE_TASK, events.c.id > self._floor)
        query = query.order_by(events.c.id).offset(count - 1).limit(1)
        return self.connection.scalar(query, {"task": self.task.id}) or self.latest

    def all_runs(self) -> Iterator[PastRun]:
        query = _RUNS.where(runs.c.number > bindparam("after"))
        query, after = query.order_by(runs.c.number).limit(_ROWS_AT_ONCE), -1
        while rows := self.connection.execute(query, {"task": self.task.id, "after": after}).all():
            yield from map(_run, rows)
            after = rows[-1].number

    def runs(self, ids: Iterable[str | None]) -> dict[str, PastRun]:
        query = _RUNS.where(runs.c.number.in_({run_number(each) for each in ids if each}))
        rows = self.connection.execute(query, {"task": self.task.id})
        return {run_id(self.task.id, row.number): _run(row) for row in rows}

    def ends(self, window: Sequence[PastEvent], up_to: int) -> dict[int, PastEvent]:
        """As `pair`, but also for the starts that end after the last of these events."""
        ends = pair(window)
        left = [each for each in window if each.type in STARTS and each.id not in ends]
        ends |= self._partners(left, window[-1].id if window else 0, backwards=False)
        return {start: end for start, end in ends.items() if end.id <= up_to}

    def starts(self, ends: Sequence[PastEvent]) -> dict[int, PastEvent]:
        """By the id of each end, its start, which lies before the first of them."""
        found = self._partners(ends, ends[0].id - 1 if ends else 0, backwards=True)
        return {end: start for end, start in found.items() if start.type in STARTS}

    def id_at(self, time: float) -> int:
        """Where the events from this time on begin, unless the clock was ever set back."""

        def time_from(event_id: int) -> Any:
            return self.connection.scalar(_TIME_FROM, {"task": self.task.id, "id": event_id})

        return bisect_left(range(self.latest + 1), time, lo=1, key=time_from)

    def _partners(
        self, steps: Sequence[PastEvent], edge: int, *, backwards: bool
    ) -> dict[int, PastEvent]:
        """For each, the nearest event of the same step and item on the other side of `edge`."""
        wanted = {each.key: each for each in steps}
        found: dict[int, PastEvent] = {}

        def search(after: int, up_to: int, *, by_run: bool = False) -> None:
            items = {item for item, _ in wanted}
            mine: ColumnElement[bool] = events.c.item_id.in_(items - {None})
            mine = mine | ~events.c.routine if None in items else mine
            about = (events.c.type.in_(STEP_EVENTS), mine)
            # No more at once than are sought, or the database would look on after the last.
            rows = self.events(after, up_to, *about, backwards=backwards, at_once=len(wanted))
            while wanted and (event := next(rows, None)):
                if (step := wanted.get(event.key)) is None or step.id == event.id:
                    continue
                if not by_run or (step.run_id and step.run_id == event.run_id):
                    found[wanted.pop(event.key).id] = event

        search(*((edge - _NEAR_IDS, edge) if backwards else (edge, edge + _NEAR_IDS)))
        known = self.runs(each.run_id for each in wanted.values()) if wanted else {}
        for key, step in list(wanted.items()):
            if key in wanted and (run := known.get(step.run_id or "")) and run.worker:
                if (time := run.started_at if backwards else run.ended_at) is None:
                    del wanted[key]  # It is still running.
                else:
                    at = self.id_at(time) - 1
                    search(at, at + _NEAR_IDS, by_run=True)
        search(*((0, edge) if backwards else (edge, self.latest)))
        return found


def _run(row: Record) -> PastRun:
    *plain, template, shown = row
    return PastRun._make((*plain, template.decode(), (shown or b"").decode()))
