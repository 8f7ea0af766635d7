"""`agent_unavailable`: one item for a quarantined agent that steps wait for, until it is back."""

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
            if health.diseased_until and health.is_quarantined(now):
                self.look_at = min(self.look_at, health.diseased_until)
                if key not in self._watched:
                    self._open(self._item(connection, key), health.diseased_until, now)
                    self._watched.add(key)
            elif key in self._watched:
                self._watched.remove(key)
                if (item := self._item(connection, key)).version and item.state != "resolved":
                    self._feed.resolve(item, "condition_cleared", now)
        self._missed.clear()

    def _open(self, item: AttentionItem, until: float, now: float) -> None:
        summary = f"Agent '{item.agent}' is quarantined until {format_time(until)}"
        if summary != item.summary:  # Or it is the quarantine that someone has acknowledged.
            item.summary = summary
            self._feed.change(item, item.next_occurrence, now)

    def _item(self, connection: Connection, key: Key) -> AttentionItem:
        project, agent = key
        item_id = attention_id(f"agent-unavailable:{project}:{agent}")
        found = self._feed.find(connection, item_id)
        return found or AttentionItem(item_id, project, "agent_unavailable", "", agent=agent)
