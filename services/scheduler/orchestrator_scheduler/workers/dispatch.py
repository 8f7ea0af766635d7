"""Matching tasks with free slots, and gathering each worker's orders."""

from collections import OrderedDict

from orchestrator_bus.operations.workers import Orders
from orchestrator_scheduler.engine import inputs
from orchestrator_scheduler.engine.effects import Effects
from orchestrator_scheduler.engine.state import Run, Task
from orchestrator_scheduler.resources.catalog import Catalog
from orchestrator_scheduler.workers.agents import AgentLoad
from orchestrator_scheduler.workers.fleet import Fleet


class Dispatcher:
    def __init__(self, catalog: Catalog, fleet: Fleet) -> None:
        self.agents = AgentLoad(catalog)
        self._catalog = catalog
        self._fleet = fleet
        self._queue: OrderedDict[str, Task] = OrderedDict()  # The tasks that want a slot.
        self._orders: dict[tuple[str, str], Orders] = {}

    def reset(self) -> None:
        for worker in self._fleet.workers.values():
            worker.runs.clear()
        for held in (self._queue, self._orders, self.agents.in_flight):
            held.clear()

    def next_in_line(self) -> Task | None:
        """The task whose turn it is, if a slot is free."""
        return next(iter(self._queue.values())) if self._queue and self._fleet.roomiest() else None

    def offer(self, task: Task) -> inputs.Admit | inputs.Offer:
        if task.status == "pending":
            return inputs.Admit()  # It keeps its place, and gets the slot next.
        self._queue.move_to_end(task.id)  # So that a wide task cannot keep the others waiting.
        step, worker = task.next_step(task.traffic.ready[0]), self._fleet.roomiest()
        assert worker
        candidates = [] if step.command else self.agents.candidates(task.project, step.capability)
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
                self.agents.ended(task.project, run.agent)
        elif run.id not in worker.runs:
            worker.runs[run.id] = task
            if run.agent:
                self.agents.began(task.project, run.agent)

    def orders(self, worker: str, incarnation: str) -> Orders:
        """What a worker will be told once this batch is committed."""
        if (worker, incarnation) not in self._orders:
            self._orders[worker, incarnation] = Orders(incarnation=incarnation)
        return self._orders[worker, incarnation]

    def send_orders(self) -> None:
        orders, self._orders = self._orders, {}
        for (worker, _), each in orders.items():
            self._fleet.send(worker, each)
