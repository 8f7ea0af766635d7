"""Checkpoints, and going back to one."""

from collections.abc import Iterator
from typing import Any

from orchestrator_bus.operations.workspaces import RollBack, TakeCheckpoint
from orchestrator_scheduler.engine import items, lifecycle, runs, sessions, traffic
from orchestrator_scheduler.engine.concerns import DECISIONS, Concern, Relief
from orchestrator_scheduler.engine.effects import Turn
from orchestrator_scheduler.engine.inputs import Answer
from orchestrator_scheduler.engine.state import Item, Job, Lane, Task


def take(turn: Turn, lane: Lane) -> None:
    """Of the workspace, or in an item's lane of its worktree."""
    task, strategy = turn.task, turn.task.plan.workflow.safety.checkpoint_strategy
    request = TakeCheckpoint(
        **_place(task, lane.item),
        cycle=task.position.cycle,
        with_tag=strategy == "git_tag" and not lane.item,
    )
    turn.ask(lane, request)


def note_taken(turn: Turn, lane: Lane, answer: Answer) -> None:
    plan, cycle = turn.task.plan, turn.task.position.cycle
    lane.done()
    if not answer.error:
        turn.emit("checkpoint_created", lane.item, cycle=cycle, **answer.reply)
        if lane.item:
            lane.item.checkpoints.append(cycle)
        return
    turn.emit("checkpoint_failed", lane.item, cycle=cycle, error=answer.error)
    if plan.workspace.self_referential or plan.workflow.safety.invariants_roll_back:
        lifecycle.fail(turn, f"the checkpoint could not be taken: {answer.error}")


def count_cycle(turn: Turn, lane: Lane) -> None:
    """Go back if too many cycles in a row have failed."""
    task, position, safety = turn.task, turn.task.position, turn.task.plan.workflow.safety
    lane.done()
    has_failed = any(item.failing and item.finalized_in == position.cycle for item in task.items)
    count = position.failing_cycles = position.failing_cycles + 1 if has_failed else 0
    if (
        safety.auto_rollback
        and safety.takes_checkpoints
        and count >= safety.max_consecutive_failures
    ):
        position.failing_cycles = 0
        error = f"its work was rolled back after {count} failing cycle(s)"
        data = {"to": position.cycle - count + 1, "why": {"consecutive_failures": count}}
        lane.first(Job("roll_back", data=data | {"error": error}))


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
        turn.concern(Relief(DECISIONS))
        traffic.go_to(task, task.plan.index_of("closing"))


def roll_back(turn: Turn, lane: Lane) -> None:
    data = lane.job.data
    item = turn.task.items[data["item"] - 1] if "item" in data else None
    turn.ask(lane, RollBack(**_place(turn.task, item), cycle=data["to"]))


def note_rolled_back(turn: Turn, lane: Lane, answer: Answer) -> None:
    task, data, cycle = turn.task, lane.job.data, turn.task.position.cycle
    item = task.items[data["item"] - 1] if "item" in data else None
    is_for_invariant, error = "invariant" in data["why"], data["error"]
    lane.done()
    if answer.error:
        turn.emit("auto_rollback_failed", item, cycle=cycle, error=answer.error)
        turn.concern(Concern("policy_blocked", f"The rollback in cycle {cycle} failed"))
        error += f"; the rollback failed: {answer.error}"
    else:
        about = {"cycle": cycle, "rollback_to": data["to"], "rescue_ref": answer.reply}
        turn.emit("auto_rollback", item, **about, **data["why"])
    if not item:
        _undo(turn, data["to"] if not answer.error else cycle + 1, error, is_for_invariant)
        lane.first(*() if answer.error else _for_worktrees(task, data))
    is_last = not lane.todo or lane.job.kind != "roll_back"
    if is_for_invariant and (answer.error or (is_last and task.segment.stage != "closing")):
        lifecycle.fail(turn, error, "invariant_violated")


def _undo(turn: Turn, since: int, error: str, is_for_invariant: bool) -> None:
    """What was done from that cycle on is gone, so no item has passed on the strength of it."""
    task = turn.task
    affected = [
        item
        for item in task.live_items()
        if item.finalized_in >= since or (is_for_invariant and not item.sits_out)
    ]
    for item in affected:
        items.leave_unresolved(turn, item, error)
        item.finalized_in = task.position.cycle
    for sheet in (task.position.sheet, *(item.sheet for item in affected)):
        # A step that was cut short would go on from work that is no longer there.
        sheet.sessions = sessions.handed_on(sheet.sessions, None)
        if since <= (sheet.began_in or 1):
            sheet.starts_over, sheet.began_in = True, task.position.cycle + 1
            sheet.spent = [
                each for each in sheet.spent if task.plan.step_by_id[each].mode == "init_once"
            ]


def _for_worktrees(task: Task, data: dict[str, Any]) -> Iterator[Job]:
    for item in task.live_items() if task.position.has_worktrees else ():
        if cycles := [each for each in item.checkpoints if each >= data["to"]]:
            yield Job("roll_back", data=data | {"item": item.order_no, "to": cycles[0]})


def _place(task: Task, item: Item | None) -> dict[str, Any]:
    worktree = task.worktree_of(item)
    return {
        "work_dir": worktree.path if worktree else task.work_dir,
        "git_dir": worktree.git_dir if worktree else None,
        "spared": task.plan.workspace.spared,
        "task": f"{task.id}/{item.id}" if item and item.worktree else task.id,
    }
