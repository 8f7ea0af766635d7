"""Noting the few events that metrics count, in the transaction that stores them."""

from collections.abc import Iterable
from typing import Any

from sqlalchemy import bindparam, func, select

from orchestrator_bus.envelope import unpack
from orchestrator_core.storage.writer import Batch
from orchestrator_scheduler.engine.state import Task
from orchestrator_scheduler.metrics.tables import executions, marks
from orchestrator_scheduler.tables import runs

# A task that has one of these did not complete by itself. Only a person's are marked.
INTERVENTIONS = {
    *("task_paused", "task_resumed", "orphaned_items_recovered", "resume_executed"),
    *("attention_claimed", "attention_snoozed", "attention_resolved", "attention_action_executed"),
    *("approval_decided", "session_input_accepted", "session_close_requested"),
}
# Each with its labels.
ATTACHMENTS = {
    "session_reader_attached": ("reader", "succeeded"),
    "session_writer_acquired": ("writer", "succeeded"),
    "session_writer_refused": ("writer", "refused"),
}
_ENDINGS = {"task_completed": "completed", "task_failed": "failed"}
_WATCHED = {*INTERVENTIONS, *ATTACHMENTS, *_ENDINGS}

_INSERT_MARK = marks.insert()
_RUNS = select(func.count()).where(runs.c.task_id == bindparam("counted")).scalar_subquery()
_INSERT_EXECUTION = executions.insert().inline().values(command_runs=_RUNS)


def note(batch: Batch, events: list[dict[str, Any]], changed: Iterable[Task]) -> None:
    """`events` are rows, and the runs of the `changed` tasks are written already."""
    if watched := [event for event in events if event["type"] in _WATCHED]:
        batch.write(_INSERT_MARK, [_mark(each) for each in watched if _is_marked(each)])
        # Deleting a task fails it first, to stop its steps.
        tasks = {task.id: task for task in changed if task.reason != "deleted"}
        ended = [each for each in watched if each["type"] in _ENDINGS and each["task_id"] in tasks]
        batch.write(_INSERT_EXECUTION, [_execution(e, tasks[e["task_id"]]) for e in ended])


def _is_marked(event: dict[str, Any]) -> bool:
    if event["type"] not in INTERVENTIONS:
        return event["type"] in ATTACHMENTS
    actor = unpack(event["payload"]).get("actor")
    return bool(actor) and not actor.startswith("run:")


def _mark(event: dict[str, Any]) -> dict[str, Any]:
    return {"event_id": event["id"], **{k: event[k] for k in ("task_id", "type", "created_at")}}


def _execution(event: dict[str, Any], task: Task) -> dict[str, Any]:
    return {
        "task_id": task.id,
        "counted": task.id,
        "status": _ENDINGS[event["type"]],
        "cycle": task.position.cycle,
        "total_items": len(task.items),
        "finished_items": task.finished_items,
        "failed_items": task.failed_items,
        "created_at": event["created_at"],
    }
