"""`handoff generate` and `handoff get`."""

import time
from functools import partial

from sqlalchemy import Connection, select

from orchestrator_bus.envelope import pack, unpack
from orchestrator_bus.errors import Code, OrchestratorError
from orchestrator_bus.operations.history import (
    Briefing,
    GenerateHandoff,
    GetHandoff,
    Handoff,
    HandoffMade,
)
from orchestrator_core.runtime.call import Call
from orchestrator_core.runtime.records import canonical_hash
from orchestrator_core.runtime.service import handles
from orchestrator_core.storage.writer import Batch
from orchestrator_core.times import format_time
from orchestrator_scheduler.history import briefing
from orchestrator_scheduler.history.past import PROJECTION_VERSION
from orchestrator_scheduler.history.reader import Reader, read_past, thorough
from orchestrator_scheduler.history.tables import handoffs
from orchestrator_scheduler.resume.state_version import state_version
from orchestrator_scheduler.scheduler import Scheduler
from orchestrator_scheduler.tables import events, tasks
from orchestrator_scheduler.tasks.lookup import find_task

_INSERT = handoffs.insert()


@handles(GenerateHandoff)
async def generate(scheduler: Scheduler, call: Call, request: GenerateHandoff) -> HandoffMade:
    began = time.monotonic()

    def admit(batch: Batch) -> str:
        task = find_task(batch.connection, call, request.task)
        scheduler.catalog.require_flag(task.project, "handoff_enabled", "no handoff was generated")
        return str(task.id)

    task_id = await scheduler.look(admit)
    async with thorough:
        cursor, made = await read_past(scheduler, call, task_id, partial(_brief, request.cursor))
    version = await state_version(scheduler, task_id) if made else ""

    def change(batch: Batch) -> HandoffMade:
        admit(batch)
        if not (snapshot := _stored(batch.connection, task_id, cursor)):
            assert made
            now = time.time()
            snapshot = _snapshot(task_id, cursor, made, version, call.caller.actor, now)
            row = {
                "id": snapshot["id"],
                "task_id": task_id,
                "project": call.subject.project,
                "cursor": cursor,
                "created_at": now,
                "generation_secs": time.monotonic() - began,
                "snapshot": pack(snapshot),
            }
            batch.write(_INSERT, [row])
        call.subject.result = ("handoff", snapshot["id"])
        return HandoffMade(
            id=snapshot["id"],
            task_id=task_id,
            content_hash=snapshot["content_hash"],
            request_id=call.request_id,
        )

    return await scheduler.commit(call, change)


@handles(GetHandoff)
async def get(scheduler: Scheduler, call: Call, request: GetHandoff) -> Handoff:
    # A task that has expired leaves its rows for a moment.
    query = select(handoffs.c.snapshot).join(tasks, tasks.c.id == handoffs.c.task_id)
    query = query.where(handoffs.c.id == request.id.replace("\0", ""))
    if call.caller.project:
        query = query.where(handoffs.c.project == call.caller.project)
    if call.caller.only_task:
        query = query.where(handoffs.c.task_id == call.caller.only_task)
    if stored := await scheduler.database.read(lambda connection: connection.scalar(query)):
        snapshot: Handoff = unpack(stored)
        return snapshot
    remedy = "Give the id that `orchestrator handoff generate <task>` printed."
    raise OrchestratorError(Code.NOT_FOUND, f"handoff not found: {request.id:.60}", remedy)


def _brief(asked: int | None, past: Reader) -> tuple[int, Briefing | None]:
    """The cursor and its briefing; none if that is stored already."""
    cursor = past.latest if asked is None else asked
    if 0 <= cursor < 2**63 and _stored(past.connection, past.task.id, cursor):
        return cursor, None
    if past.is_pruned and cursor < (past.end_of_first(1) or cursor + 1):
        raise OrchestratorError(
            Code.STALE_STATE,
            f"the events of task {past.task.id} were removed, so there is nothing to hand over",
            f"See how it ended with: orchestrator task info {past.task.id}",
        )
    if not 0 <= cursor <= past.latest:
        message = f"the cursor must be an event id from 0 to {past.latest}, the task's latest"
        raise OrchestratorError(Code.INVALID_ARGUMENT, message, "Leave it out to use the latest.")
    history = past.events(0, cursor, events.c.type.not_in(briefing.IGNORED))
    return cursor, briefing.brief(history, past.outline, past.redact)


def _stored(connection: Connection, task_id: str, cursor: int) -> Handoff | None:
    found = connection.scalar(select(handoffs.c.snapshot).filter_by(task_id=task_id, cursor=cursor))
    snapshot: Handoff | None = found and unpack(found)
    return snapshot


def _snapshot(
    task_id: str, cursor: int, made: Briefing, version: str, actor: str, now: float
) -> Handoff:
    content = {"task_id": task_id, "cursor": cursor, "projection_version": PROJECTION_VERSION}
    content_hash = canonical_hash(content | {"briefing": made})
    return Handoff(
        id=f"hnd-{content_hash[:20]}",
        task_id=task_id,
        source_event_cursor=cursor,
        projection_version=PROJECTION_VERSION,
        briefing=made,
        content_hash=content_hash,
        state_version=version,
        generated_by=actor,
        created_at=format_time(now),
    )
