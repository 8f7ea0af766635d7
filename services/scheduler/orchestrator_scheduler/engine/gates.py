"""That no step runs past an approval which was not given.

An approval that is rejected, times out, or is skipped because of a failure leaves a *veto*: a mark
that holds back every later step of its item, and every later task-scoped one.
"""

from orchestrator_bus.operations.workers import Exit
from orchestrator_core.manifests.step import Step
from orchestrator_scheduler.engine.standing import Standing
from orchestrator_scheduler.engine.state import Item, Mark, Sheet, Task

_BY_CHOICE = ("prehook_false", "already_done", "self_referential_unsafe")
_BY_HALT = ("item_terminated", "upstream_task_segment_terminated")


def note(sheet: Sheet, gate: Step, *, is_open: bool) -> None:
    sheet.approved = [each for each in sheet.approved if each != gate.id] + [gate.id] * is_open


def are_open(task: Task, item: Item | None, step: Step) -> bool:
    """Until they are, a step that is or holds approvals has its turn in each cycle."""
    return all(gate.id in task.sheet(item).approved for gate in task.plan.gates_in(step))


def note_skip(task: Task, item: Item | None, step: Step, reason: str) -> None:
    sheet = task.sheet(item)
    for gate in task.plan.gates_in(step):
        note(sheet, gate, is_open=reason in _BY_CHOICE)
        if reason in _BY_CHOICE:
            if (mark := sheet.marks.get(gate.id)) and mark.exit_code == Exit.INTERRUPTED:
                del sheet.marks[gate.id]
        elif reason not in _BY_HALT or not _is_harmless_halt(task, item):
            _veto(task, item, gate)


def note_left_behind(task: Task, item: Item) -> None:
    """A failing item takes no part in a retry, and the steps that all items share run again."""
    for gate in task.plan.item_steps:
        if gate.mode == "approval" and gate.id not in item.sheet.approved:
            _veto(task, item, gate)


def holds_back(task: Task, mark: Mark, step: Step) -> bool:
    if task.segment.needs and mark.segment == task.position.segment:
        return mark.cycle == task.position.cycle  # A graph is not in the order of its steps.
    return mark.order < task.plan.order.get(step.id, len(task.plan.order))


def _is_harmless_halt(task: Task, item: Item | None) -> bool:
    """Whether a step has ended the work with success, and no shared step could still ship it."""
    later = task.plan.segments[task.position.segment :]
    is_shared = any(each.stage == "work" and each.scope == "task" for each in later)
    may_ship = item and is_shared and not task.position.sheet.halted_by
    return not may_ship and not Standing(task, item or task.first).marks


def _veto(task: Task, item: Item | None, gate: Step) -> None:
    position, marks = task.position, task.sheet(item).marks
    if earlier := marks.get(gate.id):
        earlier.cycle = position.cycle
        return
    error = f"step '{gate.id}' was never approved"
    place = (position.cycle, position.segment, task.plan.order[gate.id])
    marks[gate.id] = Mark(
        task.tick(), *place, None, False, int(Exit.INTERRUPTED), error, "task_failed", is_veto=True
    )
