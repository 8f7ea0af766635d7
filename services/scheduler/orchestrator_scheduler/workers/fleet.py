"""The workers that the scheduler knows of, and what each of them holds."""

import asyncio
import math
from contextlib import suppress
from dataclasses import dataclass, field, replace
from weakref import WeakValueDictionary

from orchestrator_bus.errors import Code, OrchestratorError
from orchestrator_bus.link import Link
from orchestrator_bus.operation import Operation, Reply
from orchestrator_bus.operations.broker import Presence
from orchestrator_bus.operations.workers import Orders
from orchestrator_scheduler.engine.state import Task

_ANSWER_SECS = 30
_MOST_WAITING = 256  # Per worker; a workflow that runs itself must not fill the machine.


class NoWorker(Exception):
    """None is connected, or the one that was asked went away before it answered."""


@dataclass
class Worker:
    name: str
    incarnation: str = ""
    slots: int = 0  # 0 unless it is connected and takes new runs.
    silent_secs: float = 0
    runs: dict[str, Task] = field(default_factory=dict)  # By run id.
    waiting: set[str] = field(default_factory=set)  # Runs that wait for tasks, and hold no slot.
    dying: set[str] = field(default_factory=set)  # Runs that were given up, and are being killed.
    log_locks: WeakValueDictionary[str, asyncio.Lock] = field(default_factory=WeakValueDictionary)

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

    def holder(self, run_id: str) -> Task | None:
        return next((w.runs[run_id] for w in self.workers.values() if run_id in w.runs), None)

    def excuse(self, run_id: str) -> None:
        """Stop counting a run against its worker's slots."""
        for worker in self.workers.values():
            if run_id in worker.runs and len(worker.waiting) < _MOST_WAITING:
                worker.waiting.add(run_id)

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
        with suppress(NoWorker):
            return await self.find_out(request)
        return None

    async def find_out(self, request: Operation[Reply]) -> Reply:
        for worker in self.online():
            with suppress(NoWorker, TimeoutError):
                return await self._call(worker, request, _ANSWER_SECS)
        raise NoWorker

    async def have_done(self, request: Operation[Reply]) -> Reply:
        """Have a worker change files. Silence does not prove that it is not at it, so we wait."""
        if not (online := self.online()):
            raise NoWorker
        return await self._call(max(online, key=lambda worker: worker.room), request, math.inf)

    async def _call(self, worker: Worker, request: Operation[Reply], secs: float) -> Reply:
        try:
            return await self._link.call(request, to=worker.name, timeout=secs)
        except OrchestratorError as error:
            if error.code in (Code.SERVICE_UNAVAILABLE, Code.OUTCOME_UNKNOWN):
                raise NoWorker from None
            raise
