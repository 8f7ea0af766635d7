"""auditd's part of the `db` commands. The scheduler asks for it, and keeps the audit record."""

import asyncio

from orchestrator_auditd.auditd import Auditd
from orchestrator_auditd.tables import metadata
from orchestrator_bus.operations.upkeep import (
    DescribeAuditDatabase,
    DumpAuditDatabase,
    ServiceDatabase,
    VacuumAuditDatabase,
)
from orchestrator_core.runtime.call import Call
from orchestrator_core.runtime.service import handles
from orchestrator_core.storage import files, upkeep

_dumping = asyncio.Lock()  # A scheduler that was restarted may ask before the last dump is done.


@handles(DescribeAuditDatabase)
async def describe(auditd: Auditd, call: Call, request: DescribeAuditDatabase) -> ServiceDatabase:
    return await upkeep.describe(auditd.database, metadata)


@handles(VacuumAuditDatabase)
async def vacuum(auditd: Auditd, call: Call, request: VacuumAuditDatabase) -> None:
    await upkeep.vacuum(auditd.database, metadata)


@handles(DumpAuditDatabase)
async def dump(auditd: Auditd, call: Call, request: DumpAuditDatabase) -> str:
    """The data directory is the one place that both services are sure to see."""
    await auditd.copier.catch_up()
    async with _dumping:
        with files.explained("copy auditd's database"):
            file = await upkeep.dump(auditd.database, metadata, auditd.data_dir.private)
    return file.name
