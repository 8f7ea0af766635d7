"""Counting what a run has used: once, whatever has become of the run and its task."""

import time

from sqlalchemy import Connection, func, select

from orchestrator_bus.envelope import unpack
from orchestrator_bus.operations.drivers import DriverEnd, Usage
from orchestrator_core.storage.database import Record
from orchestrator_core.storage.writer import Batch
from orchestrator_scheduler.budgets import families
from orchestrator_scheduler.budgets.daily import DAY_SECS
from orchestrator_scheduler.budgets.tables import bills, run_usage, spending
from orchestrator_scheduler.engine import budgets
from orchestrator_scheduler.engine.accounts import Account, counted
from orchestrator_scheduler.engine.effects import Event
from orchestrator_scheduler.engine.state import UNFINISHED
from orchestrator_scheduler.scheduler import Scheduler
from orchestrator_scheduler.tables import tasks

_REPORT_AWAITED_SECS = 30 * DAY_SECS


def charge(scheduler: Scheduler, batch: Batch, worker: str, run_id: str, end: DriverEnd) -> None:
    connection, books, now = batch.connection, scheduler.books, time.time()
    awaited = select(spending).filter_by(run_id=run_id, worker=worker, is_reported=False)
    if not (row := connection.execute(awaited).first()):
        return
    cost_usd, tokens = counted(end, row.cap_usd)
    reported = {"is_reported": True, "at": now, "cost_usd": cost_usd, "tokens": tokens}
    connection.execute(spending.update().filter_by(run_id=run_id), reported)
    if end.usage:
        _bill(connection, row, end.usage)
    for account in books.families.owned_by(connection, unpack(row.owners)):
        account.add(cost_usd, tokens)
        if account.is_low and not account.warned:
            _warn(scheduler, batch, row, account)
        families.save(connection, account)
    daily = books.days.account(row.project)
    was_low = daily.is_low
    books.days.add(row.project, now, cost_usd, tokens)
    if daily.is_low and not was_low:
        _note_low(scheduler, batch, row.project, row.task_id, daily)
    books.stir()


def forget_old(batch: Batch) -> None:
    for is_reported, age in (True, DAY_SECS), (False, _REPORT_AWAITED_SECS):
        old = spending.delete().filter_by(is_reported=is_reported)
        batch.connection.execute(old.where(spending.c.at < time.time() - age))


def _bill(connection: Connection, row: Record, usage: Usage) -> None:
    known = {name: amount for name, amount in vars(usage).items() if amount is not None}
    sums = {name: func.coalesce(bills.c[name], 0) + amount for name, amount in known.items()}
    unpriced = bills.c.unpriced_runs - int("cost_usd" in known)
    update = bills.update().filter_by(task_id=row.task_id).values(**sums, unpriced_runs=unpriced)
    if connection.execute(update).rowcount:  # Unless the task has been deleted.
        connection.execute(
            run_usage.insert(), {"task_id": row.task_id, "number": row.number} | known
        )


def _warn(scheduler: Scheduler, batch: Batch, row: Record, account: Account) -> None:
    """The item goes to a task that is at work, whose end will clear it."""
    known = map(scheduler.board.tasks.get, (str(account.owner), row.task_id))
    task = next((each for each in known if each and each.status in UNFINISHED), None)
    project, account.warned = (task.project, task.id) if task else (row.project, row.task_id)
    _note_low(scheduler, batch, project, str(account.warned), account)
    if task:
        scheduler.inbox.hear(project, task.id, [budgets.warning(account)])


def _note_low(
    scheduler: Scheduler, batch: Batch, project: str, task_id: str, account: Account
) -> None:
    if batch.connection.scalar(select(tasks.c.id).filter_by(id=task_id)):
        event = Event("budget_threshold", None, account.figures())
        scheduler.board.note_event(batch, project, task_id, event)
