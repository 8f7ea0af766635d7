"""Following the services' outboxes."""

import asyncio
from functools import partial

from orchestrator_auditd import chain
from orchestrator_bus.errors import OrchestratorError
from orchestrator_bus.link import Link
from orchestrator_bus.operations.audit import ReadOutbox
from orchestrator_bus.operations.terminals import ReadSessionOutbox
from orchestrator_core.storage.database import Database
from orchestrator_core.storage.writer import Writer

OUTBOXES: dict[str, type[ReadOutbox | ReadSessionOutbox]] = {
    "scheduler": ReadOutbox,
    "sessiond": ReadSessionOutbox,
}

_WAIT_SECS = 25
_ANSWER_SECS = 5
# Queries catch up for themselves, so the background copy can afford to gather records.
_REST_SECS = 1


class Copier:
    def __init__(self, database: Database, link: Link) -> None:
        self.database = database
        self._link = link
        self.writer = Writer(database)

    async def follow(self, source: str) -> None:
        while True:
            await self._copy(source, _WAIT_SECS)
            await asyncio.sleep(_REST_SECS)

    async def catch_up(self) -> list[str]:
        """Copy all that is committed, and return the services that could not be asked."""
        return [source for source in OUTBOXES if not await self._copy(source, 0)]

    async def _copy(self, source: str, wait_secs: float) -> bool:
        try:
            while True:
                cursor = await self.database.read(partial(chain.copied_up_to, source=source))
                request = OUTBOXES[source](cursor=cursor, wait_secs=wait_secs)
                page = await self._link.call(request, timeout=wait_secs + _ANSWER_SECS)
                if records := page["records"]:
                    await self.writer.submit(partial(chain.append, source=source, records=records))
                if page["done"]:
                    return True
        except (OrchestratorError, TimeoutError):
            return False
