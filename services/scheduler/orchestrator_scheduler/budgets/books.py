"""The accounts of the tasks on the board, and waking the tasks that wait for funds."""

import asyncio
import math
import time

from sqlalchemy import Connection

from orchestrator_bus.envelope import pack
from orchestrator_core.storage.writer import Writer
from orchestrator_scheduler.attention.feed import Feed
from orchestrator_scheduler.budgets.daily import Days
from orchestrator_scheduler.budgets.families import Families
from orchestrator_scheduler.budgets.tables import bills, spending
from orchestrator_scheduler.engine import budgets
from orchestrator_scheduler.engine.accounts import Account
from orchestrator_scheduler.engine.effects import Effects
from orchestrator_scheduler.engine.state import Run, Task
from orchestrator_scheduler.resources.catalog import Catalog
from orchestrator_scheduler.workers.roster import Roster

_LOOK_AGAIN_SECS = 1  # A run that is lost frees its share without a report.
_LONGEST_TIMER_SECS = 60  # Timers stand still while a laptop sleeps, and the clock does not.


class Books:
    def __init__(self, writer: Writer, catalog: Catalog, roster: Roster, feed: Feed) -> None:
        self.days = Days(catalog, feed)
        self.families = Families()
        self._writer = writer
        self._catalog = catalog
        self._roster = roster
        self._waiting: dict[Task, None] = {}
        self._begun: list[tuple[Task, Run]] = []
        self._catalog_version = -1
        self._is_stirred = False
        self._timer: asyncio.Handle | None = None

    def load(self, connection: Connection) -> None:
        self.days.load(connection, time.time())
        self.families = Families()
        self._waiting, self._begun, self._is_stirred = {}, [], True

    def open(self, connection: Connection, task: Task) -> None:
        """Give a stored task its accounts."""
        self._attach(task, self.families.accounts_of(connection, task.id))
        for run in task.runs.values():
            budgets.promise(task, run)
        if task.awaits_daily_budget:
            self._waiting[task] = None

    def enrol(
        self, connection: Connection, task: Task, origin: tuple[str, str] | None, actor: str
    ) -> None:
        """Give a new task its accounts. Only a person can start one outside their maker's."""
        parent, why = origin or (None, "")
        maker, own = parent, task.plan.workflow.safety.budget
        if actor.startswith("run:"):
            maker = actor.removeprefix("run:")
        elif why == "continue":
            maker = None
        elif why.startswith("resume_boundary:"):  # It goes on in its parent's place.
            own = None
        self._attach(task, self.families.enrol(connection, task, maker, own))

    def note(self, task: Task, effects: Effects) -> None:
        if effects.metered and effects.start:
            self._begun.append((task, effects.metered))
        if effects.lacks_funds:
            self._waiting[task], self._is_stirred = None, True
            self._roster.changed.add(task.project)  # It leaves its agent to the next in line.

    def lend(self, host: Task, run_id: str) -> None:
        """A step that waits for another task must not keep it from the budget that they share."""
        for account in host.accounts:
            if run_id in host.runs and host.runs[run_id] in account.caps:
                del account.caps[host.runs[run_id]]
                self.stir()

    def stir(self) -> None:
        self._is_stirred = True
        self._writer.wake()

    def freed(self) -> list[Task]:
        """The tasks that waited for funds, and should look again."""
        if self._catalog_version != self._catalog.version:
            self._catalog_version, self._is_stirred = self._catalog.version, True
        if not self._is_stirred:
            return []
        self.days.move_on(time.time())
        return [task for task in self._still_waiting() if budgets.has_news(task)]

    def save(self, connection: Connection) -> None:
        while self._begun:
            _note_begun(connection, *self._begun.pop())
        if not self._is_stirred:
            return
        now, waiting, self._is_stirred = time.time(), self._still_waiting(), False
        due = self.days.move_on(now)
        paused = {task.project for task in waiting if task.status == "paused"}
        self.days.sound_alarms(connection, paused, now)
        if any(task.status == "running" or budgets.has_news(task) for task in waiting):
            due = min(due, now + _LOOK_AGAIN_SECS)
        if self._timer:
            self._timer.cancel()
        if due < math.inf:
            delay = min(max(due - now, 0.01), _LONGEST_TIMER_SECS)
            self._timer = asyncio.get_running_loop().call_later(delay, self.stir)

    def _attach(self, task: Task, accounts: list[Account]) -> None:
        for account in accounts:
            account.tasks.add(task)
        task.accounts = [*accounts, self.days.account(task.project)]

    def _still_waiting(self) -> dict[Task, None]:
        self._waiting = dict.fromkeys(filter(budgets.is_waiting, self._waiting))
        return self._waiting


def _note_begun(connection: Connection, task: Task, run: Run) -> None:
    row = {
        "run_id": run.id,
        "task_id": task.id,
        "number": run.number,
        "project": task.project,
        "worker": run.worker,
        "owners": pack([each.owner for each in task.accounts if each.owner]),
        "cap_usd": budgets.cap_of(run),
        "is_reported": False,
        "at": run.started_at,
        "cost_usd": 0,
        "tokens": 0,
    }
    connection.execute(spending.insert(), row)
    more = bills.update().filter_by(task_id=task.id).values(unpriced_runs=bills.c.unpriced_runs + 1)
    if not connection.execute(more).rowcount:
        connection.execute(bills.insert(), {"task_id": task.id, "unpriced_runs": 1})
