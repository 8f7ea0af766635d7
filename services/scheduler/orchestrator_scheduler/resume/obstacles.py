"""Why a task cannot be resumed from a place in some mode, and what to do instead."""

from collections.abc import Iterator
from itertools import dropwhile

from orchestrator_bus.errors import Code, OrchestratorError
from orchestrator_bus.operations.resume import Mode
from orchestrator_core.manifests.step import Step
from orchestrator_scheduler.engine import lifecycle, marks, rewinding
from orchestrator_scheduler.engine.cuts import Cut, is_of_items, segment_of
from orchestrator_scheduler.engine.generation import waiting_steps
from orchestrator_scheduler.engine.standing import Standing
from orchestrator_scheduler.engine.state import Item, Task
from orchestrator_scheduler.resume.boundaries import Place, first_step, id_of
from orchestrator_scheduler.resume.lost_variables import lost_variable
from orchestrator_scheduler.resume.situation import Situation

Obstacle = tuple[str, str]  # A message and its remedy.


def obstacle(situation: Situation, place: Place, mode: Mode) -> OrchestratorError | None:
    found = next(_obstacles(situation, place, mode), None)
    return OrchestratorError(Code.INVALID_TASK_STATE, *found) if found else None


def items_at(situation: Situation, place: Place) -> list[Item]:
    """The place's item, or one of each kind that a child would have."""
    if place.item:
        return [place.item]
    return rewinding.targets(situation.typical_items, situation.cut(place.step_id))


def has_session(situation: Situation, place: Place) -> bool:
    task, items = situation.task, items_at(situation, place)
    return rewinding.has_sessions(task, situation.cut(place.step_id), items)


def others_open(situation: Situation, place: Place) -> int:
    """How many items besides the place's own have failed or are unfinished."""
    return situation.task.failed_items - 1 + situation.unfinished_items if place.item else 0


def _obstacles(situation: Situation, place: Place, mode: Mode) -> Iterator[Obstacle]:
    task = situation.task
    if mode == "resume_provider_session" and not has_session(situation, place):
        yield "this boundary has no provider session", "Use --mode restart_from_boundary."
    if busy := situation.busy:
        whose = "" if busy == task.id else ", which a resume ties to this one,"
        remedy = f"Wait with `orchestrator task wait {busy}`, or pause it first."
        yield f"task {busy}{whose} is still queued or at work", remedy
    if task.status == "created":
        yield f"task {task.id} has not been started", f"Run: orchestrator task start {task.id}"
    if mode == "continue_task":
        if task.status != "paused":
            message = f"task {task.id} is {task.status}, and only a paused task can be continued"
            yield message, "Use --mode retry_item or --mode restart_from_boundary."
        return
    cut = situation.cut(place.step_id)
    items = items_at(situation, place)
    if not items:
        yield f"task {task.id} has no item to go on with", "Continue it, or create a new task."
    if mode == "retry_item":
        yield from _against_retry(situation, place, cut)
    else:
        yield from _against_child(situation, place, cut, items)
    yield from _against_leaving_out(situation, cut, items)


def _against_retry(situation: Situation, place: Place, cut: Cut) -> Iterator[Obstacle]:
    task = situation.task
    if not place.item:
        remedy = "Choose the boundary of a failed item, or use --mode restart_from_boundary."
        yield "retry_item needs a boundary with an item", remedy
        return
    try:
        lifecycle.check_retry(task, place.item)
    except OrchestratorError as error:
        yield error.message, f"Use --mode restart_from_boundary. Or: {error.remedy}"
    is_behind = task.position.cycle > 1 or not is_of_items(task.plan, cut.step)
    if task.status == "paused" and is_behind:
        message = f"task {task.id} is paused past the place that the item would go back to"
        yield message, "Use --mode continue_task first, or --mode restart_from_boundary."
    # Unfinished items begin afresh, and no step may be left out that should follow their work.
    if task.status == "failed" and situation.unfinished_items:
        later = dropwhile(lambda step: not is_of_items(task.plan, step), cut.before.values())
        for step in (each for each in later if not is_of_items(task.plan, each)):
            message = f"unfinished items would begin again, and then miss step '{step.id}'"
            yield message, _instead(task, cut.step)


