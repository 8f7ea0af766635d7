"""Matching tasks with free slots, and gathering each worker's orders."""

from collections import OrderedDict
from collections.abc import Iterable

from sqlalchemy import Connection

from orchestrator_bus.operations.workers import Orders
from orchestrator_core.storage.database import Database
from orchestrator_scheduler.engine import inputs
from orchestrator_scheduler.engine.effects import Effects
from orchestrator_scheduler.engine.plan import needs_agent
from orchestrator_scheduler.engine.state import Need, Run, Task
from orchestrator_scheduler.engine.traffic import need_of
from orchestrator_scheduler.resources.catalog import Catalog
from orchestrator_scheduler.sessions.reviews import Reviews
from orchestrator_scheduler.workers.fleet import Fleet, Worker
from orchestrator_scheduler.workers.roster import Roster
from orchestrator_scheduler.workers.seats import Seats


class Dispatcher:
    def __init__(self, database: Database, catalog: Catalog, fleet: Fleet) -> None:
        self.roster = Roster(database, catalog)
        self.seats = Seats(catalog)
        self.reviews = Reviews()
        self._catalog_version = -1
        # By project and need, the tasks that wait for an agent, in order.
        self._unstaffed: dict[str, dict[Need, OrderedDict[Task, None]]] = {}
        self._catalog = catalog
        self._fleet = fleet
        self._queue: OrderedDict[str, Task] = OrderedDict()  # The tasks that want a slot.
        self._orders: dict[tuple[str, str], Orders] = {}

    def load(self, connection: Connection) -> None:
        self.roster.load(connection)
        self._catalog_version = -1
        for worker in self._fleet.workers.values():
            worker.runs.clear()
        for held in (self._queue, self._orders, self._unstaffed, self.seats):
            held.clear()

    def freed(self) -> list[Task]:
        """The tasks that waited for an agent or a seat, and should look again."""
        if self._catalog_version != self._catalog.version:
            self._catalog_version = self._catalog.version
            self.roster.follow_catalog()
            self.seats.follow_catalog()
            self.roster.changed.update(self._unstaffed)
        tasks, self.seats.just_seated = self.seats.just_seated, []
        while self.roster.changed:
            lines = self._unstaffed.get(self.roster.changed.pop(), {})
            for need, line in list(lines.items()):
                # Only the first of a line looks. If it gets an agent, that wakes the next.
                while line and not _waits_for(first := next(iter(line)), need):
                    del line[first]
                if line:
                    tasks.append(first)
                else:
                    del lines[need]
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
            worker = self._fleet.get(run.worker)
            if run.state == "ended" and worker.slots:  # Given up, but it has its grace yet.
                worker.dying.add(run.id)
                self.seats.keep_for_dying(run.id, task)
        if need := effects.lacks_agent:
            lines = self._unstaffed.setdefault(task.project, {})
            lines.setdefault(need, OrderedDict())[task] = None
        elif (lines := self._unstaffed.get(task.project, {})) and (
            effects.runs or not task.may_start_steps
        ):
            for run in effects.runs:  # It has had its turn, and goes to the back if it wants more.
                if run.state == "running" and task in (
                    line := lines.get(need_of(run.step, run.lane), OrderedDict())
                ):
                    line.move_to_end(task)
            self.roster.changed.add(task.project)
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
        if run.step.tty:
            self._fleet.excuse(run.id)
            self.reviews.ask(task.id)

    def bury(self, worker: Worker, run_ids: Iterable[str]) -> None:
        """These runs that were given up are dead, or can no longer be waited for."""
        for run_id in worker.dying.intersection(run_ids):
            worker.dying.remove(run_id)
            self.seats.free_from_dying(run_id)

    def orders(self, worker: str, incarnation: str) -> Orders:
        """What a worker will be told once this batch is committed."""
        if (worker, incarnation) not in self._orders:
            self._orders[worker, incarnation] = Orders(incarnation=incarnation)
        return self._orders[worker, incarnation]

    def send_orders(self) -> None:
        orders, self._orders = self._orders, {}
        for (worker, _), each in orders.items():
            self._fleet.send(worker, each)


def _waits_for(task: Task, need: Need) -> bool:
    traffic = task.traffic
    is_trying = any(need_of(task.step_of(lane.job), lane) == need for lane in traffic.ready)
    return task.may_start_steps and (need in traffic.unstaffed or is_trying)
