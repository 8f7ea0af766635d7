"""The active tasks. The board feeds them to the engine, and passes on what it answers.

Everything here runs inside a batch, and nothing leaves the process until that is committed.
"""

import asyncio
import math
import time
from functools import partial

import structlog
from sqlalchemy import Connection, select

from orchestrator_bus.errors import OrchestratorError
from orchestrator_bus.operations.workers import Chunk
from orchestrator_core.runtime.notices import Notices
from orchestrator_core.secrecy import hide_in
from orchestrator_core.storage.database import Database, Record
from orchestrator_core.storage.writer import Batch, Writer
from orchestrator_scheduler import engine, tables
from orchestrator_scheduler.attention.inbox import Inbox
from orchestrator_scheduler.budgets import families
from orchestrator_scheduler.budgets.books import Books
from orchestrator_scheduler.engine import inputs
from orchestrator_scheduler.engine.effects import Errand, Event
from orchestrator_scheduler.engine.state import Run, Task
from orchestrator_scheduler.resources.catalog import Catalog
from orchestrator_scheduler.tasks import records
from orchestrator_scheduler.tasks.ledger import Cause, Ledger
from orchestrator_scheduler.workers.dispatch import Dispatcher

log = structlog.get_logger()
_OFFERS_PER_BATCH = 500
_LONGEST_TIMER_SECS = 60  # Timers stand still while a laptop sleeps, and the clock does not.

_FREE_TEXT = {
    "approval_requested": "question",
    "agent_question": "question",
    "approval_decided": "answer",
}