def _against_child(
    situation: Situation, place: Place, cut: Cut, items: list[Item]
) -> Iterator[Obstacle]:
    task, plan = situation.task, situation.task.plan
    if count := others_open(situation, place):
        for step in cut.onward.values():
            if not is_of_items(plan, step) and marks.ships(task, step):
                yield (
                    f"a child with this item alone would run step '{step.id}' for the whole task,"
                    f" although {count} other item(s) have failed or are unfinished",
                    f"Use --mode retry_item. {_instead(task, cut.step)}",
                )
    done = [step for step in cut.before.values() if is_of_items(plan, step)]
    is_wanted = any(is_of_items(plan, e) or e.mode == "item_select" for e in cut.onward.values())
    if done and is_wanted and any(item.worktree for item in items):
        yield (
            f"a child gets new worktrees, which would lack the work of step '{done[-1].id}'",
            f"For a failed item, use --mode retry_item. {_instead(task, done[0])}",
        )


def _against_leaving_out(situation: Situation, cut: Cut, items: list[Item]) -> Iterator[Obstacle]:
    task, ours = situation.task, situation.task.position.sheet
    if situation.is_rolled_back and first_step(task).mode != "init_once":
        for step in (each for each in cut.before.values() if each.mode != "init_once"):
            yield f"the work of step '{step.id}' has been rolled back", _instead(task, step)
    waiting = waiting_steps(task)
    for step in cut.before.values():
        if fault := _fault(situation, step, items):
            yield f"step '{step.id}' {fault}, and would be left out", _instead(task, step)
        may_wait = step.has_action("generate_items") and step.id not in ours.spent
        if (may_wait and task.position.generated) or step.id in waiting:
            message = f"the items that step '{step.id}' generated never joined the task"
            yield message, _instead(task, step)
        if step.id == ours.held_back:
            yield f"step '{step.id}' was held back, and would be left out", _instead(task, step)
    for item in items:
        if lost := lost_variable(situation, cut, item):
            name, source = lost
            message = f"the variable {name} is needed, and no longer kept as step '{source.id}'"
            yield f"{message} set it", _instead(task, source)


def _fault(situation: Situation, step: Step, items: list[Item]) -> str | None:
    """An item's own failure goes along with it, but nothing would carry that of the task."""
    task, ours = situation.task, situation.task.position.sheet
    if step.mode == "approval" and not all(_is_approved(situation, step, e) for e in items):
        return "has not been approved"
    if (mark := ours.marks.get(step.id)) and any(mark in Standing(task, e).marks for e in items):
        return "failed"
    return "ended the cycle early" if step.id == ours.halted_by else None


def _is_approved(situation: Situation, approval: Step, item: Item) -> bool:
    """An approval does not cover work that was done after it was given."""
    plan, given = situation.task.plan, situation.last_run(approval, item)
    sheet = situation.task.sheet(item if is_of_items(plan, approval) else None)
    if not given or given.exit_code != 0 or approval.id not in sheet.approved:
        return False
    segment = segment_of(plan, approval)
    first = segment.steps[0] if segment.needs else approval  # Those in a graph run side by side.
    earlier = (step for step in plan.steps[: plan.order[first.id]] if not step.chain_steps)
    runs = (situation.last_run(step, item) for step in earlier)
    return not any(ran and ran.number > given.number for ran in runs)


def _instead(task: Task, step: Step) -> str:
    return (
        f"To go on from step '{step.id}' with every item, run: orchestrator resume plan {task.id}"
        f" --boundary {id_of(task, Place(step.id))} --mode restart_from_boundary"
    )
