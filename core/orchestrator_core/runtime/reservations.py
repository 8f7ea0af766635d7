"""Audit records that wait for an effect outside the database.

One is written before the effect, and gives way to the record of how it ended. One that a crash
left behind is published as failed, so that no effect goes unrecorded.
"""

import time

from sqlalchemy import (
    Column,
    Connection,
    Double,
    LargeBinary,
    MetaData,
    Table,
    Text,
    bindparam,
    select,
)

from orchestrator_bus import envelope
from orchestrator_bus.errors import Code
from orchestrator_bus.operations.audit import AuditRecord
from orchestrator_core.times import format_time

_REMEMBERED_SECS = 86_400  # Far longer than any client repeats a request by itself.


class Reservations:
    def __init__(self, table: Table) -> None:
        self._table = table
        # Built once, because each line that is typed into a session waits for them.
        is_this = table.c.attempt == bindparam("this")
        is_old = table.c.record.is_(None) & (table.c.created_at < bindparam("long_ago"))
        self._make_room, self._insert = table.delete().where(is_old | is_this), table.insert()
        self._succeed = table.delete().where(is_this)
        self._fail = table.update().where(is_this).values(record=None)
        self._unsettled = select(table).where(table.c.record.is_not(None))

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
        now = time.time()
        connection.execute(self._make_room, {"this": attempt, "long_ago": now - _REMEMBERED_SECS})
        row = {"attempt": attempt, "created_at": now, "record": envelope.pack(record)}
        connection.execute(self._insert, row)

    def settle(self, connection: Connection, attempt: str, *, succeeded: bool) -> None:
        """A success is remembered by the outbox, and a failure here."""
        connection.execute(self._succeed if succeeded else self._fail, {"this": attempt})

    def fail_all_but(self, connection: Connection, under_way: set[str]) -> list[AuditRecord]:
        records = []
        for row in connection.execute(self._unsettled).all():
            if row.attempt not in under_way:
                self.settle(connection, row.attempt, succeeded=False)
                record: AuditRecord = envelope.unpack(row.record)
                record["status"], record["error_code"] = "failed", Code.SIDE_EFFECT_UNAVAILABLE
                record["result_type"] = record["result_id"] = None
                record["updated_at"] = record["completed_at"] = format_time(time.time())
                records.append(record)
        return records
