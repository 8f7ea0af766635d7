"""`event stats`, and the clean-ups that a user asks for."""

from sqlalchemy import func, select

from orchestrator_bus.operations.upkeep import (
    CleanUpEvents,
    CleanUpLogs,
    EventCleanup,
    EventsRemoved,
    EventStats,
    GetEventStats,
    LogsRemoved,
    PreviewEventCleanup,
    StatusCount,
)
from orchestrator_bus.sizes import format_size
from orchestrator_core.runtime.call import Call
from orchestrator_core.runtime.service import handles
from orchestrator_core.times import format_time
from orchestrator_scheduler.scheduler import Scheduler
from orchestrator_scheduler.tables import events, tasks
from orchestrator_scheduler.upkeep import retention
from orchestrator_scheduler.upkeep.purges import purges

_KEPT_EVENTS = (
    select(func.count().label("events"))
    .select_from(tasks)
    .outerjoin(purges, (purges.c.task_id == tasks.c.id) & (purges.c.part == "events"))
    .join(events, events.c.task_id == tasks.c.id)
    .where(events.c.id > func.coalesce(purges.c.last_id, 0))
)


@handles(GetEventStats)
async def stats(scheduler: Scheduler, call: Call, request: GetEventStats) -> EventStats:
    times = (
        func.min(events.c.created_at).label("first"),
        func.max(events.c.created_at).label("last"),
    )
    query = _KEPT_EVENTS.add_columns(tasks.c.status, *times).group_by(tasks.c.status)
    rows = await scheduler.database.read(lambda c: c.execute(query.order_by(tasks.c.status)).all())
    return EventStats(
        total_rows=sum(row.events for row in rows),
        earliest=format_time(min((row.first for row in rows), default=None)),
        latest=format_time(max((row.last for row in rows), default=None)),
        by_task_status=[StatusCount(status=row.status, count=row.events) for row in rows],
    )


@handles(PreviewEventCleanup)
async def preview(scheduler: Scheduler, call: Call, request: PreviewEventCleanup) -> EventCleanup:
    query = _KEPT_EVENTS.where(retention.ended_before(request.older_than_days))
    count = await scheduler.database.read(lambda connection: connection.execute(query).scalar_one())
    message = f"{count} event(s) would be deleted (dry run)"
    return EventCleanup(affected_count=count, dry_run=True, archived=False, message=message)


@handles(CleanUpEvents)
async def clean_events(scheduler: Scheduler, call: Call, request: CleanUpEvents) -> EventsRemoved:
    settings = scheduler.settings
    archived = request.archive or settings.event_archive_enabled
    await scheduler.outbox.reserve(call, once=None)
    gone = await retention.expire(scheduler, "events", request.older_than_days, archived=archived)
    message = f"Deleted {gone['events']} event(s) of {gone['tasks']} task(s)"
    if archived and gone:
        message += f", archived in {settings.event_archive_dir}"
    reply = EventsRemoved(
        affected_count=gone["events"],
        dry_run=False,
        archived=archived,
        message=message,
        request_id=call.request_id,
    )
    return await scheduler.commit(call, lambda _: reply)


@handles(CleanUpLogs)
async def clean_logs(scheduler: Scheduler, call: Call, request: CleanUpLogs) -> LogsRemoved:
    await scheduler.outbox.reserve(call, once=None)
    gone = await retention.expire(scheduler, "logs", request.older_than_days)
    amount = f"{gone['files']} file(s), {format_size(gone['bytes'])}"
    reply = LogsRemoved(
        files_deleted=gone["files"],
        bytes_freed=gone["bytes"],
        message=f"Deleted the logs of {gone['tasks']} task(s): {amount}",
        request_id=call.request_id,
    )
    return await scheduler.commit(call, lambda _: reply)
