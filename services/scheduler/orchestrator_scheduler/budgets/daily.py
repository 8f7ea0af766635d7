"""Each project's last 24 hours, and its one Attention item about them."""

import math
from collections import deque
from dataclasses import dataclass, field

from sqlalchemy import Connection, select

from orchestrator_bus.operations.attention import Kind
from orchestrator_core.manifests.budget import Budget
from orchestrator_scheduler.attention.feed import Feed
from orchestrator_scheduler.attention.item import AttentionItem
from orchestrator_scheduler.budgets.tables import alarms, spending
from orchestrator_scheduler.engine.accounts import Account
from orchestrator_scheduler.engine.concerns import attention_id
from orchestrator_scheduler.resources.catalog import Catalog

DAY_SECS = 86_400

_ADVICE = "Raise `daily_budget` in the RuntimePolicy, or let work go on by itself as room returns."


@dataclass
class _Day:
    account: Account
    entries: deque[tuple[float, float, int]] = field(default_factory=deque)  # Time, cost, tokens.
    alarm: Kind | None = None


class Days:
    def __init__(self, catalog: Catalog, feed: Feed) -> None:
        self._catalog = catalog
        self._feed = feed
        self._days: dict[str, _Day] = {}

    def load(self, connection: Connection, now: float) -> None:
        self._days = {}
        recent = select(spending).where(spending.c.is_reported, spending.c.at > now - DAY_SECS)
        for row in connection.execute(recent.order_by(spending.c.at)):
            self.add(row.project, row.at, row.cost_usd, row.tokens)
        for project, kind in connection.execute(select(alarms)):
            self._day(project).alarm = kind

    def account(self, project: str) -> Account:
        return self._day(project).account

    def add(self, project: str, at: float, cost_usd: float, tokens: int) -> None:
        day = self._day(project)
        day.entries.append((at, cost_usd, tokens))
        day.account.add(cost_usd, tokens)

    def move_on(self, now: float) -> float:
        """Follow the clock and the policies. Return when the clock next makes a difference."""
        due = math.inf
        for project, day in self._days.items():
            day.account.limit = self._limit(project)
            while day.entries and day.entries[0][0] + DAY_SECS <= now:
                _, cost_usd, tokens = day.entries.popleft()
                day.account.add(-cost_usd, -tokens)
            if day.entries and day.account.limit != Budget():
                due = min(due, day.entries[0][0] + DAY_SECS)
        return due

    def sound_alarms(self, connection: Connection, paused: set[str], now: float) -> None:
        """`paused` are the projects in which a task waits for room."""
        for project, day in self._days.items():
            kind: Kind | None = "budget_threshold" if day.account.is_low else None
            if day.account.is_exhausted and (project in paused or day.alarm == "budget_exhausted"):
                kind = "budget_exhausted"
            is_heard = self._catalog.policy(project).attention_inbox_enabled
            if kind != day.alarm and (is_heard or not kind):
                self._change_alarm(connection, project, kind, now)

    def _change_alarm(
        self, connection: Connection, project: str, kind: Kind | None, now: float
    ) -> None:
        day, is_stop = self._days[project], kind == "budget_exhausted"
        if day.alarm:
            connection.execute(alarms.delete().filter_by(project=project))
            if (
                item := self._item(connection, project, day.alarm)
            ).version and item.state != "resolved":
                self._feed.resolve(item, "superseded" if is_stop else "condition_cleared", now)
        if kind:
            connection.execute(alarms.insert(), {"project": project, "kind": kind})
            item = self._item(connection, project, kind)
            how = "is used up" if is_stop else "has reached 80 %"
            item.summary = f"The daily budget of project {project} {how}: {day.account.standing}"
            self._feed.change(item, item.next_occurrence, now)
        day.alarm = kind

    def _day(self, project: str) -> _Day:
        if project not in self._days:
            self._days[project] = _Day(Account(None, self._limit(project)))
        return self._days[project]

    def _limit(self, project: str) -> Budget:
        return self._catalog.policy(project).daily_budget or Budget()

    def _item(self, connection: Connection, project: str, kind: Kind) -> AttentionItem:
        item_id = attention_id(f"daily-budget:{project}:{kind}")
        found = self._feed.find(connection, item_id)
        return found or AttentionItem(item_id, project, kind, "", question=_ADVICE)
