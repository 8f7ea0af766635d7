"""What people do to items: claim, snooze, resolve, and act."""

import json
import time
from collections.abc import Callable

from sqlalchemy import Connection, select

from orchestrator_bus.errors import Code, OrchestratorError
from orchestrator_bus.operations.attention import (
    AttentionChanged,
    ClaimAttention,
    Decision,
    ExecuteAction,
    ResolveAttention,
    Seen,
    SnoozeAttention,
)
from orchestrator_core.runtime.call import Call
from orchestrator_core.runtime.service import handles
from orchestrator_core.storage.writer import Batch
from orchestrator_core.times import format_time, parse_time
from orchestrator_scheduler import tables
from orchestrator_scheduler.attention import records
from orchestrator_scheduler.attention.item import AttentionItem, Change
from orchestrator_scheduler.attention.queries import require_inbox
from orchestrator_scheduler.engine import inputs, questions
from orchestrator_scheduler.engine.concerns import DECISIONS
from orchestrator_scheduler.engine.effects import Event
from orchestrator_scheduler.engine.state import Task
from orchestrator_scheduler.scheduler import Scheduler
from orchestrator_scheduler.subjects import locates
from orchestrator_scheduler.tasks.lookup import find_task

_MAX_INPUT_BYTES = 4096


@locates("attention_item")
def locate(connection: Connection, call: Call, prefix: str) -> None:
    if isinstance(call.request, ExecuteAction):
        call.subject.action = f"attention.execute.{call.request.action:.60}".replace("\0", "")
    item = records.find(connection, prefix)
    call.subject.project, call.subject.target_id = item.project, item.id


@handles(ClaimAttention)
async def claim(scheduler: Scheduler, call: Call, request: ClaimAttention) -> AttentionChanged:
    def change(batch: Batch, item: AttentionItem) -> Event:
        scheduler.inbox.feed.change(item, "claimed", time.time())
        item.assignee = call.caller.actor
        return _event("attention_claimed", item)

    return await _triage(scheduler, call, request, "claimed", change)


@handles(SnoozeAttention)
async def snooze(scheduler: Scheduler, call: Call, request: SnoozeAttention) -> AttentionChanged:
    until, now = parse_time(request.until), time.time()
    if until <= now:
        message = f"{format_time(until)} is not in the future"
        raise OrchestratorError(Code.INVALID_ARGUMENT, message, f"It is now {format_time(now)}.")

    def change(batch: Batch, item: AttentionItem) -> Event:
        scheduler.inbox.feed.change(item, "snoozed", time.time())
        item.snoozed_until = until
        scheduler.inbox.note_snooze(until)
        return _event("attention_snoozed", item, until=format_time(until))

    return await _triage(scheduler, call, request, "snoozed", change)


@handles(ResolveAttention)
async def resolve(scheduler: Scheduler, call: Call, request: ResolveAttention) -> AttentionChanged:
    if not (reason := call.reason.strip()):
        raise OrchestratorError(Code.INVALID_ARGUMENT, "no reason was given", "Add --reason.")

    def change(batch: Batch, item: AttentionItem) -> Event:
        _decide(scheduler, batch, call, item, approved=False)
        scheduler.inbox.feed.resolve(item, reason, time.time(), call.caller.actor)
        return _event("attention_resolved", item, reason=reason)

    return await _triage(scheduler, call, request, "resolved", change)


@handles(ExecuteAction)
async def execute(scheduler: Scheduler, call: Call, request: ExecuteAction) -> AttentionChanged:
    def change(batch: Batch, item: AttentionItem) -> Event:
        action = request.action
        _check_action(call, item, request)
        if action in ("retry_failed_item", "resume_task"):
            task = _open_task(scheduler, batch, call, item)
            scheduler.board.advance(task, _rerun(task, item, action), call.cause)
        elif action == "resume_tasks":
            scheduler.inbox.logins.repaired.add((item.project, str(item.agent)))
        else:
            answer, approved = request.input.get("answer", ""), action == "approve_decision"
            _decide(scheduler, batch, call, item, approved=approved, answer=answer)
        scheduler.inbox.feed.resolve(item, f"action:{action}", time.time(), call.caller.actor)
        return _event("attention_action_executed", item, action=action)

    return await _triage(scheduler, call, request, "resolved", change)


