"""Going on from a step, in the task itself or in a child.

The steps before it are carried through the first cycle: they are not run, and what came of them
still counts, their failures included. Whether a resume may start there is for the caller to say.
"""

from dataclasses import replace

from orchestrator_core.manifests.step import Step
from orchestrator_scheduler.engine import items, lifecycle, opinions, resuming, sessions
from orchestrator_scheduler.engine.cuts import Cut, cut_at, is_of_items
from orchestrator_scheduler.engine.effects import Turn
from orchestrator_scheduler.engine.inputs import Inherit, RetryFrom
from orchestrator_scheduler.engine.standing import Standing
from orchestrator_scheduler.engine.state import Item, Sheet, Task, Value
from orchestrator_scheduler.engine.variables import WITHOUT_OUTPUT


def retry_from(turn: Turn, given: RetryFrom) -> None:
    task, item = turn.task, turn.task.items[given.item - 1]
    cut, has_failed = cut_at(task.plan, given.step), task.status == "failed"
    ours, its = _carrying(task, None, cut), _item_sheet(task, item, cut)
    values = values_at(cut, dict(item.values))  # As they are before the item is reopened.
    lifecycle.retry(turn, item)
    item.sheet = its
    _put_values(turn, item, values)
    if has_failed:  # A paused task keeps its place.
        task.position.sheet = ours
        _put_values(turn, None, values_at(cut, task.values))


def inherit(turn: Turn, given: Inherit) -> None:
    """Make a new task go on from a step of its parent, which is only read."""
    parent, position = given.parent, turn.task.position
    cut = cut_at(parent.plan, given.step)
    turn.emit("task_created")
    position.clock, position.children = parent.position.clock, parent.position.children
    position.worktree = parent.position.worktree
    position.sheet = _carrying(parent, None, cut)
    _put_values(turn, None, values_at(cut, parent.values))
    position.generated = parent.position.generated
    items.take_waiting_lists(turn)  # The steps that made them run again.
    for old in [given.item] if given.item else targets(parent.items, cut):
        new = items.add(turn, old.path, old.label)
        new.sheet, new.tickets = _item_sheet(parent, old, cut), [*old.tickets]
        _put_values(turn, new, values_at(cut, old.values))
        if given.needs_session:
            was, now = (old, new) if is_of_items(parent.plan, cut.step) else (None, None)
            kept = sessions.of(parent, was)[given.step]
            sessions.of(turn.task, now)[given.step] = replace(kept, claim="needed")
    lifecycle.queue(turn)


def has_sessions(task: Task, cut: Cut, items: list[Item]) -> bool:
    """Whether the step at the cut has a provider session for each of these items."""
    owners = items if is_of_items(task.plan, cut.step) else [None]
    return bool(items) and all(cut.step.id in sessions.of(task, each) for each in owners)


def targets(candidates: list[Item], cut: Cut) -> list[Item]:
    """The items that a child has. The losers of a contest return only if it is held again."""
    is_decided = any(step.mode == "item_select" for step in cut.before.values())
    gone = ("replaced", "eliminated") if is_decided else ("replaced",)
    return [item for item in candidates if item.status not in gone]


def spent_at(task: Task, item: Item | None, cut: Cut) -> list[str]:
    """The steps that no resume repeats, unless they failed or are the very place to go on from."""
    sheet, asked = task.sheet(item), {step.id for step in task.plan.lineage(cut.step)}
    return [each for each in resuming.still_spent(task, sheet) if each not in asked]


def values_at(cut: Cut, values: dict[str, Value]) -> dict[str, Value]:
    """An owner's variables, with the previous output put back to that of the step before."""
    if (opinion := opinions.of(values)) and opinion.step not in cut.before:
        values = {name: each for name, each in values.items() if name != opinions.NOTE}
    if "prev_stdout" not in values or values["prev_stdout"].kind != "output":
        return values
    printing = (step for step in cut.before.values() if step.mode not in WITHOUT_OUTPUT)
    outputs = filter(None, (values.get(f"{step.id}_output") for step in printing))
    latest = max(outputs, key=lambda value: value.at, default=None)
    if latest and latest.at == values["prev_stdout"].at:
        return values
    others = {name: v for name, v in values.items() if name not in ("prev_stdout", "prev_stderr")}
    return others | {"prev_stdout": latest._replace(kind="output")} if latest else others


def _put_values(turn: Turn, item: Item | None, values: dict[str, Value]) -> None:
    present = (item or turn.task).values
    for name in present.keys() - values.keys():
        turn.take_value(item, name)
    for name, value in values.items():
        if present.get(name) != value:
            turn.set_value(item, name, value)


def _item_sheet(task: Task, item: Item, cut: Cut) -> Sheet:
    """A cycle wipes the task's own results as it begins, so each item takes those along too."""
    old, standing, onward = item.sheet, Standing(task, item), cut.onward.values()
    sheet = _carrying(task, item, cut)
    sheet.marks = {
        name: replace(mark, cycle=-1, is_raised=False)  # Cycles are counted anew.
        for name, mark in old.marks.items()
        if name in cut.before and mark in standing.marks
    }
    sheet.halted_by = old.halted_by if old.halted_by in cut.before else None
    roles = {step.role for step in cut.before.values()} - {step.role for step in onward}
    sheet.roles = {role: replace(standing.role(role)) for role in roles if role}
    status, at = standing.set_status
    if status and not any(_may_set(step, status) for step in onward):
        sheet.status, sheet.status_at = status, at
    if not any(step.collects_artifacts for step in onward):
        kinds = old.artifacts.keys() | task.position.sheet.artifacts.keys()
        sheet.artifacts = {kind: standing.artifacts(kind) for kind in kinds}
    return sheet


def _carrying(task: Task, item: Item | None, cut: Cut) -> Sheet:
    old, spent = task.sheet(item), spent_at(task, item, cut)
    own = (name for name, step in cut.before.items() if is_of_items(task.plan, step) == bool(item))
    earlier = {name: each for name, each in old.sessions.items() if name in cut.before}
    return Sheet(
        starts_over=True,
        spent=spent,
        carried=[*dict.fromkeys([*own, *spent])],
        spawned=[*old.spawned],
        metrics=dict(old.metrics),
        approved=[each for each in old.approved if each in cut.before],
        flagged=[*old.flagged],
        sessions=sessions.handed_on(earlier, None),
    )


def _may_set(step: Step, status: str) -> bool:
    actions = (step.behavior.on_success, step.behavior.on_failure)
    return any(action and action.status == status for action in actions)
