"""Audit records that wait for an effect outside the database.

One is written before the effect, and gives way to the record of how it ended. One that a crash
left behind is published as failed, so that no effect goes unrecorded.
"""

import time

from sqlalchemy import Column, Connection, Double, LargeBinary, MetaData, Table, Text, select

from orchestrator_bus import envelope
from orchestrator_bus.errors import Code
from orchestrator_bus.operations.audit import AuditRecord
from orchestrator_core.times import format_time

_REMEMBERED_SECS = 86_400  # Far longer than any client repeats a request by itself.


class Reservations:
    def __init__(self, table: Table) -> None:
        self._table = table

    @staticmethod
    def table(name: str, metadata: MetaData) -> Table:
        return Table(
            name,
            metadata,
            Column("attempt", Text, primary_key=True),
            Column("created_at", Double, nullable=False),
            Column("record", LargeBinary),  # None once the attempt has failed.
        )

    def was_made(self, connection: Connection, attempt: str) -> bool:
        found = select(self._table.c.attempt).filter_by(attempt=attempt)
        return connection.scalar(found) is not None

    def make(self, connection: Connection, attempt: str, record: AuditRecord) -> None:
        table, now = self._table, time.time()
        is_old = table.c.record.is_(None) & (table.c.created_at < now - _REMEMBERED_SECS)
        connection.execute(table.delete().where(is_old | (table.c.attempt == attempt)))
        row = {"attempt": attempt, "created_at": now, "record": envelope.pack(record)}
        connection.execute(table.insert(), row)

    def settle(self, connection: Connection, attempt: str, *, succeeded: bool) -> None:
        """A success is remembered by the outbox, and a failure here."""
        change = self._table.delete() if succeeded else self._table.update().values(record=None)
        connection.execute(change.where(self._table.c.attempt == attempt))

    def fail_all_but(self, connection: Connection, under_way: set[str]) -> list[AuditRecord]:
        unsettled = select(self._table).where(self._table.c.record.is_not(None))
        records = []
        for row in connection.execute(unsettled).all():
            if row.attempt not in under_way:
                self.settle(connection, row.attempt, succeeded=False)
                record: AuditRecord = envelope.unpack(row.record)
                record["status"], record["error_code"] = "failed", Code.SIDE_EFFECT_UNAVAILABLE
                record["result_type"] = record["result_id"] = None
                record["updated_at"] = record["completed_at"] = format_time(time.time())
                records.append(record)
        return records
