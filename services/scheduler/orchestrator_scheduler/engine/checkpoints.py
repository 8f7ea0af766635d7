"""Checkpoints, and going back to one."""

from orchestrator_bus.operations.workspaces import RollBack, TakeCheckpoint
from orchestrator_scheduler.engine import items, lifecycle, runs, traffic
from orchestrator_scheduler.engine.effects import Turn
from orchestrator_scheduler.engine.inputs import Answer
from orchestrator_scheduler.engine.state import Job, Lane, Task


def take(turn: Turn, lane: Lane) -> None:
    task, workspace = turn.task, turn.task.plan.workspace
    request = TakeCheckpoint(
        work_dir=workspace.work_dir,
        spared=workspace.spared,
        task=task.id,
        cycle=task.position.cycle,
        with_tag=task.plan.workflow.safety.checkpoint_strategy == "git_tag",
    )
    turn.ask(lane, request)


def note_taken(turn: Turn, lane: Lane, answer: Answer) -> None:
    plan, cycle = turn.task.plan, turn.task.position.cycle
    lane.done()
    if not answer.error:
        turn.emit("checkpoint_created", cycle=cycle, **answer.reply)
        return
    turn.emit("checkpoint_failed", cycle=cycle, error=answer.error)
    if plan.workspace.self_referential or plan.workflow.safety.invariants_roll_back:
        lifecycle.fail(turn, f"the checkpoint could not be taken: {answer.error}")


def auto_rollback(task: Task) -> list[Job]:
    """Count a finished cycle, and go back if too many in a row have failed."""
    position, safety = task.position, task.plan.workflow.safety
    has_failed = any(item.failing and item.last_cycle == position.cycle for item in task.items)
    count = position.failing_cycles = position.failing_cycles + 1 if has_failed else 0
    is_due = safety.auto_rollback and count >= safety.max_consecutive_failures
    if not (is_due and safety.takes_checkpoints):
        return []
    position.failing_cycles = 0
    error = f"its work was rolled back after {count} failing cycle(s)"
    about = {"consecutive_failures": count}
    return [Job("roll_back", data={"to": position.cycle - count + 1, "error": error, "why": about})]


def undo_cycle(turn: Turn, lane: Lane, invariant: str, error: str) -> None:
    """An invariant has asked for a rollback."""
    task, position, stage = turn.task, turn.task.position, turn.task.segment.stage
    cycle = position.cycle - 1 if stage == "opening" else position.cycle
    job = Job("roll_back", data={"to": cycle, "error": error, "why": {"invariant": invariant}})
    if cycle < 1:  # Nothing has happened yet that could be undone.
        lifecycle.fail(turn, error, "invariant_violated")
    elif stage == "work":
        position.cut = job
        for run in list(task.runs.values()):
            runs.stop(turn, run)
    else:
        lane.first(job)


def end_cut_cycle(turn: Turn) -> None:
    """Go on to the rollback once nothing that could still change a file is under way."""
    task = turn.task
    if task.position.cut and task.segment.stage == "work" and not (task.runs or task.errands):
        items.take_waiting_lists(turn)
        traffic.go_to(task, task.plan.index_of("closing"))


def roll_back(turn: Turn, lane: Lane) -> None:
    task, workspace, cycle = turn.task, turn.task.plan.workspace, lane.job.data["to"]
    turn.ask(
        lane,
        RollBack(work_dir=workspace.work_dir, spared=workspace.spared, task=task.id, cycle=cycle),
    )


def note_rolled_back(turn: Turn, lane: Lane, answer: Answer) -> None:
    task, data, cycle = turn.task, lane.job.data, turn.task.position.cycle
    lane.done()
    is_for_invariant, error = "invariant" in data["why"], data["error"]
    if answer.error:
        turn.emit("auto_rollback_failed", cycle=cycle, error=answer.error)
        error += f"; the rollback failed: {answer.error}"
    else:
        about = {"cycle": cycle, "rollback_to": data["to"], "rescue_ref": answer.reply}
        turn.emit("auto_rollback", **about, **data["why"])
    for item in task.live_items():
        # An item that passed on work that is now undone has not passed.
        is_undone = not answer.error and item.last_cycle >= data["to"]
        if is_undone or (is_for_invariant and not item.sits_out):
            items.leave_unresolved(turn, item, error)
            item.last_cycle = cycle
    if is_for_invariant and (answer.error or task.segment.stage != "closing"):
        lifecycle.fail(turn, error, "invariant_violated")
