"""Keeping only a few of a task's items. Its 100,000 stand in just a handful of different ways."""

from collections.abc import Callable, Iterable

from orchestrator_scheduler.engine.standing import Standing
from orchestrator_scheduler.engine.state import Item
from orchestrator_scheduler.resume.situation import Situation

FIRST_ITEMS = 100

Wanted = Callable[[Situation, Item], bool]  # It is asked about each failed item, in order.


def take_sample(situation: Situation, items: Iterable[Item], wanted: Wanted) -> None:
    """Give the situation's task its first items, one of each further kind, and those wanted."""
    task, kinds = situation.task, set()
    jobs = (job for lane in task.position.lanes for job in lane.todo)
    needs_all = any(job.kind in ("select", "roll_back") for job in jobs)  # They count the items.
    for item in items:
        situation.total_items += 1
        is_kept = needs_all or item.order_no <= FIRST_ITEMS or _is_running(situation, item)
        if (kind := _kind_of(situation, item)) not in kinds:
            kinds.add(kind)
            situation.typical_items.append(item)
            is_kept = True
        if item.failing and wanted(situation, item):
            situation.wanted_items.append(item)
            is_kept = True
        if is_kept:
            task.items.append(item)


def _is_running(situation: Situation, item: Item) -> bool:
    return any(ran.exit_code is None for ran in situation.past.latest.get(item.path, {}).values())


def _kind_of(situation: Situation, item: Item) -> tuple[object, ...]:
    lane, sheet, past = item.lane, item.sheet, situation.past
    runs = sorted(past.latest.get(item.path, {}).items(), key=lambda each: each[1].number)
    return (
        (item.status, item.failing, item.sits_out, bool(item.label), bool(item.worktree)),
        (lane.entered, lane.next_step, *((job.kind, job.subject) for job in lane.todo)),
        (sheet.halted_by, sheet.held_back, sheet.starts_over, *sheet.spent),
        (tuple(sheet.carried), tuple(sheet.approved), frozenset(sheet.sessions)),
        tuple(mark.order for mark in Standing(situation.task, item).marks),
        tuple((step_id, ran.exit_code == 0) for step_id, ran in runs),
        frozenset(past.begun.get(item.path, ())),
        frozenset(item.values),
    )
