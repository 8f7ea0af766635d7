"""Events that a service sends to a task's history, which the scheduler keeps.

One is written in the transaction of what it tells. The scheduler stores its cursor in the
transaction that takes the events, so each arrives once, whoever dies when.
"""

import asyncio

from sqlalchemy import Column, Connection, LargeBinary, MetaData, Table, select

from orchestrator_bus import envelope
from orchestrator_bus.operations.sent_events import SentEvent, SentEvents
from orchestrator_core.runtime.notices import Notices, arrives
from orchestrator_core.storage.database import Database, Serial
from orchestrator_core.storage.writer import Batch

_PAGE = 500
_GATHER_SECS = 0.1  # What an event tells of may be under way, and a burst should cost one commit.


def event_outbox_table(service: str, metadata: MetaData) -> Table:
    return Table(
        f"{service}_events",
        metadata,
        Column("id", Serial, primary_key=True),
        Column("event", LargeBinary, nullable=False),
    )


class EventOutbox:
    def __init__(self, table: Table, database: Database) -> None:
        self._table = table
        self._insert = table.insert()
        self._database = database
        self._notices = Notices()
        self._taken = self._dropped = 0

    def add(self, batch: Batch, event: SentEvent) -> None:
        batch.write(self._insert, [{"event": envelope.pack(event)}])
        if self._taken > self._dropped + _PAGE:  # After the insert, or SQLite would reuse ids.
            batch.connection.execute(self._table.delete().where(self._table.c.id < self._taken))
            self._dropped = self._taken
        batch.after_commit(lambda: self._notices.post("event"))

    async def read(self, cursor: int, wait_secs: float) -> SentEvents:
        self._taken = cursor
        query = select(self._table).where(self._table.c.id > cursor)

        def page(connection: Connection) -> SentEvents:
            rows = connection.execute(query.order_by(self._table.c.id).limit(_PAGE))
            events = [(row.id, envelope.unpack(row.event)) for row in rows]
            return SentEvents(events=events, done=len(events) < _PAGE)

        with self._notices.listening("event") as notice:
            found = await self._database.read(page)
            if not found["events"] and await arrives(notice, within=wait_secs):
                await asyncio.sleep(_GATHER_SECS)
                return await self._database.read(page)
        return found
