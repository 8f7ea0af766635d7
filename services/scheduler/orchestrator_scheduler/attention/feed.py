"""Writing changed items, each change with its place in the feed."""

from functools import partial
from typing import Any

from sqlalchemy import Connection

from orchestrator_bus.operations.attention import Resolution
from orchestrator_core.runtime.notices import Notices
from orchestrator_core.storage.database import Database
from orchestrator_core.storage.writer import Batch
from orchestrator_scheduler import counters
from orchestrator_scheduler.attention import records, tables
from orchestrator_scheduler.attention.item import AttentionItem, Change

TOPIC = "attention"

_INSERT_CHANGE = tables.changes.insert()


class Feed:
    def __init__(self, database: Database, notices: Notices) -> None:
        self._upsert = database.upsert(tables.items)
        self._notices = notices
        self._last_id = 0
        self._changes: list[dict[str, Any]] = []
        self.unwritten: dict[str, AttentionItem] = {}

    def load(self, connection: Connection) -> None:
        self._last_id = counters.read(connection, "attention_changes")
        self._changes, self.unwritten = [], {}

    def find(self, connection: Connection, item_id: str) -> AttentionItem | None:
        if item_id in self.unwritten:
            return self.unwritten[item_id]
        return next(iter(records.where(connection, tables.items.c.id == item_id)), None)

    def change(self, item: AttentionItem, change: Change, now: float) -> None:
        item.undergo(change, now)
        self.unwritten[item.id] = item
        self._last_id += 1
        self._changes.append(
            {
                "id": self._last_id,
                "item_id": item.id,
                "project": item.project,
                "change": change,
                "version": item.version,
                "created_at": now,
            }
        )

    def resolve(self, item: AttentionItem, reason: str, now: float, actor: str = "system") -> None:
        self.change(item, "resolved", now)
        item.resolution = Resolution(reason=reason, actor=actor)

    def write(self, batch: Batch) -> None:
        if self._changes:
            batch.write(self._upsert, [records.to_row(each) for each in self.unwritten.values()])
            batch.write(_INSERT_CHANGE, self._changes)
            counters.write(batch.connection, "attention_changes", self._last_id)
            batch.after_commit(partial(self._notices.post, TOPIC))
            self._changes, self.unwritten = [], {}
