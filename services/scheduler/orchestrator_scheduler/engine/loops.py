"""Cycles: beginning one, and deciding after it whether there is another."""

from contextlib import suppress

from orchestrator_core.expressions import ExpressionError
from orchestrator_scheduler.engine import breakers, invariants, items, traffic
from orchestrator_scheduler.engine.conditions import Facts
from orchestrator_scheduler.engine.effects import Turn
from orchestrator_scheduler.engine.state import Job, Lane, Task


def begin_cycle(turn: Turn, lane: Lane) -> None:
    task, position, workflow = turn.task, turn.task.position, turn.task.plan.workflow
    if breakers.hold_cycle(turn, lane):
        return
    position.cycle += 1
    position.cycle_began_at, position.violated = turn.now, None
    position.sheet.begin_cycle()
    for item in task.items if position.cycle > 1 else ():
        if item.is_live and not item.sits_out:
            items.reopen(turn, item)
    turn.emit("cycle_started", cycle=position.cycle, max_cycles=workflow.loop.last_cycle)
    checkpoint = [Job("checkpoint")] if workflow.safety.takes_checkpoints else []
    lane.done(*checkpoint, *invariants.due_at(task, "before_cycle"))


def end_cycle(turn: Turn, lane: Lane) -> None:
    """The items are finalized, and the guards come next."""
    position = turn.task.position
    position.sheet.starts_over = False
    items.charge_unseen_marks(turn)
    cut, position.cut = position.cut, None
    lane.done(*filter(None, [cut]), Job("auto_rollback"))


def builtin_verdict(task: Task) -> str | None:
    """What the `loop_guard` builtin says: a reason to stop, or none."""
    is_resolved = not task.failed_items
    return "no_unresolved" if is_resolved and task.plan.workflow.loop.stops_when_resolved else None


def decide(turn: Turn, lane: Lane) -> None:
    task, position = turn.task, turn.task.position
    lane.done()
    for step_id, mark in position.sheet.marks.items():
        if (mark.cycle, mark.segment) == (position.cycle, position.segment):
            position.stop = (step_id, "guard_failed")
    items.charge_unseen_marks(turn)
    reason = _reason_to_stop(turn)
    decision = {"cycle": position.cycle, "continue": not reason, "reason": reason or "continue"}
    turn.emit("loop_guard_decision", **decision, unresolved_items=task.failed_items)
    if position.stop:
        guard, _ = position.stop
        turn.emit("workflow_terminated", cycle=position.cycle, guard_step=guard, reason=reason)
    if not reason:
        breakers.count_cycle(task)
        traffic.go_to(task, task.plan.index_of("opening"))


def _reason_to_stop(turn: Turn) -> str | None:
    task, loop = turn.task, turn.task.plan.workflow.loop
    live = task.live_items()
    if task.position.stop:
        return task.position.stop[1]
    # What still fails will not run again, so more cycles could change nothing.
    if not live or (task.failed_items and all(item.sits_out for item in live)):
        return "no_live_items"
    if loop.mode == "once":
        return "once_mode"
    if task.position.cycle >= loop.last_cycle:
        return "fixed_cycles_complete" if loop.mode == "fixed" else "max_cycles_reached"
    if loop.stops_by_itself and not task.failed_items:
        return "no_unresolved_items"
    return _convergence(turn) if loop.convergence_expr else None


def _convergence(turn: Turn) -> str | None:
    task = turn.task
    facts = Facts(turn, None, "convergence")
    facts.overrides["active_ticket_count"] = task.failed_items
    of_items = {name: value for item in task.items for name, value in item.values.items()}
    facts.variables.layers.insert(0, (of_items, ""))
    for each in task.plan.workflow.loop.convergence_expr:
        with suppress(ExpressionError):
            if facts.hold(each.when, "convergence"):
                return each.reason or "convergence_expr"
    return None
