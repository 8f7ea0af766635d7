"""All that a resume is judged by. Its task is a detached copy, so this can be done in a thread."""

from dataclasses import dataclass, field
from functools import cached_property

from orchestrator_core.manifests.agent import Agent
from orchestrator_core.manifests.policy import RunnerPolicy
from orchestrator_core.manifests.step import Step
from orchestrator_core.manifests.workflow import SideEffects, Workflow
from orchestrator_scheduler.engine.cuts import Cut, cut_at, is_of_items
from orchestrator_scheduler.engine.state import Item, Task
from orchestrator_scheduler.resume.past import Owner, Past, Ran


@dataclass
class Situation:
    task: Task  # It has only a sample of its items, but its counts are of all.
    past: Past
    agents: dict[str, Agent] = field(default_factory=dict)
    runner: RunnerPolicy = field(default_factory=RunnerPolicy)
    applied: Workflow | None = None
    busy: str | None = None  # A task of the family, perhaps this one, that is not at rest.
    is_overtaken: bool = False  # A newer task of the family exists.
    total_items: int = 0
    typical_items: list[Item] = field(default_factory=list)  # One for each way that items stand.
    wanted_items: list[Item] = field(default_factory=list)
    _cuts: dict[str, Cut] = field(default_factory=dict)

    def cut(self, step_id: str) -> Cut:
        if step_id not in self._cuts:
            self._cuts = {step_id: cut_at(self.task.plan, step_id)}  # Each is as long as the plan.
        return self._cuts[step_id]

    def side_effects(self, step: Step) -> SideEffects:
        return self.task.plan.side_effects(step, self.applied)

    def owner(self, step: Step, item: Item) -> Owner:
        return item.path if is_of_items(self.task.plan, step) else None

    def last_run(self, step: Step, item: Item) -> Ran | None:
        return self.past.last_run(self.owner(step, item), step)

    @property
    def is_rolled_back(self) -> bool:
        """Or about to be. Events expire, so the sheet is asked as well."""
        position = self.task.position
        is_due = any(job.kind == "roll_back" for lane in position.lanes for job in lane.todo)
        is_undone = position.sheet.began_in > position.cycle
        return self.past.is_rolled_back or is_undone or is_due or bool(position.cut)

    @cached_property
    def latest_of_steps(self) -> dict[str, Ran]:
        """Each step's latest run, for whichever item."""
        found: dict[str, Ran] = {}
        for of_owner in self.past.latest.values():
            for step_id, ran in of_owner.items():
                if step_id not in found or found[step_id].number < ran.number:
                    found[step_id] = ran
        return found

    @cached_property
    def begun_steps(self) -> set[str]:
        return set().union(*self.past.begun.values())

    @property
    def unfinished_items(self) -> int:
        return self.total_items - self.task.finished_items
