"""Tasks' budgets, and which tasks draw on each."""

from typing import Any
from weakref import WeakValueDictionary

from sqlalchemy import Connection, bindparam, exists, select

from orchestrator_bus.operations.tasks import BudgetInfo
from orchestrator_core.manifests.budget import Budget
from orchestrator_core.storage.database import Record
from orchestrator_scheduler.budgets.tables import budgets, members
from orchestrator_scheduler.engine.accounts import Account
from orchestrator_scheduler.engine.state import Task

_SAME_AS_ITS_RUNS = 24  # Characters of a task's id; see `run_id`.
_OF_A_TASK = (
    select(budgets)
    .join(members, members.c.owner == budgets.c.owner)
    .where(members.c.task_id >= bindparam("low"), members.c.task_id < bindparam("high"))
    .order_by(members.c.rank)
)


class Families:
    def __init__(self) -> None:
        # So that tasks share one object, for as long as any of them is in memory.
        self._live: WeakValueDictionary[str, Account] = WeakValueDictionary()

    def accounts_of(self, connection: Connection, task_or_run: str) -> list[Account]:
        return [self._account(row) for row in _rows(connection, task_or_run)]

    def owned_by(self, connection: Connection, owners: list[str]) -> list[Account]:
        rows = connection.execute(select(budgets).where(budgets.c.owner.in_(owners)))
        return [self._account(row) for row in rows]

    def enrol(
        self, connection: Connection, task: Task, maker: str | None, own: Budget | None
    ) -> list[Account]:
        """A new task draws on the budgets of the task or run that made it, and on its own."""
        accounts = self.accounts_of(connection, maker) if maker else []
        if own:
            accounts.insert(0, self._live.setdefault(task.id, Account(task.id, own)))
            connection.execute(budgets.insert(), _row(accounts[0]))
        if accounts:
            rows = [{"rank": at, "owner": each.owner} for at, each in enumerate(accounts)]
            connection.execute(members.insert().values(task_id=task.id), rows)
        return accounts

    def _account(self, row: Record) -> Account:
        limit = Budget(max_cost_usd=row.max_cost_usd, max_tokens=row.max_tokens)
        stored = Account(row.owner, limit, row.cost_usd, row.tokens, row.warned)
        return self._live.setdefault(row.owner, stored)


def save(connection: Connection, account: Account) -> None:
    connection.execute(budgets.update().filter_by(owner=account.owner), _row(account))


def leave(connection: Connection, task_id: str) -> None:
    """A task is being deleted. What it has spent stays in the budgets that others draw on."""
    for row in _rows(connection, task_id):
        others = exists().where(members.c.owner == row.owner, members.c.task_id != task_id)
        connection.execute(budgets.delete().filter_by(owner=row.owner).where(~others))


def describe(connection: Connection, task_id: str) -> list[BudgetInfo]:
    return [
        BudgetInfo(
            owner_task_id=row.owner,
            max_cost_usd=row.max_cost_usd,
            max_tokens=row.max_tokens,
            cost_usd=row.cost_usd or None,
            tokens=row.tokens,
        )
        for row in _rows(connection, task_id)
    ]


def _rows(connection: Connection, task_or_run: str) -> list[Record]:
    low = task_or_run[:_SAME_AS_ITS_RUNS]
    return [*connection.execute(_OF_A_TASK, {"low": low, "high": low + "g"})]


def _row(account: Account) -> dict[str, Any]:
    names = ("owner", "cost_usd", "tokens", "warned")
    return {name: getattr(account, name) for name in names} | account.limit.model_dump()
