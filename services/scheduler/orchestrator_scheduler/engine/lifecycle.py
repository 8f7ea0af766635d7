"""A task's status, and every way in which it changes."""

from itertools import chain

from orchestrator_bus.errors import Code, OrchestratorError
from orchestrator_bus.operations.tasks import TaskStatus
from orchestrator_bus.operations.workspaces import ANCHOR
from orchestrator_scheduler.engine import attention, items, resuming, runs, traffic
from orchestrator_scheduler.engine.effects import FindItems, Turn
from orchestrator_scheduler.engine.inputs import Answer
from orchestrator_scheduler.engine.standing import Standing
from orchestrator_scheduler.engine.state import (
    RETIRED,
    UNFINISHED,
    Item,
    Job,
    Lane,
    PausedBy,
    Task,
)

TRANSITIONS: dict[TaskStatus, tuple[TaskStatus, ...]] = {
    "created": ("pending", "cancelled"),
    "pending": ("running", "paused", "failed", "cancelled"),
    "running": ("completed", "failed", "paused", "cancelled"),
    # An errand that was under way when the task was paused may still bring a fatal answer.
    "paused": ("pending", "failed", "cancelled"),
    "failed": ("pending",),
    "completed": (),
    "cancelled": (),
}
STARTABLE = tuple(status for status, following in TRANSITIONS.items() if "pending" in following)


def queue(turn: Turn, *, reset_blocked: bool = False, only: Item | None = None) -> None:
    task, earlier = turn.task, turn.task.status
    if earlier == "pending":
        return
    _change(task, "pending", "started")
    for run in [run for run in task.runs.values() if run.state == "silent"]:
        runs.abandon(turn, run)
    task.position.loss = task.position.paused_by = None
    task.position.is_in_doubt = task.is_worktree_open = False
    for item in task.items if reset_blocked else ():
        if item.status == "blocked":
            item.sheet.streaks = {}
            items.set_status(turn, item, "unresolved", item.last_error)
    if earlier == "failed":
        resuming.begin_again(turn, only)
    if earlier != "created":
        turn.emit("task_resumed")
        attention.note_resumed(turn)


def retry(turn: Turn, item: Item) -> None:
    task = turn.task
    check_retry(task, item)
    if task.status == "paused":  # The others keep their place, and it joins them.
        resuming.reset(turn, item)
    queue(turn, only=item)


def check_retry(task: Task, item: Item) -> None:
    if task.status not in ("failed", "paused"):
        remedy = "Wait for it to end." if task.status in UNFINISHED else "Create a new task."
        message = f"task {task.id} is {task.status}, so its items cannot be retried"
        raise OrchestratorError(Code.INVALID_TASK_STATE, message, remedy)
    if not item.failing:
        message = f"item {item.id} is {item.status}, and only a failing item can be retried"
        remedy = f"See them with: orchestrator task items {task.id}"
        raise OrchestratorError(Code.INVALID_TASK_STATE, message, remedy)
    passed = task.plan.segments[: task.position.segment]
    if task.status == "paused" and any(each.scope == "item" for each in passed):
        message = f"task {task.id} is paused past steps that the item would have to run again"
        remedy = f"Let it end first: orchestrator task resume {task.id}"
        raise OrchestratorError(Code.INVALID_TASK_STATE, message, remedy)


def admit(turn: Turn) -> None:
    task = turn.task
    if not task.items:
        turn.ask(Lane(todo=[Job("find_items")]), FindItems())
        return
    _change(task, "running", "admitted")
    if not task.position.has_started:
        task.position.has_started = True
        turn.emit("task_started")
    traffic.line_up(task)


def take_items(turn: Turn, lane: Lane, answer: Answer) -> None:
    if answer.error:
        fail(turn, answer.error)
    else:
        items.make_first_items(turn, answer.reply)


def pause(turn: Turn, by: PausedBy = "user", reason: str = "paused on request") -> None:
    task = turn.task
    if task.status != "paused":
        _change(task, "paused", "paused", reason)
        turn.emit("task_paused", reason=by)
    task.position.paused_by = by
    for run in list(task.runs.values()) if by == "user" else ():
        runs.stop(turn, run)
    _idle_items(turn)


def cancel(turn: Turn) -> None:
    task = turn.task
    if task.status != "cancelled":
        _change(task, "cancelled", "cancelled", "cancelled on request")
        turn.emit("task_cancelled")
        attention.note_end(turn, "task_cancelled")
        task.errands.clear()
        for run in list(task.runs.values()):
            runs.stop(turn, run)
        _idle_items(turn)


def fail(turn: Turn, error: str, reason: str = "error") -> None:
    task = turn.task
    task.position.paused_by = None  # Or giving up on a silent run would let the task go on.
    cut_short = [item for item in task.items if item.status == "running"]
    for run in list(task.runs.values()):
        runs.abandon(turn, run)
    task.errands.clear()
    if "failed" in TRANSITIONS[task.status]:
        _change(task, "failed", "failed", error)
        for item in cut_short:
            items.set_status(turn, item, "unresolved", error)
        if task.finished_items == len(task.items):  # Or resuming would only repeat the verdict.
            items.charge_unseen_marks(turn)
        turn.emit("task_failed", reason=reason, unresolved_items=task.failed_items, error=error)
        attention.note_failure(turn, reason)


def judge(turn: Turn, lane: Lane) -> None:
    """The verdict. By now each failure that nobody tolerated or repaired is on an item."""
    task, failed = turn.task, turn.task.failed_items
    lane.done()
    assert task.finished_items == len(task.items)
    if not failed and all(item.status in RETIRED for item in task.items):
        marks = (mark for item in task.items for mark in item.sheet.marks.values())
        shared = Standing(task, task.first).marks  # A guard fails after the last item has gone.
        if mark := next(chain(marks, shared), None):
            fail(turn, f"no item is left, and {mark.error}", "unresolved_items")
            return
    if not failed:
        _change(task, "completed", "completed")
        for owner in (None, *task.items):
            turn.forget_values(owner)
        turn.emit("task_completed")
        attention.note_end(turn, "task_completed")
        return
    first = next(item for item in task.items if item.failing)
    error = str(first.last_error)
    if first.path != ANCHOR:
        error = f"{failed} of {len(task.items)} item(s) failed; first {first.path}: {error}"
    fail(turn, error, "unresolved_items")


def _idle_items(turn: Turn) -> None:
    task = turn.task
    busy = {run.item or task.first for run in task.runs.values()}
    for item in task.items:
        if item.status == "running" and item not in busy:
            item.status = "pending"
            turn.changed(item)


def _change(task: Task, status: TaskStatus, verb: str, reason: str | None = None) -> None:
    if status not in TRANSITIONS[task.status]:
        final = not TRANSITIONS[task.status]
        raise OrchestratorError(
            Code.INVALID_TASK_STATE,
            f"task {task.id} is {task.status}, so it cannot be {verb}",
            "Create a new task." if final else f"See it with: orchestrator task watch {task.id}",
        )
    task.status, task.reason = status, reason
