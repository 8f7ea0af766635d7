"""The `local` provider: rows of the scheduler's database."""

import time
from dataclasses import dataclass
from functools import cache

from sqlalchemy import (
    Column,
    Connection,
    Double,
    Index,
    Insert,
    LargeBinary,
    Table,
    Text,
    func,
    select,
)

from orchestrator_bus.operations.stores import Entry
from orchestrator_core.manifests.stores import Retention
from orchestrator_core.storage.database import Database, Record
from orchestrator_core.storage.writer import Batch
from orchestrator_core.times import format_time
from orchestrator_scheduler.stores.provider import Change, Listing, one_page
from orchestrator_scheduler.tables import metadata, required

entries = Table(
    "store_entries",
    metadata,
    Column("project", Text, primary_key=True),
    Column("store", Text, primary_key=True),
    Column("key", LargeBinary, primary_key=True),
    Column("task_id", Text),
    required("updated_at", Double),
    required("value", LargeBinary),  # Last, so that SQLite reads the others without it.
    Index("store_entries_by_age", "project", "store", "updated_at", "key"),
)

_NEWEST_FIRST = (entries.c.updated_at.desc(), entries.c.key.desc())


@dataclass
class LocalProvider:
    database: Database
    project: str
    store: str

    def __post_init__(self) -> None:
        self._ours = (entries.c.project == self.project) & (entries.c.store == self.store)

    async def get(self, key: str) -> Entry | None:
        query = select(entries).where(self._ours, entries.c.key == key.encode())
        row = await self.database.read(lambda connection: connection.execute(query).first())
        return None if row is None else _entry(row)

    async def list(self, limit: int, offset: int) -> Listing:
        query = select(entries).where(self._ours).order_by(*_NEWEST_FIRST).offset(offset)

        def read(connection: Connection) -> Listing:
            measured = query.with_only_columns(func.length(entries.c.value)).limit(limit + 1)
            sizes = connection.scalars(measured).all()
            count = len(one_page(sizes, int, limit))
            rows = connection.execute(query.limit(count))
            return Listing([*map(_entry, rows)], done=count == len(sizes))

        return await self.database.read(read)

    async def put(self, key: str, value: str, task_id: str | None) -> Change:
        row = {"project": self.project, "store": self.store, "key": key.encode()}
        row |= {"value": value.encode()}
        return lambda batch: batch.write(
            _upsert(self.database), [{**row, "task_id": task_id, "updated_at": time.time()}]
        )

    async def delete(self, key: str) -> Change:
        statement = entries.delete().where(self._ours, entries.c.key == key.encode())
        return lambda batch: batch.connection.execute(statement)

    async def prune(self, retention: Retention) -> Change:
        def change(batch: Batch) -> None:
            ours = entries.delete().where(self._ours)
            if retention.ttl_secs:
                is_expired = entries.c.updated_at < time.time() - retention.ttl_secs
                batch.connection.execute(ours.where(is_expired))
            if retention.max_entries:
                keys = select(entries.c.key).where(self._ours).order_by(*_NEWEST_FIRST)
                beyond = keys.offset(retention.max_entries).correlate(None)
                batch.connection.execute(ours.where(entries.c.key.in_(beyond)))

        return change


def remove_project(batch: Batch, project: str) -> None:
    batch.connection.execute(entries.delete().filter_by(project=project))


@cache
def _upsert(database: Database) -> Insert:
    return database.upsert(entries)


def _entry(row: Record) -> Entry:
    updated_at = format_time(row.updated_at)
    return Entry(key=row.key.decode(), value=row.value.decode(), updated_at=updated_at)
