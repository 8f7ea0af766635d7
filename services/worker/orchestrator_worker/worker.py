"""The runs that this worker holds, and the orders that start and end them."""

import asyncio
from collections import OrderedDict
from collections.abc import Callable
from contextlib import suppress

import structlog

from orchestrator_bus.link import Link
from orchestrator_bus.operations.broker import Presence
from orchestrator_bus.operations.terminals import AskForReport, Typed, TypeInput
from orchestrator_bus.operations.workers import Assignment, Exit, Orders, Result
from orchestrator_core.runtime.call import Call
from orchestrator_core.runtime.service import handles, receives
from orchestrator_core.settings import Settings
from orchestrator_worker.drivers.run import DriverRun, InteractiveRun
from orchestrator_worker.home import Home
from orchestrator_worker.local_files import find_secrets
from orchestrator_worker.reporter import Reporter
from orchestrator_worker.run import Run
from orchestrator_worker.slot import GRACE_SECS
from orchestrator_worker.slots import Slots
from orchestrator_worker.terminal_run import TerminalRun

log = structlog.get_logger()
_REMEMBERED_RUNS = 10_000
_LAST_REPORT_SECS = 3


class Worker:
    def __init__(self, settings: Settings, link: Link, home: Home, slots: Slots) -> None:
        self.link = link
        self.home = home
        self.slots = slots
        self.reporter = Reporter(link)
        self._settings = settings
        self._runs: dict[str, Run] = {}
        self._seen: OrderedDict[str, None] = OrderedDict()  # So that a repeat is never run.
        self._draining = False
        self._changed = asyncio.Event()

    def obey(self, orders: Orders) -> None:
        for run_id in orders.stored:
            self.reporter.unstored.pop(run_id, None)
        for run_id in orders.repeat:
            if result := self.reporter.unstored.get(run_id):
                self.reporter.ended(result)
        for run_id in orders.kill:
            if run := self._runs.get(run_id):
                run.kill()
            elif self._is_new(run_id):
                self._hand_back(run_id)
        for assignment in orders.start:
            if not self._is_new(assignment.run):
                continue
            if self._draining:
                self._hand_back(assignment.run)
            else:
                if assignment.worktree:
                    find_secrets(assignment.worktree)
                run = self._runs[assignment.run] = _kind_of(assignment)(self, assignment)
                run.begin()
        self._changed.set()

    def finish(self, run: Run, result: Result) -> None:
        del self._runs[result.run]
        log.debug(
            "run_ended",
            task_id=run.assignment.task,
            run_id=result.run,
            exit_code=int(result.exit_code),
        )
        self.reporter.ended(result)
        self._changed.set()

    def token_holder(self, token: str) -> Run | None:
        live = (run for run in self._runs.values() if not run.has_ended)
        return next((run for run in live if run.token == token), None)

    def terminals(self) -> dict[str, TerminalRun]:
        return {key: run for key, run in self._runs.items() if isinstance(run, TerminalRun)}

    def note_presence(self, presence: Presence) -> None:
        """When we or the scheduler have just connected, anything before may have been lost."""
        if presence["present"] and presence["name"] in ("scheduler", "worker"):
            self.beat()
        if presence["present"] and presence["name"] in ("sessiond", "worker"):
            for run in self.terminals().values():
                run.report()

    def beat(self) -> None:
        slots = 0 if self._draining else self._settings.slots
        self.reporter.beat(slots, [run.progress() for run in self._runs.values()])

    async def keep_beating(self) -> None:
        while True:
            await asyncio.sleep(self._settings.lease_secs / 6)
            self.beat()

    async def drain(self) -> None:
        """Take no new run, give the running ones some time, and report the rest as lost."""
        self._draining = True
        for terminal in self.terminals().values():  # These would not end by themselves.
            terminal.kill("lost")
        self.beat()
        await self._until(lambda: not self._runs, self._settings.drain_secs)
        for run in self._runs.values():
            run.kill("lost")
        await self._until(lambda: not self._runs, GRACE_SECS + 1)
        await self._until(lambda: not self.reporter.unstored, _LAST_REPORT_SECS)

    async def _until(self, holds: Callable[[], bool], patience: float) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(patience):
                while not holds():
                    self._changed.clear()
                    await self._changed.wait()

    def _is_new(self, run_id: str) -> bool:
        if run_id in self._seen or run_id in self._runs or run_id in self.reporter.unstored:
            return False
        self._seen[run_id] = None
        if len(self._seen) > _REMEMBERED_RUNS:
            self._seen.popitem(last=False)
        return True

    def _hand_back(self, run_id: str) -> None:
        self.reporter.ended(Result(run_id, "interrupted", Exit.INTERRUPTED))


def _kind_of(assignment: Assignment) -> type[Run]:
    if assignment.agent and assignment.agent.driver:
        return InteractiveRun if assignment.tty_step else DriverRun
    return TerminalRun if assignment.tty_step else Run


@receives(Orders)
def take_orders(worker: Worker, sender: str, orders: Orders) -> None:
    if orders.incarnation == worker.reporter.incarnation:
        worker.obey(orders)


@receives(AskForReport)
def report_session(worker: Worker, sender: str, message: AskForReport) -> None:
    if run := worker.terminals().get(message.run):
        run.report()


@handles(TypeInput)
async def type_input(worker: Worker, call: Call, request: TypeInput) -> Typed:
    run = worker.terminals().get(request.run)
    return await run.type(request) if run else "gone"
