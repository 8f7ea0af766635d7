"""Steps in a sandbox: what it denied them, and the private directory of a `kind: task` task."""

import json
from dataclasses import replace
from typing import NamedTuple

from orchestrator_bus.operations.sandbox import Denial, Profile, RemoveTaskHome
from orchestrator_bus.operations.workers import Result
from orchestrator_core.manifests.step import Step
from orchestrator_scheduler.engine import step_events
from orchestrator_scheduler.engine.effects import Turn
from orchestrator_scheduler.engine.inputs import Answer
from orchestrator_scheduler.engine.plan import Plan
from orchestrator_scheduler.engine.state import Item, Job, Lane, Task, Value

_TALLY = "sandbox:denials"  # A note among the variables, so that other tasks store nothing for it.


class Tally(NamedTuple):
    """The denials of one cycle."""

    denials: int = 0
    reason: str | None = None  # Of the latest.
    is_last: bool = False  # Whether that was the latest step to end.


def profile_for(plan: Plan, step: Step) -> Profile | None:
    profile = plan.sandbox_of(step)
    return replace(profile.for_worker(), home=plan.home) if profile else None


def note(turn: Turn, lane: Lane, step: Step, result: Result) -> None:
    task, denial = turn.task, result.findings.denial
    if denial:
        _emit(turn, lane, step, result.run, denial)
    elif step.mode == "chain" or not tally(task, lane.item).is_last:
        return
    own = _tally_of(task, lane.item)[1]
    reason = denial.reason if denial else tally(task, lane.item).reason
    text = json.dumps(
        [task.position.cycle_began_at, own.denials + bool(denial), reason, bool(denial)]
    )
    turn.set_value(lane.item, _TALLY, Value(text, task.tick(), "note"))


def tally(task: Task, item: Item | None) -> Tally:
    """A task-scoped step counts for every item."""
    found = sorted((_tally_of(task, owner) for owner in {None, item}), key=lambda each: each[0])
    return found[-1][1]._replace(denials=sum(each.denials for _, each in found))


def remove_home_if_done(turn: Turn) -> None:
    """A failed task keeps its directory, since it can be resumed."""
    task = turn.task
    is_done = task.status in ("completed", "cancelled") and not task.runs and not task.errands
    if is_done and task.plan.has_private_directory and _removal_note(task) not in task.values:
        request = RemoveTaskHome(work_dir=task.plan.workspace.work_dir)
        turn.ask(Lane(todo=[Job("remove_home")]), request)


def note_home_removed(turn: Turn, lane: Lane, answer: Answer) -> None:
    turn.set_value(None, _removal_note(turn.task), Value("", turn.task.tick(), "note"))
    if answer.error:
        turn.emit("task_directory_kept", error=answer.error)


def _removal_note(task: Task) -> str:
    """A task that is resumed from another inherits its variables, but not this."""
    return f"sandbox:home_removed:{task.id}"


def _tally_of(task: Task, item: Item | None) -> tuple[int, Tally]:
    if value := (item or task).values.get(_TALLY):
        cycle, *counts = json.loads(value.text)
        if cycle == task.position.cycle_began_at:
            return value.at, Tally(*counts)
    return 0, Tally()


def _emit(turn: Turn, lane: Lane, step: Step, run_id: str, denial: Denial) -> None:
    event = "sandbox_resource_exceeded" if denial.resource else "sandbox_denied"
    step_events.emit(
        turn,
        "sandbox_network_blocked" if denial.reason.startswith("network") else event,
        lane,
        step,
        agent_id=lane.job.agent or "builtin",
        run_id=run_id,
        execution_profile=turn.task.plan.profile_of(step),
        reason_code=denial.reason,
        resource_kind=denial.resource,
        network_target=denial.network_target,
        stderr_excerpt=denial.stderr_excerpt,
        backend="bubblewrap",
    )
