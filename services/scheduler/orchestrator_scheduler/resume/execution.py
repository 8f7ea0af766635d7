"""Executing a plan: at most once, and only while everything is as its preview found it."""

import asyncio
import time
import uuid

from sqlalchemy import Connection, select

from orchestrator_bus.envelope import unpack
from orchestrator_bus.errors import Code, OrchestratorError
from orchestrator_bus.operations.resume import WITH_CHILD, ExecuteResume, Execution, ResumePlan
from orchestrator_core.runtime.call import Call
from orchestrator_core.runtime.service import handles
from orchestrator_core.storage.database import Record
from orchestrator_core.storage.writer import Batch
from orchestrator_scheduler.branches import lines
from orchestrator_scheduler.engine import attention, budgets, inputs
from orchestrator_scheduler.engine.effects import Event
from orchestrator_scheduler.engine.state import Task
from orchestrator_scheduler.resume.boundaries import Place
from orchestrator_scheduler.resume.past import SPAWN_REASON, read_family
from orchestrator_scheduler.resume.preview import child_plan, input_for
from orchestrator_scheduler.resume.review import Review, consequence_of, review, with_boundary
from orchestrator_scheduler.resume.state_version import applied_workflow, last_event
from orchestrator_scheduler.resume.tables import attempts, plans
from orchestrator_scheduler.scheduler import Scheduler
from orchestrator_scheduler.subjects import locates
from orchestrator_scheduler.tasks import create, records
from orchestrator_scheduler.tasks.lookup import find_task
from orchestrator_scheduler.tasks.planning import Draft

# Agents, tickets and the family's runs are outside the state version, and can change these.
_PROMISED = ("steps_to_run", "steps_that_may_run", "elevation_reasons")
_DENIALS = (Code.POLICY_DENIED, Code.MAINTENANCE_MODE)


@locates("resume_plan")
def locate(connection: Connection, call: Call, plan_id: str) -> None:
    call.subject.project = _find_plan(connection, plan_id).project


@handles(ExecuteResume)
async def execute(scheduler: Scheduler, call: Call, request: ExecuteResume) -> Execution:
    row = await scheduler.look(lambda batch: _find_plan(batch.connection, request.resume_plan))
    plan: ResumePlan = unpack(row.plan)
    try:
        seen, place = await _check(scheduler, call, request, plan)
        done = await scheduler.commit(
            call, lambda batch: _resume(scheduler, batch, call, plan, seen, place)
        )
    except OrchestratorError as error:
        if error.code not in (Code.SIDE_EFFECT_UNAVAILABLE, Code.OUTCOME_UNKNOWN):
            result = "denied" if error.code in _DENIALS else "failed"
            await scheduler.writer.submit(lambda batch: _count(batch, plan, result))
        raise
    done["accepted"] = True  # What was stored, for a repeat to be given, says otherwise.
    return done


async def _check(
    scheduler: Scheduler, call: Call, request: ExecuteResume, plan: ResumePlan
) -> tuple[Review, Place]:
    await scheduler.look(lambda batch: _require_executable(scheduler, batch, call, plan))
    if not call.header.get("reason", "").strip() or not call.header.get("key"):
        message = "a resume needs a reason and an idempotency key"
        raise OrchestratorError(Code.INVALID_ARGUMENT, message, "Give both.")
    if request.expected_version != plan["expected_state_version"]:
        raise OrchestratorError(
            Code.STALE_STATE,
            "stale resume plan: the state version that was given is not the plan's",
            "Pass the `expected_state_version` that `resume plan` printed with this plan's id.",
        )
    seen = await review(scheduler, plan["task_id"], with_boundary(plan["boundary"]["id"]))
    seen.require_verified()
    if seen.version.text != plan["expected_state_version"]:
        raise _stale(plan)
    place = await asyncio.to_thread(seen.find, plan["boundary"]["id"])
    now = await consequence_of(scheduler, seen.situation, place, plan["mode"], plan["id"])
    if any(now.get(key) != plan["consequence"].get(key) for key in _PROMISED):
        raise _stale(plan, "it would no longer run the steps that its preview showed")
    if plan["mode"] in WITH_CHILD and not place.item:  # The child takes them all.
        task = seen.situation.task
        task.items = await scheduler.database.read(lambda at: [*records.read_items(at, task.id)])
    return seen, place


