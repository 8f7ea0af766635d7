"""`depends_on`: the order among the steps of one task-scoped segment."""

from collections.abc import Collection, Sequence
from graphlib import CycleError, TopologicalSorter
from itertools import groupby

from orchestrator_core.manifests.report import Report
from orchestrator_core.manifests.step import Step


def waits_for(steps: Sequence[Step]) -> dict[str, list[str]]:
    """What each step of a segment waits for: those that it names, or else the one before it."""
    before = [[], *([step.id] for step in steps)]
    return {
        step.id: before[index] if step.depends_on is None else step.depends_on
        for index, step in enumerate(steps)
    }


def graphs(steps: Sequence[Step]) -> list[dict[str, list[str]]]:
    return [waits_for(segment) for segment in _segments(steps)]


def narrow(steps: Sequence[Step], chosen: Collection[str]) -> list[Step]:
    """The chosen steps. One that waited for a step that is left out waits for what that did."""
    rewired: dict[str, Step] = {}
    places = {step.id: at for at, step in enumerate(steps)}
    earlier: list[Step] = []  # The chosen steps of the segment before.
    for segment in _segments(steps) if any(step.depends_on is not None for step in steps) else ():
        graph = waits_for(segment)
        for step_id in TopologicalSorter(graph).static_order():
            nearest = (e for d in graph[step_id] for e in ([d] if d in chosen else graph[d]))
            graph[step_id] = list(dict.fromkeys(nearest))
        if not (kept := [step for step in segment if step.id in chosen]):
            continue
        between = steps[places[earlier[-1].id] : places[kept[0].id]] if earlier else []
        if any(step.id in chosen and step.effective_scope == "item" for step in between):
            earlier = []
        # With no item-scoped step left between them two segments become one, and keep their order.
        implied = waits_for([*earlier[-1:], *kept])
        for step in kept:
            needed = graph[step.id] or [each.id for each in earlier]
            if needed != implied[step.id]:
                rewired[step.id] = step.model_copy(update={"depends_on": needed})
        earlier = kept
    return [rewired.get(step.id, step) for step in steps if step.id in chosen]


def check_dependencies(steps: Sequence[Step], report: Report) -> None:
    places = {step.id: ("steps", index, "depends_on") for index, step in enumerate(steps)}
    found = graphs(steps)
    in_graphs = {step_id for graph in found for step_id in graph}
    for step in steps:
        if step.depends_on is not None and step.id not in in_graphs:
            message = "is only for task-scoped steps that are neither guards nor `init_once`"
            report.error("invalid_value", places[step.id], message, "Remove it.")
    for graph in found:
        for step_id, others in graph.items():
            for other in (each for each in others if each not in graph):
                where = "the same task-scoped segment" if other in places else "this workflow"
                message = f"of step '{step_id}' names '{other}', which is not a step of {where}"
                remedy = "Name a step with no item-scoped step between the two."
                report.error("unknown_reference", places[step_id], message, remedy)
        try:
            TopologicalSorter(graph).prepare()
        except CycleError as error:
            circle = error.args[1][::-1]
            message = f"goes round in a circle: {' -> '.join(circle):.500}"
            remedy = "Remove a dependency. A step without `depends_on` waits for the one before it."
            report.error("dependency_cycle", places[circle[0]], message, remedy)


def _segments(steps: Sequence[Step]) -> list[list[Step]]:
    """A disabled step keeps its place among task-scoped steps, but parts none of them."""
    in_cycle = (
        step
        for step in steps
        if not step.guards
        and step.mode != "init_once"
        and (step.enabled or step.effective_scope == "task")
    )
    groups = groupby(in_cycle, lambda step: step.effective_scope)
    return [list(group) for scope, group in groups if scope == "task"]
