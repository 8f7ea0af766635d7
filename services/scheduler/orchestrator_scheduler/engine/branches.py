"""`depends_on`: a task-scoped segment with one lane, or branch, for each step.

Without `depends_on`, a segment has a single branch, which takes all of its steps.
"""

from orchestrator_core.manifests.step import Step
from orchestrator_scheduler.engine.state import Lane, Task

# `Position.branches` has one of these for each.
_OPEN, _PASSED, _FAILED, _AFTER_FAILURE = ".oxa"


def not_begun(task: Task) -> list[Lane]:
    """The branches that can begin. For the others, count what they wait for."""
    position, needs = task.position, task.segment.needs or [[]]
    ends = position.branches = position.branches or _OPEN * len(needs)
    blockers, begun = task.traffic.blockers, {lane.branch for lane in position.lanes}
    for branch, needed in enumerate(needs):
        blockers[branch] = sum(ends[each] == _OPEN for each in needed)
    still_open = (at for at, end in enumerate(ends) if end == _OPEN and at not in begun)
    return [Lane(branch=branch) for branch in still_open if not blockers[branch]]


def finish(task: Task, lane: Lane) -> None:
    position, traffic, at = task.position, task.traffic, lane.branch
    end = _FAILED if lane.failed else _AFTER_FAILURE if follows_failure(task, lane) else _PASSED
    position.branches = position.branches[:at] + end + position.branches[at + 1 :]
    position.lanes.remove(lane)
    for branch in task.segment.frees[at] if task.segment.frees else ():
        traffic.blockers[branch] -= 1
        if not traffic.blockers[branch]:
            traffic.waiting.append(Lane(branch=branch))


def follows_failure(task: Task, lane: Lane) -> bool:
    """Whether a step that this branch waited for failed, directly or not."""
    return any(end != _PASSED for end in _dependency_ends(task, lane))


def names_failure(task: Task, lane: Lane, step: Step) -> bool:
    return bool(step.depends_on) and _FAILED in _dependency_ends(task, lane)


def _dependency_ends(task: Task, lane: Lane) -> list[str]:
    needs = task.segment.needs
    return [task.position.branches[each] for each in needs[lane.branch]] if needs else []
