"""Failure marks: how they are left, what they hold back, and how they go."""

from orchestrator_core.manifests.step import Step
from orchestrator_scheduler.engine import branches, gates
from orchestrator_scheduler.engine.plan import ExtraStep
from orchestrator_scheduler.engine.standing import Standing
from orchestrator_scheduler.engine.state import RETIRED, Item, Lane, Mark, Task

_REPAIRABLE_ROLES = ("qa", "build", "test", "self_test")


def leave(task: Task, lane: Lane, step: Step, cause: str, exit_code: int = 1) -> Mark:
    """Mark a step as failed. Without an exit code, it was something after the step that failed."""
    mark = leave_as(task, lane, step.id, f"step '{step.id}' failed: {cause}")
    mark.role, mark.exit_code = step.role, exit_code
    if not isinstance(step, ExtraStep):
        mark.order = task.plan.order[step.id]
    return mark


def leave_as(task: Task, lane: Lane, name: str, error: str) -> Mark:
    position, lane.failed = task.position, True
    mark = Mark(task.tick(), position.cycle, position.segment, 2**31, None, False, 1, error)
    task.sheet(lane.item).marks[name] = mark
    return mark


def is_repairable(step: Step) -> bool:
    return step.role in _REPAIRABLE_ROLES


def lift(task: Task, lane: Lane, step: Step, *, is_clean: bool) -> None:
    """A step has succeeded. It is clean if it reported no ticket either."""
    sheet = task.sheet(lane.item)
    sheet.marks.pop(step.id, None)
    if step.role == "fix":
        sheet.repaired_at = task.tick()
    elif step.role in ("qa", "retest") and is_clean:
        # Fix and retest are mostly skipped once QA passes, so they could never lift their own.
        for name, mark in list(sheet.marks.items()):
            if mark.role in ("fix", "retest") and mark.cycle < task.position.cycle:
                del sheet.marks[name]


def hold_back(task: Task, lane: Lane, step: Step) -> bool:
    """Whether a step must be skipped, so that nothing red or unapproved is shipped."""
    item, ours = lane.item, task.position.sheet
    if _is_held_by_marks(task, lane, step):
        if not item:
            ours.held_back = step.id
        return True
    # An item must not ship either, after a step that all items share was left out.
    if item and ours.held_back and ships(task, step):
        item.sheet.held_back = step.id
        return True
    return False


def ships(task: Task, step: Step) -> bool:
    if step.mode == "approval":  # To skip it would be to approve it.
        return False
    is_unguarded = step.mode == "command" and step.role is None and step.prehook is None
    return _is_git_ops(step) or (is_unguarded and not task.plan.side_effects(step).is_replay_safe)


def _is_git_ops(step: Step) -> bool:
    return "git_ops" in (step.id, step.capability)


def _is_held_by_marks(task: Task, lane: Lane, step: Step) -> bool:
    subjects = [lane.item] if lane.item else _marked_items(task)
    standing = [mark for item in subjects for mark in Standing(task, item).marks]
    if not standing:
        return False
    if any(mark.is_veto and gates.holds_back(task, mark, step) for mark in standing):
        return True
    if not ships(task, step):
        return False
    order, position = task.plan.order.get(step.id, -1), task.position
    if _is_git_ops(step):
        return any(mark.order != order for mark in standing)

    def came_before(mark: Mark) -> bool:
        if task.segment.needs and mark.segment == position.segment:
            return mark.order != order and branches.follows_failure(task, lane)
        # One from an earlier cycle cannot stop the steps that lead up to its own.
        return mark.cycle == position.cycle or mark.order < order

    return any(map(came_before, standing))


def _marked_items(task: Task) -> list[Item]:
    """A task-scoped step answers to every item, but need not look at each of them each time."""
    traffic = task.traffic
    if traffic.marked is None:
        kinds: dict[tuple[tuple[int, int], ...], Item] = {}
        # An item that a step has dropped is as good as gone, unless a rule may say otherwise.
        dropped = () if task.plan.workflow.finalize.rules else RETIRED
        any_stays = any(item.is_live and item.sheet.status not in dropped for item in task.items)
        for item in task.items:
            is_gone = any_stays and item.sheet.status in dropped
            if (item.is_live and not is_gone) or item.status == "blocked":
                marks = Standing(task, item).marks
                kinds.setdefault(tuple((mark.order, mark.cycle) for mark in marks), item)
        traffic.marked = list(kinds.values())
    return traffic.marked
