"""Cutting a plan at a step: which steps a resume takes as done, and which it runs."""

from typing import NamedTuple

from orchestrator_core.manifests.step import Step, walk
from orchestrator_scheduler.engine.plan import Plan, Segment


class Cut(NamedTuple):
    step: Step
    before: dict[str, Step]  # By id, and in the plan's order, as is `onward`.
    onward: dict[str, Step]  # With the step itself, and the chains that it is in.


def cut_at(plan: Plan, step_id: str) -> Cut:
    """Guards are never left out: each cycle needs their decision."""
    lineage = plan.lineage(plan.step_by_id[step_id])
    segment = segment_of(plan, lineage[0])
    done = {step.id for step in plan.steps[: plan.order[step_id]]}
    if segment.needs:
        done -= {step.id for _, step in walk([e for e in segment.steps if e is not lineage[-1]])}
        done |= {step.id for _, step in walk(_done_in_graph(segment, lineage[-1]))}
    done -= {step.id for step in lineage}
    done -= {step.id for _, step in walk(plan.segments[plan.index_of("closing")].steps)}
    before = {step.id: step for step in plan.steps if step.id in done}
    return Cut(lineage[0], before, {step.id: step for step in plan.steps if step.id not in done})


def segment_of(plan: Plan, step: Step) -> Segment:
    top = plan.lineage(step)[-1]
    return next(each for each in plan.segments if any(step is top for step in each.steps))


def is_of_items(plan: Plan, step: Step) -> bool:
    return plan.lineage(step)[-1].effective_scope == "item"


def _done_in_graph(segment: Segment, top: Step) -> list[Step]:
    """What the step waits for, and what is written before it and waits for nothing that reruns."""
    at = next(index for index, step in enumerate(segment.steps) if step is top)
    needed = _reached(segment.needs, {at}) - {at}
    onward = _reached(segment.frees, set(range(at, len(segment.steps))) - needed)
    return [step for index, step in enumerate(segment.steps) if index not in onward]


def _reached(edges: list[list[int]], start: set[int]) -> set[int]:
    reached, left = set(start), list(start)
    while left:
        new = set(edges[left.pop()]) - reached
        reached |= new
        left += new
    return reached