def _resume(
    scheduler: Scheduler, batch: Batch, call: Call, plan: ResumePlan, seen: Review, place: Place
) -> Execution:
    """The review took its time, so all that could have changed since is checked once more."""
    source, board, mode = seen.situation.task, scheduler.board, plan["mode"]
    _require_executable(scheduler, batch, call, plan)
    row = find_task(batch.connection, call, source.id)
    if not _is_unchanged(scheduler, batch, seen):
        raise _stale(plan)
    _require_elevation(scheduler, call, plan)
    lines.require_free(batch.connection, board.tasks, source)
    given, child_id = input_for(source, place, mode), None
    if isinstance(given, inputs.Inherit):
        made = child_plan(source, place, plan["id"])
        draft = Draft(f"{row.name} (resume)", row.project, row.workspace, row.workflow, made)
        task = create.add(scheduler, batch, draft, (row.id, SPAWN_REASON + plan["boundary"]["id"]))
        child_id = task.id
        if row.status == "paused":
            board.advance(board.open(batch.connection, row), inputs.HandOver(), call.cause)
    else:
        task = board.open(batch.connection, row)
        if isinstance(given, inputs.Start):
            budgets.require_room(task)
    execution_id = f"exec-{uuid.uuid4()}"
    payload = {
        "plan_id": plan["id"],
        "execution_id": execution_id,
        "mode": mode,
        "boundary_id": plan["boundary"]["id"],
        "child_task_id": child_id,
        "attention_item_id": plan["attention_item_id"],
        "operator_reason": call.reason,
    }
    event = Event("resume_executed", plan["boundary"]["task_item_id"], payload)
    board.note_event(batch, row.project, row.id, event, call.cause)
    scheduler.inbox.hear(row.project, row.id, attention.after_resume(event.item_id))
    board.advance(task, given, call.cause)
    executed = plans.update().filter_by(id=plan["id"])
    batch.connection.execute(executed.values(status="succeeded", child_task_id=child_id))
    _count(batch, plan, "succeeded")
    call.subject.result = ("task", task.id)
    return Execution(
        execution_id=execution_id,
        plan_id=plan["id"],
        accepted=False,
        status="succeeded",
        task_id=row.id,
        child_task_id=child_id,
        request_id=call.request_id,
    )


def _require_executable(scheduler: Scheduler, batch: Batch, call: Call, plan: ResumePlan) -> None:
    row = _find_plan(batch.connection, plan["id"])
    scheduler.catalog.require_flag(row.project, "mutating_resume_enabled", "resume denied")
    if row.status != "planned":
        raise OrchestratorError(
            Code.STALE_STATE,
            "resume plan is not executable: it has been executed already",
            f"See what came of it with: orchestrator task info {row.child_task_id or row.task_id}",
        )
    if time.time() >= row.expires_at:
        raise OrchestratorError(Code.STALE_STATE, "resume plan has expired", _plan_again(plan))


def _is_unchanged(scheduler: Scheduler, batch: Batch, seen: Review) -> bool:
    """What this very batch did to a task is in memory, and not yet in its rows."""

    def standing(task: Task) -> tuple[object, ...]:
        return task.status, task.position.clock, task.failed_items, task.position.loss

    source, live = seen.situation.task, scheduler.board.tasks
    relatives = (live.get(each.id) for each in seen.family.members)
    return (
        standing(live.get(source.id, source)) == standing(source)
        and all(each.at_rest for each in relatives if each)
        and last_event(batch.connection, source.id) == seen.stored.last_event
        and read_family(batch.connection, source.id) == seen.family
        and applied_workflow(scheduler, seen.stored.row) is seen.version.applied
    )


def _require_elevation(scheduler: Scheduler, call: Call, plan: ResumePlan) -> None:
    if not (reasons := plan["consequence"]["elevation_reasons"]):
        return
    assert isinstance(call.request, ExecuteResume)
    refused = f"non-idempotent replay denied ({'; '.join(reasons[:3])})"
    advice = (
        "If a repeat is harmless, declare it in the step, as in `behavior: {side_effect_class:"
        " workspace_only}`, apply the workflow and plan again.\n"
        "Otherwise check that its effect may happen twice, and add --elevated-confirmation."
    )
    try:
        scheduler.catalog.require_flag(call.subject.project, "elevated_resume_enabled", refused)
    except OrchestratorError as error:
        error.remedy = f"{advice}\n{error.remedy}"
        raise
    if not call.request.elevated_confirmation:
        raise OrchestratorError(Code.POLICY_DENIED, f"{refused}: it was not confirmed", advice)


def _find_plan(connection: Connection, plan_id: str) -> Record:
    query = select(plans).filter_by(id=plan_id)
    if "\0" not in plan_id and (row := connection.execute(query).first()):
        return row
    remedy = "Make one with `orchestrator resume plan`, and give its id in full."
    raise OrchestratorError(Code.NOT_FOUND, f"resume plan not found: {plan_id:.60}", remedy)


def _count(batch: Batch, plan: ResumePlan, result: str) -> None:
    query = select(plans.c.project, plans.c.task_id).filter_by(id=plan["id"])
    if row := batch.connection.execute(query).first():  # Unless it has just gone with its task.
        about = {"mode": plan["mode"], "result": result, "created_at": time.time()}
        batch.connection.execute(attempts.insert(), row._asdict() | about)


def _stale(
    plan: ResumePlan, why: str = "the task, its workflow or its workspace has changed"
) -> OrchestratorError:
    return OrchestratorError(Code.STALE_STATE, f"stale resume plan: {why}", _plan_again(plan))


def _plan_again(plan: ResumePlan) -> str:
    return f"Look again, and make a new plan: orchestrator resume boundaries {plan['task_id']}"
