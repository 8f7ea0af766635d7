"""The workers that the scheduler knows of, and what each of them holds."""

from contextlib import suppress
from dataclasses import dataclass, field, replace

from orchestrator_bus.errors import Code, OrchestratorError
from orchestrator_bus.link import Link
from orchestrator_bus.operation import Operation, Reply
from orchestrator_bus.operations.broker import Presence
from orchestrator_bus.operations.workers import Orders
from orchestrator_scheduler.engine.state import Task

_ANSWER_SECS = 30
_MOST_WAITING = 256  # Per worker; a workflow that runs itself must not fill the machine.


@dataclass
class Worker:
    name: str
    incarnation: str = ""
    slots: int = 0  # 0 unless it is connected and takes new runs.
    silent_secs: float = 0
    runs: dict[str, Task] = field(default_factory=dict)  # By run id.
    waiting: set[str] = field(default_factory=set)  # Runs that wait for tasks, and hold no slot.

    @property
    def room(self) -> int:
        return self.slots and self.slots - len(self.runs) + len(self.waiting)


class Fleet:
    def __init__(self, link: Link) -> None:
        self._link = link
        self.workers: dict[str, Worker] = {}

    def get(self, name: str) -> Worker:
        if name not in self.workers:
            self.workers[name] = Worker(name)
        return self.workers[name]

    def online(self) -> list[Worker]:
        return [worker for worker in self.workers.values() if worker.slots]

    def roomiest(self) -> Worker | None:
        best = max(self.workers.values(), key=lambda worker: worker.room, default=None)
        return best if best and best.room > 0 else None

    def excuse(self, run_id: str) -> bool:
        """Stop counting a run against its worker's slots, and say whether that is news."""
        for worker in self.workers.values():
            if (
                run_id in worker.runs
                and run_id not in worker.waiting
                and len(worker.waiting) < _MOST_WAITING
            ):
                worker.waiting.add(run_id)
                return True
        return False

    def note_presence(self, presence: Presence) -> None:
        """A worker is offered nothing from now until its next heartbeat."""
        if presence["name"] == "worker":
            self.get(presence["instance"]).slots = 0
        elif presence["name"] == "scheduler":  # We have just connected.
            for worker in self.workers.values():
                worker.slots = 0

    def send(self, worker: str, orders: Orders) -> None:
        try:
            self._link.tell(orders, to=worker)
        except OrchestratorError:
            if len(orders.start) < 2:
                raise
            for assignment in orders.start:  # Too large together; the engine saw that each fits.
                self.send(worker, Orders(incarnation=orders.incarnation, start=[assignment]))
            self.send(worker, replace(orders, start=[]))

    async def ask(self, request: Operation[Reply]) -> Reply | None:
        """Put a question about files to a worker. None means that none could answer."""
        for worker in self.online():
            with suppress(TimeoutError):
                try:
                    return await self._link.call(request, to=worker.name, timeout=_ANSWER_SECS)
                except OrchestratorError as error:
                    if error.code not in (Code.SERVICE_UNAVAILABLE, Code.OUTCOME_UNKNOWN):
                        raise
        return None
