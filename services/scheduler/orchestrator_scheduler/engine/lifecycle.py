"""A task's status, and every way in which it changes."""

from itertools import takewhile

from orchestrator_bus.errors import Code, OrchestratorError
from orchestrator_bus.operations.tasks import TaskStatus
from orchestrator_scheduler.engine import items, lanes, runs
from orchestrator_scheduler.engine.effects import Turn
from orchestrator_scheduler.engine.plan import is_init
from orchestrator_scheduler.engine.state import ANCHOR, Lane, Position, Task

TRANSITIONS: dict[TaskStatus, tuple[TaskStatus, ...]] = {
    "created": ("pending", "cancelled"),
    "pending": ("running", "paused", "failed", "cancelled"),
    "running": ("completed", "failed", "paused", "cancelled"),
    "paused": ("pending", "cancelled"),
    "failed": ("pending",),
    "completed": (),
    "cancelled": (),
}
STARTABLE = tuple(status for status, following in TRANSITIONS.items() if "pending" in following)


def queue(turn: Turn, *, reset_blocked: bool = False) -> None:
    task, earlier = turn.task, turn.task.status
    if earlier == "pending":
        return
    _change(task, "pending", "started")
    for run in [run for run in task.runs.values() if run.state == "silent"]:
        runs.abandon(turn, run)
    task.position.loss = task.position.paused_by = None
    if earlier == "failed":
        lane = Lane(next_step=_inits_done(task))
        task.position = Position(task.position.has_started, clock=task.position.clock, lane=lane)
        for item in task.items:
            if item.failing and (reset_blocked or item.status != "blocked"):
                items.reopen(turn, item)
    if earlier != "created":
        turn.emit("task_resumed")


def admit(turn: Turn) -> None:
    task = turn.task
    if not task.items:
        task.finding_items = turn.effects.find_items = True
        return
    _change(task, "running", "admitted")
    if task.finished_items == len(task.items):
        judge(turn)
        return
    if not task.position.has_started:
        task.position.has_started = True
        turn.emit("task_started")
    lanes.line_up(task)


def pause(turn: Turn) -> None:
    task = turn.task
    if task.status != "paused":
        _change(task, "paused", "paused", "paused on request")
        turn.emit("task_paused", reason="user")
    task.position.paused_by = "user"
    _stop_runs(turn)


def cancel(turn: Turn) -> None:
    if turn.task.status != "cancelled":
        _change(turn.task, "cancelled", "cancelled", "cancelled on request")
        turn.emit("task_cancelled")
        _stop_runs(turn)


def fail(turn: Turn, error: str, reason: str = "error") -> None:
    task = turn.task
    task.position.paused_by = None  # Or giving up on a silent run would let the task go on.
    cut_short = [item for item in task.items if item.status == "running"]
    for run in list(task.runs.values()):
        runs.abandon(turn, run)
    if "failed" in TRANSITIONS[task.status]:
        _change(task, "failed", "failed", error)
        for item in cut_short:
            items.finish(turn, item, "unresolved", error)
        turn.emit("task_failed", reason=reason, unresolved_items=task.failed_items, error=error)


def judge(turn: Turn) -> None:
    """The verdict: a failure that nobody tolerated or repaired never ends as `completed`."""
    task, failed = turn.task, turn.task.failed_items
    if task.init_error:
        fail(turn, task.init_error, "init_failed")
        return
    decision = {"cycle": task.position.cycle, "continue": False, "reason": "once_mode"}
    turn.emit("loop_guard_decision", **decision, unresolved_items=failed)
    if not failed:
        _change(task, "completed", "completed")
        turn.forget_values(None)
        turn.emit("task_completed")
        return
    first = next(item for item in task.items if item.failing)
    error = str(first.last_error)
    if first.path != ANCHOR:
        error = f"{failed} of {len(task.items)} item(s) failed; first {first.path}: {error}"
    _change(task, "failed", "failed", error)
    turn.emit("task_failed", reason="unresolved_items", unresolved_items=failed, error=error)


def weigh_losses(turn: Turn) -> None:
    """Pause for a lost or silent run once the others are done, and go on if it turns up."""
    task, position = turn.task, turn.task.position
    in_doubt = position.loss or task.silent_runs
    if in_doubt and task.status == "running" and len(task.runs) == task.silent_runs:
        _change(task, "paused", "paused")
        position.paused_by = "recovery"
        turn.emit("task_paused", reason="recovery")
        _idle_items(turn)
    if task.status == "paused" and position.paused_by == "recovery":
        if in_doubt:
            task.reason = position.loss or _silence(task)
        else:
            queue(turn)


def _inits_done(task: Task) -> int:
    """How many `init_once` steps have succeeded, and so never run again."""
    lane = task.position.lane
    passed = takewhile(lambda step: is_init(step) and step.id not in lane.marks, task.plan.steps)
    return min(len(list(passed)), lane.next_step)


def _silence(task: Task) -> str:
    run = next(run for run in task.runs.values() if run.state == "silent")
    return f"worker {run.worker} fell silent, and step '{run.step.id}' may still be running there"


def _stop_runs(turn: Turn) -> None:
    for run in list(turn.task.runs.values()):
        runs.stop(turn, run)
    _idle_items(turn)


def _idle_items(turn: Turn) -> None:
    task = turn.task
    busy = {run.item or task.items[0] for run in task.runs.values()}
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
