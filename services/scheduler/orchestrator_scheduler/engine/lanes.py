"""Moving lanes through segments, up to the point where each needs a worker."""

from collections import Counter, deque

from orchestrator_bus.operations.workers import Exit
from orchestrator_core.expressions import ExpressionError
from orchestrator_core.manifests.step import Step
from orchestrator_scheduler.engine import items, runs
from orchestrator_scheduler.engine.conditions import Facts
from orchestrator_scheduler.engine.effects import Turn
from orchestrator_scheduler.engine.standing import Standing
from orchestrator_scheduler.engine.state import UNFINISHED, Item, RoleResult, Task, Traffic

_MOVES_PER_TURN = 200  # Skipping 100,000 items must not hold up other tasks.


def line_up(task: Task) -> None:
    """Work out the traffic of the current segment from what is stored."""
    segment = task.segment
    busy = {run.item for run in task.runs.values()}
    unfinished = [item for item in task.items if item.status in UNFINISHED]
    lanes: list[Item | None] = [None] if segment.scope == "task" else [*unfinished]
    is_last = segment is task.plan.segments[-1]
    task.traffic = Traffic(
        waiting=deque(
            item
            for item in lanes
            if item not in busy and (is_last or task.lane(item).next_step < segment.stop)
        ),
        active=len(busy),
        in_step=Counter(run.step.id for run in task.runs.values()),
    )
    if segment.scope == "task":
        task.traffic.worst = max(unfinished, key=lambda item: _harm(task, item), default=None)


def walk(turn: Turn) -> bool:
    """Move whatever can move. Return True once nothing is left but the verdict."""
    task = turn.task
    for _ in range(_MOVES_PER_TURN):
        traffic = task.traffic
        if not task.position.cycle and not task.segment.is_init:
            task.position.cycle = 1
            turn.emit("cycle_started", cycle=1, max_cycles=1)
        if traffic.moving:
            _move(turn, traffic.moving.popleft())
        elif traffic.waiting:
            # A lane begins only when the last has its slot, so the queue for slots stays short.
            if traffic.ready or traffic.active >= task.segment.max_parallel:
                return False
            if task.segment.stagger_secs and turn.now < task.position.next_item_at:
                turn.effects.wake_at = task.position.next_item_at
                return False
            traffic.newest = traffic.waiting.popleft()
            traffic.moving.append(traffic.newest)
            traffic.active += 1
        elif traffic.active:
            return False
        elif task.segment is task.plan.segments[-1] or task.init_error:
            return True
        else:
            task.position.segment += 1
            task.position.next_item_at = 0
            line_up(task)
    turn.effects.wake_at = turn.now
    return False


def _move(turn: Turn, item: Item | None) -> None:
    task, traffic, lane = turn.task, turn.task.traffic, turn.task.lane(item)
    if lane.next_step < task.segment.start:
        lane.next_step = task.segment.start
        turn.changed(item)
    if lane.next_step >= task.segment.stop:
        traffic.active -= 1
        if item and task.segment is task.plan.segments[-1]:
            items.finalize(turn, item)
        return
    step = task.next_step(item)
    try:
        reason = _reason_to_skip(turn, item, step)
    except ExpressionError as error:
        traffic.in_step[step.id] += 1
        run = runs.begin(turn, item, step.command or "")
        runs.refuse(turn, run, Exit.PREHOOK_ERROR, f"[prehook_error] {error}")
        return
    if reason:
        turn.emit_step("step_skipped", item, step, reason=reason)
        if step.role and reason == "prehook_false" and step.role not in lane.roles:
            lane.roles[step.role] = RoleResult(at=task.tick())
        lane.next_step += 1
        turn.changed(item)
        traffic.moving.appendleft(item)
    elif step.max_parallel and traffic.in_step[step.id] >= step.max_parallel:
        traffic.parked.setdefault(step.id, deque()).append(item)
    else:
        traffic.in_step[step.id] += 1
        traffic.ready.append(item)


def _reason_to_skip(turn: Turn, item: Item | None, step: Step) -> str | None:
    task = turn.task
    if item and task.position.lane.halted:
        return "upstream_task_segment_terminated"
    if task.lane(item).halted or task.init_error:
        return "item_terminated"
    if not step.command and step.effective_builtin == "self_restart":
        return "no_restart_command"
    subject = item or task.traffic.worst or task.items[0]
    if Standing(task, subject).marks and _ships_work(task, step):
        return "failure_stands"
    if not step.prehook:
        return None
    when = step.prehook.when
    try:
        wanted = Facts(task, item, step.id).hold(when)
    except ExpressionError as error:
        about = item or task.items[0]
        turn.emit("cel_error", about, context="prehook", expression=when, error=str(error))
        raise
    decision = "run" if wanted else "skip"
    reason = step.prehook.reason or when
    turn.emit_step(
        "step_prehook_evaluated", item, step, when=when, decision=decision, reason=reason
    )
    return None if wanted else "prehook_false"


def _ships_work(task: Task, step: Step) -> bool:
    """Whether a step might publish a result, which must not happen while tests are red."""
    if "git_ops" in (step.id, step.capability):
        return True
    unguarded = step.command is not None and step.role is None and step.prehook is None
    return unguarded and not task.plan.workflow.is_replay_safe(step)


def _harm(task: Task, item: Item) -> int:
    """0 without marks, 1 if a fix could still remove them all, and otherwise 2."""
    return max((1 if mark.repairable else 2 for mark in Standing(task, item).marks), default=0)
