"""Matching tasks with free slots, and gathering each worker's orders."""

from collections import OrderedDict

from sqlalchemy import Connection

from orchestrator_bus.operations.workers import Orders
from orchestrator_core.storage.database import Database
from orchestrator_scheduler.engine import inputs
from orchestrator_scheduler.engine.effects import Effects
from orchestrator_scheduler.engine.plan import needs_agent
from orchestrator_scheduler.engine.state import Run, Task
from orchestrator_scheduler.resources.catalog import Catalog
from orchestrator_scheduler.workers.fleet import Fleet
from orchestrator_scheduler.workers.roster import Roster
from orchestrator_scheduler.workers.seats import Seats


class Dispatcher:
    def __init__(self, database: Database, catalog: Catalog, fleet: Fleet) -> None:
        self.roster = Roster(database, catalog)
        self.seats = Seats(catalog)
        self._catalog_version = -1
        self._short_of_agents: dict[str, dict[Task, None]] = {}  # By project, in order.
        self._catalog = catalog
        self._fleet = fleet
        self._queue: OrderedDict[str, Task] = OrderedDict()  # The tasks that want a slot.
        self._orders: dict[tuple[str, str], Orders] = {}

    def load(self, connection: Connection) -> None:
        self.roster.load(connection)
        self._catalog_version = -1
        for worker in self._fleet.workers.values():
            worker.runs.clear()
        for held in (self._queue, self._orders, self._short_of_agents, self.seats):
            held.clear()

    def freed(self) -> list[Task]:
        """The tasks that waited for an agent or a seat, and should look again."""
        if self._catalog_version != self._catalog.version:
            self._catalog_version = self._catalog.version
            self.roster.follow_catalog()
            self.seats.follow_catalog()
            self.roster.changed.update(self._short_of_agents)
        tasks, self.seats.just_seated = self.seats.just_seated, []
        while self.roster.changed:
            tasks += self._short_of_agents.pop(self.roster.changed.pop(), ())
        return tasks

    def next_in_line(self) -> Task | None:
        """The task whose turn it is, if a slot is free."""
        return next(iter(self._queue.values())) if self._queue and self._fleet.roomiest() else None

    def offer(self, task: Task) -> inputs.Admit | inputs.Offer:
        if task.status == "pending":
            return inputs.Admit()  # It keeps its place, and gets the slot next.
        self._queue.move_to_end(task.id)  # So that a wide task cannot keep the others waiting.
        step, worker = task.step_of(task.traffic.ready[0].job), self._fleet.roomiest()
        assert worker
        candidates = self.roster.candidates(task.project) if needs_agent(step) else []
        runner = self._catalog.policy(task.project).runner
        return inputs.Offer(worker.name, worker.incarnation, candidates, runner)

    def note(self, task: Task, effects: Effects) -> None:
        for run in effects.runs:
            self.track(task, run)
        for assignment in effects.start:
            run = task.runs[assignment.run]
            self.orders(run.worker, run.incarnation).start.append(assignment)
        for run in effects.kill:
            self.orders(run.worker, run.incarnation).kill.append(run.id)
        if effects.wants_agent:
            self._short_of_agents.setdefault(task.project, {})[task] = None
        self.seats.note(task)
        if task.wants_worker:
            self._queue[task.id] = task
        else:
            self._queue.pop(task.id, None)

    def track(self, task: Task, run: Run) -> None:
        if not run.worker:
            return
        worker = self._fleet.get(run.worker)
        if run.state == "ended":
            worker.waiting.discard(run.id)
            if worker.runs.pop(run.id, None) and run.agent:
                self.roster.ended(task.project, run.agent)
        elif run.id not in worker.runs:
            worker.runs[run.id] = task
            if run.agent:
                self.roster.began(task.project, run.agent)

    def orders(self, worker: str, incarnation: str) -> Orders:
        """What a worker will be told once this batch is committed."""
        if (worker, incarnation) not in self._orders:
            self._orders[worker, incarnation] = Orders(incarnation=incarnation)
        return self._orders[worker, incarnation]

    def send_orders(self) -> None:
        orders, self._orders = self._orders, {}
        for (worker, _), each in orders.items():
            self._fleet.send(worker, each)