async def _triage(
    scheduler: Scheduler,
    call: Call,
    request: Seen,
    intended: Change,
    make: Callable[[Batch, AttentionItem], Event],
) -> AttentionChanged:
    def change(batch: Batch) -> AttentionChanged:
        scheduler.inbox.flush(batch)  # So that the version counts all that has happened.
        item = records.find(batch.connection, request.attention_item)
        require_inbox(scheduler.catalog, item.project)
        item.check(intended, request.expected_version)
        event = make(batch, item)
        scheduler.inbox.feed.write(batch)
        # Retention removes a task's row before it resolves the task's items.
        if task_id := batch.connection.scalar(select(tables.tasks.c.id).filter_by(id=item.task_id)):
            scheduler.board.note_event(batch, item.project, task_id, event, call.cause)
        return AttentionChanged(**records.info(item), request_id=call.request_id)

    return await scheduler.commit(call, change)


def _check_action(call: Call, item: AttentionItem, request: ExecuteAction) -> None:
    offered = {each["id"]: each["input_schema"] for each in records.info(item)["actions"]}
    if request.action not in offered:
        message = f"{item.id} has no action {request.action!r:.60}"
        raise OrchestratorError(Code.INVALID_ARGUMENT, message, f"Use: {', '.join(offered)}")
    if item.assignee not in (None, call.caller.actor):
        message = f"{item.id} is {item.assignee}'s, at version {item.version}"
        remedy = "Leave it to them, or snooze it briefly: it comes back with no assignee."
        raise OrchestratorError(Code.STALE_STATE, message, remedy)
    known = offered[request.action]["properties"]
    for name, value in request.input.items():
        if name not in known or not isinstance(value, str) or "\0" in value:
            message = f"the input {name!r:.60} is not text that {request.action} takes"
            remedy = """Write --input '{"answer": "..."}'.""" if known else "Leave out --input."
            raise OrchestratorError(Code.INVALID_ARGUMENT, message, remedy)
    compact = json.dumps(request.input, ensure_ascii=False, separators=(",", ":"))
    if len(compact.encode()) > _MAX_INPUT_BYTES:
        message = f"the input is larger than {_MAX_INPUT_BYTES} bytes"
        raise OrchestratorError(Code.INVALID_ARGUMENT, message, "Answer with the path of a file.")


def _rerun(task: Task, item: AttentionItem, action: str) -> inputs.Input:
    if action == "resume_task":
        return inputs.Start(reset_blocked=item.kind == "retry_exhausted")
    if task.position.is_in_doubt:
        raise OrchestratorError(
            Code.STALE_STATE,
            f"task {task.id} has lost a worker, and a retry would run the lost step again too",
            f"See to that first: orchestrator attention list --task {task.id} --kind worker_lost",
        )
    return inputs.Retry(next(each.order_no for each in task.items if each.id == item.task_item_id))


def _decide(
    scheduler: Scheduler,
    batch: Batch,
    call: Call,
    item: AttentionItem,
    *,
    approved: bool,
    answer: str = "",
) -> None:
    """However an item is closed, a step that waits on it must hear, or it would wait for ever."""
    if item.kind in DECISIONS:
        decision = Decision(approved=approved, answer=answer, actor=call.caller.actor)
        task = _open_task(scheduler, batch, call, item)
        is_for_a_run = questions.asker(task, item.id) is not None
        scheduler.board.advance(task, inputs.Decide(item.id, decision), call.cause)
        item.decision = decision if is_for_a_run else None


def _open_task(scheduler: Scheduler, batch: Batch, call: Call, item: AttentionItem) -> Task:
    row = find_task(batch.connection, call, str(item.task_id))
    return scheduler.board.open(batch.connection, row)


def _event(kind: str, item: AttentionItem, **details: str) -> Event:
    about = {"attention_id": item.id, "kind": item.kind, "step_id": item.step_id}
    return Event(kind, item.task_item_id, about | details)
