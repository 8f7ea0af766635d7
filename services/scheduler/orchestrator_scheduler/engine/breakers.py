"""What keeps a loop from spinning: blocked items, back-off, and the pause after rapid cycles."""

from orchestrator_scheduler.engine import items, lifecycle
from orchestrator_scheduler.engine.concerns import Concern
from orchestrator_scheduler.engine.effects import Turn
from orchestrator_scheduler.engine.standing import Standing
from orchestrator_scheduler.engine.state import Item, Lane, Task

_RAPID_CYCLES = 3


def count_failures(turn: Turn, item: Item) -> None:
    """Block an item for which one step has failed in too many cycles in a row."""
    task, sheet = turn.task, item.sheet
    if not item.failing and not sheet.streaks:
        return
    standing = Standing(task, item).marks
    failed = {
        step_id: mark
        for step_id, mark in (task.position.sheet.marks | sheet.marks).items()
        if mark.cycle == task.position.cycle and mark in standing
    }
    sheet.streaks = {step_id: sheet.streaks.get(step_id, 0) + 1 for step_id in failed}
    for step_id, count in sheet.streaks.items():
        if count >= task.plan.workflow.safety.max_item_step_failures and item.is_live:
            mark = failed[step_id]
            items.set_status(turn, item, "blocked", f"{mark.error} ({count} cycles in a row)")
            about = {"step_id": step_id, "failure_count": count, "last_exit_code": mark.exit_code}
            turn.emit("item_blocked_consecutive_failures", item, **about)


def count_cycle(task: Task) -> None:
    failing = (item for item in task.items if item.failing and item.is_live and not item.sits_out)
    is_marked = any(Standing(task, item).marks for item in failing)
    task.position.marked_cycles = task.position.marked_cycles + 1 if is_marked else 0


def hold_cycle(turn: Turn, lane: Lane) -> bool:
    """Say whether the next cycle must wait, or the task has been paused."""
    position, workflow = turn.task.position, turn.task.plan.workflow
    least = workflow.safety.min_cycle_interval_secs
    if position.marked_cycles and not lane.not_before:
        secs = min(30, least) if position.marked_cycles == 1 else min(120, 2 * least)
        if secs:
            turn.delay(lane, turn.now + secs, f"a back-off of {secs} s before the next cycle")
            return True
    if workflow.loop.mode != "infinite" or position.cycle_began_at is None:
        return False
    is_quick = turn.now - position.cycle_began_at < least
    position.quick_cycles = position.quick_cycles + 1 if is_quick else 0
    if position.quick_cycles < _RAPID_CYCLES:
        return False
    position.quick_cycles, position.cycle_began_at = 0, None
    turn.emit("degenerate_cycle_detected", cycle=position.cycle, min_cycle_interval_secs=least)
    reason = (
        f"{_RAPID_CYCLES} cycles in a row each took less than min_cycle_interval_secs ({least})"
    )
    turn.concern(Concern("degenerate_loop", reason))
    lifecycle.pause(turn, "degenerate_cycle", reason)
    return True