class Board:
    def __init__(
        self,
        database: Database,
        writer: Writer,
        dispatcher: Dispatcher,
        catalog: Catalog,
        notices: Notices,
        inbox: Inbox,
        books: Books,
    ) -> None:
        self.tasks: dict[str, Task] = {}
        self.errands: asyncio.Queue[tuple[Task, int, Errand]] = asyncio.Queue()  # Once committed.
        self._asked: list[tuple[Task, int, Errand]] = []
        self._database = database
        self._writer = writer
        self._dispatcher = dispatcher
        self._catalog = catalog
        self._notices = notices
        self._inbox = inbox
        self._books = books
        self._ledger = Ledger(database)
        self._timers: dict[str, tuple[float, asyncio.Handle]] = {}
        self._touched: dict[Task, str] = {}  # In this batch, each with the status that it had.
        self._broken: dict[str, str] = {}  # To be failed after the reload, each with its error.

    def load(self, connection: Connection) -> None:
        self._ledger.load(connection)
        self._dispatcher.load(connection)
        self._inbox.load(connection)
        self._books.load(connection)
        self.tasks, self._touched, self._asked = {}, {}, []
        resident = select(tables.tasks).filter_by(resident=True).order_by("number")
        for row in connection.execute(resident).all():
            try:
                task = self.open(connection, row)
            except (ValueError, LookupError, TypeError):
                log.exception("task_not_loaded", task_id=row.id)  # The others must go on.
                continue
            for run in task.runs.values():
                self._dispatcher.track(task, run)
            self._wake(task.id, at=0)
        # Those that were at work have their seats before any that waits asks for one.
        for task in sorted(self.tasks.values(), key=_asks_for_seat):
            self._dispatcher.seats.note(task)

    def open(self, connection: Connection, row: Record) -> Task:
        """The live state of a stored task."""
        if row.id not in self.tasks:
            self.tasks[row.id] = records.load_task(connection, row)
            self._books.open(connection, self.tasks[row.id])
        task = self.tasks[row.id]
        self._touched.setdefault(task, task.status)
        return task

    def add(self, batch: Batch, task: Task, name: str, origin: tuple[str, str] | None) -> None:
        self._ledger.add_task(batch, task, name, origin)
        self.tasks[task.id] = task

    def remove(self, batch: Batch, task_id: str) -> None:
        if task := self.tasks.pop(task_id, None):
            task.position.has_worktrees = False  # Whoever deletes it sees to its files.
            self.advance(task, inputs.Fail("deleted"))
            del self._touched[task]
        self._inbox.forget(task_id)
        families.leave(batch.connection, task_id)
        self._ledger.remove_task(batch, task_id)
        batch.after_commit(partial(self._announce, task_id, at_rest=True))

    def advance(self, task: Task, given: inputs.Input, cause: Cause = None) -> None:
        now = time.time()
        self._touched.setdefault(task, task.status)
        try:
            effects = engine.advance(task, given, now)
            self._dispatcher.roster.note_results(task, effects, now)
            self._mask(task.project, effects.events)
            if (
                not isinstance(given, inputs.RunProgressed)
                or effects.events
                or effects.items
                or effects.runs
            ):
                self._ledger.note(task, effects, now, cause)
            self._dispatcher.note(task, effects)
            if effects.concerns:
                self._inbox.hear(task.project, task.id, effects.concerns, self._ledger.last_id)
            self._inbox.logins.note(task.project, effects)
            if effects.metered or effects.lacks_funds:
                self._books.note(task, effects)
            if effects.ailing:
                self._inbox.agents.note_missed(task.project, effects.ailing)
        except OrchestratorError:
            raise
        except Exception as error:
            self._blame(task, error)
            raise
        if effects.wake_at is not None:
            self._wake(task.id, effects.wake_at)
        self._asked += [(task, *each) for each in effects.errands]

    def note_event(
        self, batch: Batch, project: str, task_id: str, event: Event, cause: Cause = None
    ) -> None:
        """Add to the history of a stored task, which need not be loaded for that."""
        self._mask(project, [event])
        self._ledger.note_events(task_id, [event], time.time(), cause)
        batch.after_commit(partial(self._notices.post, task_id))

    def note_log(self, task: Task, run: Run, chunks: list[Chunk], *, inline: bool) -> None:
        self._touched.setdefault(task, task.status)
        for chunk in chunks:
            self._ledger.note_log(task, run, chunk, inline=inline)

    def save(self, batch: Batch) -> None:
        broken, self._broken = self._broken, {}
        for task_id, reason in broken.items():
            if task := self.tasks.get(task_id):
                self.advance(task, inputs.Fail(reason))
        for row in self._inbox.logins.take_repaired(batch.connection, time.time()):
            self.advance(self.open(batch.connection, row), inputs.LoggedIn())
        for task in self._books.freed():
            self.advance(task, inputs.Tick())
        self._fill_slots()
        try:
            self._ledger.write(batch)
            self._dispatcher.roster.save(batch)
            while self._dispatcher.seats.disturbed:
                self._inbox.warn_of_company(batch, self._dispatcher.seats.disturbed.pop().id)
            self._books.save(batch.connection)
            self._inbox.save(batch)
        except Exception as error:
            # The writer goes on to try smaller batches, so a task is soon alone with its fault.
            if len(self._touched) == 1 and not self._database.is_outage(error):
                self._blame(next(iter(self._touched)), error)
            raise
        for task in self._touched:
            if not records.is_resident(task):
                del self.tasks[task.id]
        batch.after_commit(self._dispatcher.send_orders)
        batch.after_commit(partial(self._announce_changes, self._touched))
        for asked in self._asked:
            batch.after_commit(partial(self.errands.put_nowait, asked))
        self._touched, self._asked = {}, []

    def _mask(self, project: str, events: list[Event]) -> None:
        secrets = self._catalog.secret_values(project)
        for kind, _, payload, _ in events:
            if secrets:
                payload.update(hide_in(payload, secrets))
            if (key := _FREE_TEXT.get(kind)) and payload[key]:
                payload[key] = self._inbox.mask(project, payload[key])

    def _fill_slots(self) -> None:
        for _ in range(_OFFERS_PER_BATCH):
            if freed := self._dispatcher.freed():
                for each in freed:
                    if self.tasks.get(each.id) is each:
                        self.advance(each, inputs.Tick())
            elif task := self._dispatcher.next_in_line():
                self.advance(task, self._dispatcher.offer(task))
            else:
                return
        self._writer.wake()

    def _blame(self, task: Task, error: Exception) -> None:
        """Have a task failed, or its fault would spoil every batch and stop all the others."""
        self._broken[task.id] = f"internal error: {error!a:.200}"

    def _announce_changes(self, touched: dict[Task, str]) -> None:
        for task, earlier_status in touched.items():
            self._announce(task.id, at_rest=task.at_rest)
            if task.status != earlier_status:
                log.info(f"task_{task.status}", task_id=task.id, reason=task.reason)

    def _announce(self, task_id: str, *, at_rest: bool) -> None:
        self._notices.post(task_id)
        if at_rest:
            self._notices.post((task_id, "at_rest"))

    def _wake(self, task_id: str, at: float) -> None:
        def ring() -> None:
            del self._timers[task_id]
            self._post(task_id, inputs.Tick())

        # The engine asks again in every turn for as long as it has reason to.
        due, timer = self._timers.get(task_id, (math.inf, None))
        if at < due:
            if timer:
                timer.cancel()
            delay = min(max(at - time.time(), 0), _LONGEST_TIMER_SECS)
            self._timers[task_id] = at, asyncio.get_running_loop().call_later(delay, ring)

    def _post(self, task_id: str, given: inputs.Input) -> None:
        def change(_: Batch) -> None:
            if task := self.tasks.get(task_id):
                self.advance(task, given)

        self._writer.post(change)


def _asks_for_seat(task: Task) -> bool:
    return task.status == "pending" or task.position.lacks_seat
