"""The places that a task can go on from, and what each of them could repeat."""

from typing import NamedTuple

from orchestrator_core.manifests.step import Step
from orchestrator_core.manifests.workflow import SideEffects
from orchestrator_core.runtime.records import canonical_hash
from orchestrator_scheduler.engine.standing import Standing
from orchestrator_scheduler.engine.state import Item, Mark, Task
from orchestrator_scheduler.resume.situation import Situation


class Place(NamedTuple):
    step_id: str
    item: Item | None = None


def of_item(situation: Situation, item: Item) -> Place:
    return Place(_failed_at(situation, item).id, item)


def places(situation: Situation) -> list[Place]:
    """Those of the failed items that were wanted, and then those of the steps."""
    of_items = [of_item(situation, item) for item in situation.wanted_items]
    return of_items + [Place(step.id) for step in situation.task.plan.steps]


def id_of(task: Task, place: Place) -> str:
    key = [task.id, task.position.cycle, place.step_id, place.item and place.item.id]
    return f"bnd-{canonical_hash(key)[:16]}"


def deciding_step(situation: Situation, place: Place) -> Step:
    """The one with the strongest class, of the place's own and the later ones that have run."""
    cut, begun = situation.cut(place.step_id), situation.past.begun
    has_run = situation.begun_steps
    if place.item:
        has_run = begun.get(None, set()) | begun.get(place.item.path, set())
    plan = situation.task.plan
    counted = [
        step
        for step in (*cut.onward.values(), *plan.dynamic_steps)
        if step.id in has_run or any(each is cut.step for each in plan.lineage(step))
    ]
    return max(counted, key=lambda step: situation.side_effects(step).strength)


def explain(step_id: str, effects: SideEffects) -> str:
    if effects.is_declared:
        return f"step '{step_id}' is declared {effects.kind}"
    if effects.kind == "workspace_only":
        return f"step '{step_id}' declares no class, and its sandbox keeps it to the workspace"
    if effects.is_replay_safe:
        return f"step '{step_id}' runs no command"
    return f"step '{step_id}' declares no class, so it is taken as {effects.kind}"


def first_step(task: Task) -> Step:
    """Of a cycle, if the workflow has more than its set-up."""
    steps = task.plan.steps
    return next((step for step in steps if step.mode != "init_once"), steps[0])


def _failed_at(situation: Situation, item: Item) -> Step:
    task, plan = situation.task, situation.task.plan
    if situation.is_rolled_back:
        return first_step(task)
    found = [_step_of(task, mark) for mark in Standing(task, item).marks]
    found = [step for step in found if not step.chain_steps] or found
    for name in (task.position.sheet.held_back, item.sheet.held_back):
        found += [plan.step_by_id[name]] if name and name in plan.order else []
    if found:
        return min(found, key=lambda step: plan.order[step.id])
    jobs = (job for job in item.lane.todo[:1] if job.kind == "step" and job.subject in plan.order)
    if cut_short := next(jobs, None):
        return plan.step_by_id[cut_short.subject]
    # No step failed: a ticket is open, or a rule or an invariant was not met.
    return plan.item_steps[0] if plan.item_steps and item.finalized_in else first_step(task)


def _step_of(task: Task, mark: Mark) -> Step:
    """What is no step of the workflow, such as a dynamic one, is reached through its segment."""
    plan = task.plan
    if mark.order < len(plan.steps):
        return plan.steps[mark.order]
    passed = [each for each in plan.segments[: mark.segment + 1] if each.steps]
    return passed[-1].steps[0] if passed else first_step(task)
