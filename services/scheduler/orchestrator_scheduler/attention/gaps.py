"""`inbox_projection_gap`: what a project's inbox missed while it was switched off."""

from typing import NamedTuple

from sqlalchemy import Connection, select

from orchestrator_core.storage.database import Database
from orchestrator_core.storage.writer import Batch
from orchestrator_scheduler.attention.feed import Feed
from orchestrator_scheduler.attention.item import AttentionItem
from orchestrator_scheduler.attention.tables import gaps
from orchestrator_scheduler.engine.concerns import attention_id
from orchestrator_scheduler.resources.catalog import Catalog


class _Gap(NamedTuple):
    project: str
    skipped: int
    first_event: int
    last_event: int


class Gaps:
    def __init__(self, database: Database, feed: Feed, catalog: Catalog) -> None:
        self._upsert = database.upsert(gaps)
        self._feed = feed
        self._catalog = catalog
        self._gaps: dict[str, _Gap] = {}
        self._unsaved: set[str] = set()

    def load(self, connection: Connection) -> None:
        self._gaps = {row.project: _Gap(*row) for row in connection.execute(select(gaps))}
        self._unsaved.clear()

    def skip(self, project: str, event_id: int) -> None:
        gap = self._gaps.get(project) or _Gap(project, 0, event_id, 0)
        skipped = gap.skipped + (event_id != gap.last_event)
        self._gaps[project] = gap._replace(skipped=skipped, last_event=event_id)
        self._unsaved.add(project)

    def save(self, batch: Batch, now: float) -> None:
        for project, gap in list(self._gaps.items()):
            if self._catalog.policy(project).attention_inbox_enabled:
                del self._gaps[project]
                batch.connection.execute(gaps.delete().filter_by(project=project))
                self._report(batch.connection, gap, now)
            elif project in self._unsaved:
                batch.write(self._upsert, [gap._asdict()])
        self._unsaved.clear()

    def _report(self, connection: Connection, gap: _Gap, now: float) -> None:
        item_id = attention_id(f"inbox-projection-gap:{gap.project}")
        item = self._feed.find(connection, item_id)
        item = item or AttentionItem(item_id, gap.project, "inbox_projection_gap", "")
        item.summary = (
            f"{gap.skipped} event(s) opened no item,"
            f" from event {gap.first_event} to event {gap.last_event}"
        )
        self._feed.change(item, item.next_occurrence, now)
