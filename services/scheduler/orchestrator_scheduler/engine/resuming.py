"""Starting a failed task again: what is repeated, and what must not be."""

from orchestrator_scheduler.engine import gates, items
from orchestrator_scheduler.engine.effects import Turn
from orchestrator_scheduler.engine.state import (
    RETIRED,
    UNFINISHED,
    Item,
    Position,
    Sheet,
    Task,
    Traffic,
)


def begin_again(turn: Turn, only: Item | None) -> None:
    """Start the loop again for the items that are open. With none, only the verdict is left."""
    task, old = turn.task, turn.task.position
    for item in task.items:
        if item.status in UNFINISHED or (item is only if only else item.failing and item.is_live):
            reset(turn, item)
        else:
            item.sits_out = True
            if item.failing:
                gates.note_left_behind(task, item)
            turn.changed(item)
    items.take_waiting_lists(turn)
    task.traffic = Traffic()  # The approvals that it waited for went with the failure.
    task.position = Position(
        has_started=old.has_started,
        is_set_up=old.is_set_up,
        clock=old.clock,
        children=old.children,
        next_spawn_at=old.next_spawn_at,
        has_worktrees=old.has_worktrees,
        worktree=old.worktree,
        sheet=_afresh(task, old.sheet),
    )
    # With every item gone, none is there to be reopened for a task-scoped step's failure.
    is_owed = old.sheet.marks and all(item.status in RETIRED for item in task.items)
    if task.items and task.finished_items == len(task.items) and not is_owed:
        task.position.cycle, task.position.segment = old.cycle, task.plan.index_of("ending")
        return
    for item in task.items:  # Cycles are counted anew, so the old ones' numbers must go.
        item.finalized_in, item.checkpoints = 0, []
        for mark in item.sheet.marks.values():
            mark.cycle = -1


def reset(turn: Turn, item: Item) -> None:
    """Give an item a fresh start, in which every step has its turn."""
    items.reopen(turn, item)
    item.sheet = _afresh(turn.task, item.sheet)


def still_spent(task: Task, sheet: Sheet) -> list[str]:
    """A step that failed runs again, with its chains, or its failure would just vanish."""
    steps = filter(None, map(task.plan.step_by_id.get, sheet.marks))
    failed = {each.id for step in steps for each in task.plan.lineage(step)}
    return [step_id for step_id in sheet.spent if step_id not in failed]


def _afresh(task: Task, sheet: Sheet) -> Sheet:
    spent = still_spent(task, sheet)
    return Sheet(
        starts_over=True,
        spent=spent,
        carried=[*spent],
        spawned=sheet.spawned,
        metrics=sheet.metrics,
        flagged=sheet.flagged,
        sessions=sheet.sessions,
    )
