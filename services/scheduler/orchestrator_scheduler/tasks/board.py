"""The active tasks. The board feeds them to the engine and carries out what it answers.

Everything here runs inside a batch, and nothing leaves the process until that is committed.
"""

import asyncio
import time
from collections import OrderedDict
from functools import partial

import structlog
from sqlalchemy import Connection, select

from orchestrator_bus.errors import OrchestratorError
from orchestrator_bus.operations.workers import Chunk, Orders
from orchestrator_core.runtime.notices import Notices
from orchestrator_core.runtime.service import in_background
from orchestrator_core.storage.database import Database, Record
from orchestrator_core.storage.writer import Batch, Writer
from orchestrator_scheduler import engine, tables
from orchestrator_scheduler.engine import inputs
from orchestrator_scheduler.engine.effects import Effects
from orchestrator_scheduler.engine.state import Run, Task
from orchestrator_scheduler.resources.catalog import Catalog
from orchestrator_scheduler.tasks import records
from orchestrator_scheduler.tasks.finding import find_items
from orchestrator_scheduler.tasks.ledger import Ledger
from orchestrator_scheduler.tasks.roster import Roster
from orchestrator_scheduler.workers.fleet import Fleet, Worker

log = structlog.get_logger()
_OFFERS_PER_BATCH = 500


class Board:
    def __init__(
        self, database: Database, writer: Writer, catalog: Catalog, fleet: Fleet, notices: Notices
    ) -> None:
        self._writer = writer
        self._catalog = catalog
        self._fleet = fleet
        self._notices = notices
        self._ledger = Ledger(database)
        self.roster = Roster(catalog)
        self.tasks: dict[str, Task] = {}
        self._queue: OrderedDict[str, Task] = OrderedDict()  # Those that want a worker.
        self._timers: dict[str, asyncio.Handle] = {}
        self._broken: dict[str, str] = {}  # Tasks that the engine failed on. It outlasts a reload.
        self._touched: dict[Task, str] = {}  # In this batch, each with the status that it had.
        self._orders: dict[tuple[str, str], Orders] = {}

    def load(self, connection: Connection) -> None:
        self._ledger.load(connection)
        for worker in self._fleet.workers.values():
            worker.runs.clear()
        for held in (self.tasks, self._queue, self._touched, self._orders, self.roster.in_flight):
            held.clear()
        resident = select(tables.tasks).filter_by(resident=True).order_by("number")
        for row in connection.execute(resident).all():
            task = self.open(connection, row)
            for run in task.runs.values():
                self._track(task, run)
            self._wake(task.id, at=0)

    def open(self, connection: Connection, row: Record) -> Task:
        """The live state of a stored task."""
        if row.id not in self.tasks:
            self.tasks[row.id] = records.load_task(connection, row)
        task = self.tasks[row.id]
        self._touched.setdefault(task, task.status)
        return task

    def add(self, batch: Batch, task: Task, name: str) -> None:
        self._ledger.add_task(batch, task, name)
        self.tasks[task.id] = task

    def remove(self, batch: Batch, task_id: str) -> None:
        if task := self.tasks.pop(task_id, None):
            self.advance(task, inputs.Fail("deleted"))
            self._touched.pop(task)
        self._ledger.remove_task(batch, task_id)
        batch.after_commit(partial(self._announce, task_id, at_rest=True))

    def advance(self, task: Task, given: inputs.Input, request_id: str | None = None) -> None:
        now = time.time()
        self._touched.setdefault(task, task.status)
        try:
            effects = engine.advance(task, given, now)
        except OrchestratorError:
            raise
        except Exception as error:
            self._broken[task.id] = f"internal error: {error!r:.200}"
            raise
        is_routine = isinstance(given, inputs.Tick | inputs.RunProgressed)
        if not is_routine or effects.events or effects.items or effects.runs:
            self._ledger.note(task, effects, now, request_id)
        self._carry_out(task, effects)

    def note_log(self, task: Task, run: Run, chunks: list[Chunk], *, inline: bool) -> None:
        self._touched.setdefault(task, task.status)
        for chunk in chunks:
            self._ledger.note_log(task, run, chunk, inline=inline)

    def orders(self, worker: str, incarnation: str) -> Orders:
        """What a worker will be told once this batch is committed."""
        if (worker, incarnation) not in self._orders:
            self._orders[worker, incarnation] = Orders(incarnation=incarnation)
        return self._orders[worker, incarnation]

    def save(self, batch: Batch) -> None:
        while self._broken:
            task_id, error = self._broken.popitem()
            if task := self.tasks.get(task_id):
                self.advance(task, inputs.Fail(error))
        self._fill_slots()
        self._ledger.write(batch)
        for task in self._touched:
            if not records.is_resident(task):
                del self.tasks[task.id]
        batch.after_commit(partial(self._act, self._orders, self._touched))
        self._orders, self._touched = {}, {}

    def _fill_slots(self) -> None:
        """Tasks take turns, so that a wide one cannot keep the others waiting."""
        for _ in range(_OFFERS_PER_BATCH):
            if not self._queue or not (worker := self._fleet.roomiest()):
                return
            _, task = self._queue.popitem(last=False)
            if task.status == "pending":
                self.advance(task, inputs.Admit())
            if task.status == "running" and task.wants_worker:
                self._queue.pop(task.id, None)
                self.advance(task, self._offer(task, worker))
        self._writer.wake()

    def _offer(self, task: Task, worker: Worker) -> inputs.Offer:
        step = task.next_step(task.traffic.ready[0])
        candidates = [] if step.command else self.roster.candidates(task.project, step.capability)
        runner = self._catalog.policy(task.project).runner
        return inputs.Offer(worker.name, worker.incarnation, candidates, runner)

    def _carry_out(self, task: Task, effects: Effects) -> None:
        for run in effects.runs:
            self._track(task, run)
        for assignment in effects.start:
            run = task.runs[assignment.run]
            self.orders(run.worker, run.incarnation).start.append(assignment)
        for run in effects.kill:
            self.orders(run.worker, run.incarnation).kill.append(run.id)
        if effects.wake_at is not None:
            self._wake(task.id, effects.wake_at)
        if effects.find_items:
            in_background(self._find_items(task))
        if task.wants_worker:
            self._queue[task.id] = task
        else:
            self._queue.pop(task.id, None)

    def _track(self, task: Task, run: Run) -> None:
        if not run.worker:
            return
        held = self._fleet.get(run.worker).runs
        if run.state == "ended":
            if held.pop(run.id, None) and run.agent:
                self.roster.ended(task.project, run.agent)
        elif run.id not in held:
            held[run.id] = task
            if run.agent:
                self.roster.began(task.project, run.agent)

    def _act(self, orders: dict[tuple[str, str], Orders], touched: dict[Task, str]) -> None:
        for (worker, _), each in orders.items():
            self._fleet.send(worker, each)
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

        if earlier := self._timers.get(task_id):
            earlier.cancel()
        delay = max(at - time.time(), 0)
        self._timers[task_id] = asyncio.get_running_loop().call_later(delay, ring)

    async def _find_items(self, task: Task) -> None:
        try:
            self._post(task.id, inputs.ItemsFound(await find_items(self._fleet, task.plan)))
        except OrchestratorError as error:
            self._post(task.id, inputs.Fail(f"{error.message}. {error.remedy}"))

    def _post(self, task_id: str, given: inputs.Input) -> None:
        def change(_: Batch) -> None:
            if task := self.tasks.get(task_id):
                self.advance(task, given)

        self._writer.post(change)
