"""The `db` commands that span the services. Each service answers for its own tables."""

import asyncio
from typing import NamedTuple

from orchestrator_bus.errors import Code, OrchestratorError
from orchestrator_bus.operation import Operation, Reply
from orchestrator_bus.operations.terminals import (
    DescribeSessionDatabase,
    DumpSessionDatabase,
    VacuumSessionDatabase,
)
from orchestrator_bus.operations.upkeep import (
    DatabaseStatus,
    DescribeAuditDatabase,
    DumpAuditDatabase,
    GetDatabaseStatus,
    ListMigrations,
    Migrations,
    ServiceDatabase,
    Vacuum,
    VacuumAuditDatabase,
    Vacuumed,
    Versions,
)
from orchestrator_bus.sizes import format_size
from orchestrator_core.runtime.call import Call
from orchestrator_core.runtime.service import handles
from orchestrator_core.storage import files, upkeep
from orchestrator_scheduler.scheduler import Scheduler
from orchestrator_scheduler.tables import metadata
from orchestrator_scheduler.upkeep import retention


class Service(NamedTuple):
    describe: Operation[ServiceDatabase]
    vacuum: Operation[None]
    dump: Operation[str]


# The other services that have tables: those that follow our outbox, and those that we follow.
FOLLOWERS = [Service(DescribeAuditDatabase(), VacuumAuditDatabase(), DumpAuditDatabase())]
FOLLOWED = [Service(DescribeSessionDatabase(), VacuumSessionDatabase(), DumpSessionDatabase())]
OTHERS = [*FOLLOWERS, *FOLLOWED]

LONG_SECS = 6 * 3600
_NO_ANSWER = (Code.SERVICE_UNAVAILABLE, Code.OUTCOME_UNKNOWN)


async def ask(scheduler: Scheduler, request: Operation[Reply], timeout: float = 10) -> Reply:
    """The caller must not take another service's absence for ours, and wait for our return."""
    try:
        return await scheduler.link.call(request, timeout=timeout)
    except TimeoutError:
        problem = f"the {request.declaration.service} did not answer in time"
    except OrchestratorError as error:
        if error.code not in _NO_ANSWER:
            raise OrchestratorError(error.code, error.message, error.remedy) from None
        problem = error.message
    remedy = "Try again once `orchestrator service list` shows it."
    raise OrchestratorError(Code.SIDE_EFFECT_UNAVAILABLE, problem, remedy)


async def describe_all(scheduler: Scheduler) -> list[ServiceDatabase]:
    own = await upkeep.describe(scheduler.database, metadata)
    return [own, *[await ask(scheduler, service.describe) for service in OTHERS]]


@handles(GetDatabaseStatus)
async def status(scheduler: Scheduler, call: Call, request: GetDatabaseStatus) -> DatabaseStatus:
    settings, services = scheduler.settings, await describe_all(scheduler)
    pending = [m for service in services for m in service["migrations"] if not m["applied"]]
    with files.explained("measure the logs and the archive"):
        logs_size = await asyncio.to_thread(files.tree_size, settings.data_dir.logs)
        archive_size = await asyncio.to_thread(files.tree_size, settings.event_archive_dir)
    return DatabaseStatus(
        **_versions(services[0]),
        pending_versions=[each["version"] for each in pending],
        pending_names=[each["name"] for each in pending],
        is_current=not pending,
        db_size_bytes=_total_size(services),
        logs_size_bytes=logs_size,
        archive_size_bytes=archive_size,
        services=services,
    )


@handles(ListMigrations)
async def migrations(scheduler: Scheduler, call: Call, request: ListMigrations) -> Migrations:
    services = await describe_all(scheduler)
    found = [each for service in services for each in service["migrations"]]
    return Migrations(**_versions(services[0]), migrations=found)


@handles(Vacuum)
async def vacuum(scheduler: Scheduler, call: Call, request: Vacuum) -> Vacuumed:
    await scheduler.outbox.reserve(call, once=None)
    async with retention.exclusive:
        before = _total_size(await describe_all(scheduler))
        for service in OTHERS:
            await ask(scheduler, service.vacuum, LONG_SECS)
        await upkeep.vacuum(scheduler.database, metadata, scheduler.writer)
        after = _total_size(await describe_all(scheduler))
    message = f"Vacuumed the databases: {format_size(before)} before, {format_size(after)} after"
    if not scheduler.database.is_sqlite:
        message += ". PostgreSQL keeps most of the freed space for new rows"
    reply = Vacuumed(
        size_before=before, size_after=after, message=message, request_id=call.request_id
    )
    return await scheduler.commit(call, lambda _: reply)


def _versions(own: ServiceDatabase) -> Versions:
    return Versions(
        db_path=own["db_path"],
        current_version=own["current_version"],
        target_version=own["target_version"],
    )


def _total_size(services: list[ServiceDatabase]) -> int:
    return sum(each["db_size_bytes"] for each in services)
