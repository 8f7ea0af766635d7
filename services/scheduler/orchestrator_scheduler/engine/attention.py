"""When a task needs a person, and when it no longer does.

A failed step is not a concern until the workflow has no more to try, so one that a retry or a
later cycle repairs never is. Its mark then becomes one concern, whose kind says why it failed.
Summaries hold identifiers and numbers only, since a step's text may hold anything.
"""

from orchestrator_bus.operations.attention import Kind
from orchestrator_bus.operations.workers import Result
from orchestrator_bus.operations.workspaces import ANCHOR
from orchestrator_core.manifests.step import Step
from orchestrator_scheduler.engine.concerns import (
    DECISIONS,
    FAILURES,
    OUTLASTING,
    Concern,
    Relief,
    all_but,
)
from orchestrator_scheduler.engine.effects import Turn
from orchestrator_scheduler.engine.standing import Standing
from orchestrator_scheduler.engine.state import Item, Lane, Mark, Task

_LOW_CONFIDENCE = 0.5
_STOPS: tuple[Kind, ...] = (
    "task_failed",
    "worker_lost",
    "degenerate_loop",
    "policy_blocked",
    "budget_exhausted",
)
_EXPLAINING: tuple[Kind, ...] = (*FAILURES, "task_spawn_failed", "policy_blocked")
_BUDGETS: tuple[Kind, ...] = ("budget_threshold", "budget_exhausted")
_FATAL = {
    "error": "The task could not go on",
    "setup_failed": "The setup of a worktree failed",
    "commit_failed": "The task's work could not be committed",
}
_HOW: dict[Kind, str] = {
    "step_failed": "failed",
    "stalled": "ran out of time",
    "sandbox_denied": "was stopped by its sandbox",
    "retry_exhausted": "failed each time that it was tried",
}


def about_step(
    turn: Turn, kind: Kind, item: Item | None, step_id: str | None, happened: str
) -> Concern:
    """A task-scoped step concerns no one item, unless the task has only one."""
    task = turn.task
    subject = item or (task.first if len(task.items) == 1 else None)
    who = f"Step '{step_id}'" if step_id else "The work"
    whose = f" for {_name(item)}" if item and item.path != ANCHOR else ""
    return Concern(kind, f"{who}{whose} {happened}", _id(subject), step_id)


def flag(
    turn: Turn,
    kind: Kind,
    item: Item | None,
    step_id: str | None,
    happened: str,
    session_id: str | None = None,
) -> None:
    """Raise a concern that the step's next success will clear."""
    turn.concern(about_step(turn, kind, item, step_id, happened)._replace(session_id=session_id))
    flagged = turn.task.sheet(item).flagged
    if (step_id or "") not in flagged:
        flagged.append(step_id or "")
    turn.changed(item)


def note_finish(turn: Turn, lane: Lane, step: Step, result: Result) -> None:
    item, confidence = lane.item, result.findings.confidence
    is_low = confidence < _LOW_CONFIDENCE
    flagged = turn.task.sheet(item).flagged
    if flagged and result.exit_code == 0 and step.id in flagged:
        flagged.remove(step.id)
        kinds = (*FAILURES, "task_spawn_failed", *(() if is_low else ("low_confidence",)))
        turn.concern(Relief(kinds, step_id=step.id, item_id=_id(item)))
    if is_low:
        flag(turn, "low_confidence", item, step.id, f"reported a confidence of {confidence:g}")


def note_finalized(turn: Turn, item: Item) -> None:
    task = turn.task
    if not item.failing:
        if item.sheet.flagged:  # The step that failed may have been skipped this time.
            turn.concern(Relief(FAILURES, item_id=item.id))
    elif item.status == "blocked" or task.position.cycle >= task.plan.workflow.loop.last_cycle:
        _raise_marks(turn, item)


def note_failure(turn: Turn, reason: str) -> None:
    """The task has failed. It gets a concern of its own only if nothing else says why."""
    task, position = turn.task, turn.task.position
    turn.concern(Relief((*DECISIONS, "worker_lost", "degenerate_loop", *_BUDGETS)))
    if reason in _FATAL:
        turn.concern(Concern("task_failed", _FATAL[reason]))
        return
    if position.violated:
        turn.concern(Concern("policy_blocked", f"Invariant '{position.violated}' is violated"))
        return
    failing = [item for item in task.items if item.failing]
    marked = {name for item in (None, *failing) for name in task.sheet(item).marks}
    step_ids = {name if name in task.plan.step_by_id else None for name in marked}
    turn.concern(Relief(FAILURES, spared_steps=step_ids))
    for item in failing or [task.first]:
        _raise_marks(turn, item)
    marks = [Standing(task, item).marks for item in failing]
    follows = all(own or item.sheet.held_back for item, own in zip(failing, marks, strict=True))
    if not (follows and _was_rejected([mark for own in marks for mark in own])):
        summary = f"The task ended with {task.failed_items} of {len(task.items)} item(s) failing"
        turn.concern(Concern("task_failed", summary, yields_to=_EXPLAINING))


def note_end(turn: Turn, event: str) -> None:
    turn.concern(Relief(all_but(*OUTLASTING), event))


def note_resumed(turn: Turn) -> None:
    turn.concern(Relief(_STOPS))


def after_resume(item_id: str | None) -> list[Concern | Relief]:
    """What a safe resume settles, also when it is a child task that goes on."""
    return [Relief(all_but(*DECISIONS), item_id=item_id), Relief(_STOPS)]


def _was_rejected(marks: list[Mark]) -> bool:
    """Then whoever did that knows that the task has failed."""
    is_by_hand = any(mark.is_veto and mark.kind is None for mark in marks)
    return is_by_hand and all(mark.kind in (None, "task_failed") for mark in marks)


def _raise_marks(turn: Turn, item: Item) -> None:
    """The first mark of a sheet is the failure, and the later ones mostly follow from it."""
    task = turn.task
    standing = [
        mark for mark in Standing(task, item).marks if mark.kind not in (None, "task_failed")
    ]
    for owner in (None, item):
        names = {id(mark): name for name, mark in task.sheet(owner).marks.items()}
        mark = next((each for each in standing if id(each) in names), None)
        if mark and not mark.is_raised:
            mark.is_raised, name = True, names[id(mark)]
            step_id = name if name in task.plan.step_by_id else None
            kind = _kind(task, item, step_id, mark)
            if kind in _HOW:
                if step_id in task.sheet(owner).flagged:  # It may have failed otherwise before.
                    others = tuple(each for each in FAILURES if each != kind)
                    turn.concern(Relief(others, "superseded", step_id, _id(owner)))
                code = f" (exit code {mark.exit_code})" if step_id and kind != "stalled" else ""
                how = "was decided by nobody in time" if mark.is_veto else f"{_HOW[kind]}{code}"
                flag(turn, kind, owner, step_id, how, mark.session_id)


def _kind(task: Task, item: Item, step_id: str | None, mark: Mark) -> Kind | None:
    lineage = task.plan.lineage(task.plan.step_by_id[step_id]) if step_id else []
    was_retried = any(each.retry and each.retry.max_attempts > 1 for each in lineage)
    if mark.kind in ("step_failed", "stalled") and (was_retried or item.status == "blocked"):
        return "retry_exhausted"
    return mark.kind


def _id(item: Item | None) -> str | None:
    return item.id if item else None


def _name(item: Item) -> str:
    """The path of a generated item is a step's text."""
    return f"item {item.order_no}" if item.label else f"item {item.order_no} ({item.path:.200})"
