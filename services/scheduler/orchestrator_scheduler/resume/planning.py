"""Listing boundaries, and making a plan. Neither changes the task or its workspace."""

import asyncio
import time
import uuid
from itertools import count

from sqlalchemy import Connection

from orchestrator_bus.envelope import pack
from orchestrator_bus.errors import Code, OrchestratorError
from orchestrator_bus.operations.resume import BoundaryPage, ListBoundaries, PlanResume, ResumePlan
from orchestrator_core.runtime.call import Call
from orchestrator_core.runtime.service import handles
from orchestrator_core.storage.writer import Batch
from orchestrator_core.times import format_time
from orchestrator_scheduler.attention import records as attention
from orchestrator_scheduler.resume import boundaries
from orchestrator_scheduler.resume.review import consequence_of, review, with_boundary
from orchestrator_scheduler.resume.tables import plans
from orchestrator_scheduler.scheduler import Scheduler
from orchestrator_scheduler.tasks.lookup import find_task

_LIFETIME_SECS = 15 * 60


@handles(ListBoundaries)
async def list_boundaries(
    scheduler: Scheduler, call: Call, request: ListBoundaries
) -> BoundaryPage:
    row = await scheduler.database.read(lambda at: find_task(at, call, request.task))
    start, counted = max(request.cursor, 0), count()

    def is_on_page(*_: object) -> bool:
        return not request.steps_only and start <= next(counted) < start + request.limit

    seen = await review(scheduler, row.id, is_on_page)

    def page() -> BoundaryPage:
        task = seen.situation.task
        failed = 0 if request.steps_only else task.failed_items
        found = boundaries.places(seen.situation)[max(start - failed, 0) :][: request.limit]
        cursor = start + len(found)
        return BoundaryPage(
            boundaries=[*map(seen.describe, found)],
            cursor=cursor,
            done=cursor >= failed + len(task.plan.steps),
        )

    return await asyncio.to_thread(page)


@handles(PlanResume)
async def make_plan(scheduler: Scheduler, call: Call, request: PlanResume) -> ResumePlan:
    def find(connection: Connection) -> tuple[str, str | None]:
        task_id, named = find_task(connection, call, request.task).id, request.attention_item
        return task_id, None if named is None else _attention_item(connection, task_id, named)

    task_id, attention_id = await scheduler.database.read(find)
    seen = await review(scheduler, task_id, with_boundary(request.boundary))
    task, plan_id = seen.situation.task, f"plan-{uuid.uuid4()}"
    seen.require_verified()
    place = await asyncio.to_thread(seen.find, request.boundary)
    consequence = await consequence_of(scheduler, seen.situation, place, request.mode, plan_id)
    expires_at = time.time() + _LIFETIME_SECS
    plan = ResumePlan(
        id=plan_id,
        task_id=task.id,
        boundary=await asyncio.to_thread(seen.describe, place),
        mode=request.mode,
        attention_item_id=attention_id,
        expected_state_version=seen.version.text,
        consequence=consequence,
        elevated_confirmation_required=bool(consequence["elevation_reasons"]),
        expires_at=format_time(expires_at),
        status="planned",
        request_id=call.request_id,
    )

    def change(batch: Batch) -> ResumePlan:
        find_task(batch.connection, call, task.id)  # It may have been deleted meanwhile.
        row = {"id": plan_id, "project": task.project, "task_id": task.id, "status": "planned"}
        batch.connection.execute(
            plans.insert(), row | {"expires_at": expires_at, "plan": pack(plan)}
        )
        call.subject.result = ("resume_plan", plan_id)
        return plan

    return await scheduler.commit(call, change)


def _attention_item(connection: Connection, task_id: str, prefix: str) -> str:
    item = attention.find(connection, prefix)
    if item.task_id != task_id:
        raise OrchestratorError(
            Code.INVALID_ARGUMENT,
            f"task {task_id} has no Attention item {item.id}",
            f"Leave it out, or find its id with: orchestrator attention list --task {task_id}",
        )
    return item.id
