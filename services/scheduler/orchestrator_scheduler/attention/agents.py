"""`agent_unavailable`: one item for an ailing agent that steps wait for, until it is back."""

import math

from sqlalchemy import Connection

from orchestrator_core.times import format_time
from orchestrator_scheduler.attention import records
from orchestrator_scheduler.attention.feed import Feed
from orchestrator_scheduler.attention.item import UNRESOLVED, AttentionItem
from orchestrator_scheduler.attention.tables import items
from orchestrator_scheduler.engine.concerns import attention_id
from orchestrator_scheduler.resources.catalog import Catalog
from orchestrator_scheduler.workers.roster import Key, Roster

_CLEARED = "condition_cleared"


class AgentWatch:
    def __init__(self, feed: Feed, catalog: Catalog, roster: Roster) -> None:
        self._feed = feed
        self._catalog = catalog
        self._roster = roster
        self._missed: set[Key] = set()  # In this batch.
        self._watched: set[Key] = set()
        self.look_at = math.inf  # When the first quarantine ends.

    def load(self, connection: Connection) -> None:
        is_ours = (items.c.task_id.is_(None), items.c.kind == "agent_unavailable")
        found = records.where(connection, *is_ours, items.c.state.in_(UNRESOLVED))
        self._missed, self._watched = set(), {(each.project, str(each.agent)) for each in found}

    def note_missed(self, project: str, agents: tuple[str, ...]) -> None:
        if self._catalog.policy(project).attention_inbox_enabled:
            self._missed.update((project, agent) for agent in agents)

    def save(self, connection: Connection, now: float) -> None:
        self.look_at = math.inf
        for key in self._watched | self._missed:
            health = self._roster.record(*key).health
            until = health.diseased_until if health.is_quarantined(now) else None
            if until or health.is_stuck:
                self.look_at = min(self.look_at, until or math.inf)
                if key not in self._watched:
                    self._open(self._item(connection, key), until, now)
                    self._watched.add(key)
            elif key in self._watched:
                self._watched.remove(key)
                if (item := self._item(connection, key)).version and item.state != "resolved":
                    self._feed.resolve(item, _CLEARED, now)
        self._missed.clear()

    def _open(self, item: AttentionItem, until: float | None, now: float) -> None:
        trouble = f"is quarantined until {format_time(until)}"
        summary = f"Agent '{item.agent}' {trouble if until else 'is at a limit again and again'}"
        has_recurred = not until and item.resolution and item.resolution["reason"] == _CLEARED
        if summary != item.summary or has_recurred:  # Or someone has acknowledged it.
            item.summary = summary
            self._feed.change(item, item.next_occurrence, now)

    def _item(self, connection: Connection, key: Key) -> AttentionItem:
        project, agent = key
        item_id = attention_id(f"agent-unavailable:{project}:{agent}")
        found = self._feed.find(connection, item_id)
        return found or AttentionItem(item_id, project, "agent_unavailable", "", agent=agent)
