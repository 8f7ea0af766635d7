"""What the other services ask of sessiond's database: its outboxes, and the `db` commands."""

import asyncio

from orchestrator_bus.operations.audit import OutboxPage
from orchestrator_bus.operations.sent_events import ReadSessionEvents, SentEvents
from orchestrator_bus.operations.terminals import (
    DescribeSessionDatabase,
    DumpSessionDatabase,
    ReadSessionOutbox,
    VacuumSessionDatabase,
)
from orchestrator_bus.operations.upkeep import ServiceDatabase
from orchestrator_core.runtime.call import Call
from orchestrator_core.runtime.service import handles
from orchestrator_core.storage import files, upkeep
from orchestrator_sessiond import removal
from orchestrator_sessiond.sessiond import Sessiond
from orchestrator_sessiond.tables import metadata

_dumping = asyncio.Lock()  # A scheduler that was restarted may ask before the last dump is done.


@handles(ReadSessionOutbox)
async def read_outbox(sessiond: Sessiond, call: Call, request: ReadSessionOutbox) -> OutboxPage:
    return await sessiond.outbox.read(request.cursor, request.wait_secs)


@handles(ReadSessionEvents)
async def read_events(sessiond: Sessiond, call: Call, request: ReadSessionEvents) -> SentEvents:
    return await sessiond.registry.events.read(request.cursor, request.wait_secs)


@handles(DescribeSessionDatabase)
async def describe(sessiond: Sessiond, call: Call, _: DescribeSessionDatabase) -> ServiceDatabase:
    return await upkeep.describe(sessiond.database, metadata)


@handles(VacuumSessionDatabase)
async def vacuum(sessiond: Sessiond, call: Call, request: VacuumSessionDatabase) -> None:
    await removal.finish_purges(sessiond)
    await upkeep.vacuum(sessiond.database, metadata, sessiond.writer)


@handles(DumpSessionDatabase)
async def dump(sessiond: Sessiond, call: Call, request: DumpSessionDatabase) -> str:
    async with _dumping:
        with files.explained("copy sessiond's database"):
            file = await upkeep.dump(sessiond.database, metadata, sessiond.data_dir.private)
    return file.name
