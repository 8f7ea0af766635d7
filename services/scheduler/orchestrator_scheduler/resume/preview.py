"""What a resume would do, found by giving its input to copies of the task and walking them.

The *likely* walk has every step succeed. Real steps fail, and prehooks answer otherwise, so what
could be repeated is taken from the *widest* walk, in which nothing keeps a step from running.
"""

import asyncio
import time
from dataclasses import dataclass, field, replace

from orchestrator_bus.operations.resume import Mode
from orchestrator_bus.operations.workers import Assignment
from orchestrator_core.manifests.agent import Agent
from orchestrator_core.manifests.policy import RunnerPolicy
from orchestrator_core.manifests.step import Step, walk
from orchestrator_scheduler.engine import advance, inputs, traffic
from orchestrator_scheduler.engine.effects import Effects
from orchestrator_scheduler.engine.plan import PLANNER, Plan
from orchestrator_scheduler.engine.selection import Candidate
from orchestrator_scheduler.engine.state import Run, Task
from orchestrator_scheduler.resume import boundaries, stand_ins
from orchestrator_scheduler.resume.boundaries import Place
from orchestrator_scheduler.resume.lost_variables import set_by
from orchestrator_scheduler.resume.past import Owner
from orchestrator_scheduler.resume.situation import Situation
from orchestrator_scheduler.tasks.walk import Walk
from orchestrator_scheduler.workers.fleet import Fleet

MOST_STARTS = 30_000  # In one walk.


@dataclass
class Trail:
    """Where a walk went."""

    task: Task
    started: dict[str, set[Owner]] = field(default_factory=dict)  # By step id, in order.
    skipped: dict[str, str] = field(default_factory=dict)  # Each step's first reason.
    starts: int = 0

    @property
    def is_full(self) -> bool:
        return self.starts >= MOST_STARTS

    def tell(self, effects: Effects) -> None:
        for kind, _, about, _ in effects.events:
            if kind.endswith("step_started"):
                self.started.setdefault(about["step"], set()).add(about["item"])
                self.starts += 1
            elif kind == "step_skipped":
                self.skipped.setdefault(about["step"], about["reason"])

    def tell_run(self, run: Run, assignment: Assignment, exit_code: int) -> None:
        """Its event has said all that matters."""


@dataclass
class Preview:
    likely: Trail
    possible: list[str]  # The other steps that may run.
    repeated: list[Step]  # Those that may run again, and are not replay-safe.


def input_for(task: Task, place: Place, mode: Mode) -> inputs.Input:
    """What the engine is given. `Inherit` is for a new task, made by `child_plan`."""
    if mode == "continue_task":
        return inputs.Start()
    if mode == "retry_item":
        assert place.item
        return inputs.RetryFrom(place.item.order_no, place.step_id)
    return inputs.Inherit(task, place.step_id, place.item, mode == "resume_provider_session")


def child_plan(parent: Task, place: Place, plan_id: str) -> Plan:
    ids = {"resume_plan_id": plan_id, "resume_boundary_id": boundaries.id_of(parent, place)}
    variables = parent.plan.variables | ids
    return replace(
        parent.plan, variables=variables, line=parent.line, branch=parent.branch, forebear=parent.id
    )


async def preview(
    situation: Situation, fleet: Fleet, place: Place, mode: Mode, plan_id: str
) -> Preview:
    """It may raise NoWorker."""

    def resumed() -> Trail:
        task, item = stand_ins.copy_of(situation.task, place.item)
        given = input_for(task, Place(place.step_id, item), mode)
        if isinstance(given, inputs.Inherit):
            plan = child_plan(situation.task, place, plan_id)
            task = Task(task.id, task.project, task.workspace, task.workflow, plan)
        traffic.line_up(task)
        advance(task, given, time.time())
        return Trail(task)

    plan = situation.task.plan
    likely, widest = await asyncio.to_thread(lambda: (resumed(), resumed()))
    stand_ins.make_widest(widest.task)
    _add_retried_chains(widest)
    await Walk(widest.task, fleet, _anyone(plan), RunnerPolicy(), widest).go()
    made_up = (set_by(step) for step in plan.steps if step.id in widest.started)
    stand_ins.make_likely(likely.task, set().union(*made_up))
    # An agent that is busy or cordoned only makes a step wait.
    agents = [Candidate(name, agent) for name, agent in situation.agents.items()]
    await Walk(likely.task, fleet, agents, situation.runner, likely).go()
    possible = [each for each in widest.started if each not in likely.started]
    return Preview(likely, possible, await asyncio.to_thread(_repeated, situation, widest))


def _anyone(plan: Plan) -> list[Candidate]:
    """An agent for every step, since the one that is missing now may be applied later."""
    capabilities = [step.capability for step in plan.step_by_id.values()]
    agent = Agent(command="true", capabilities=sorted(set(capabilities)))
    names = {each.agent_id for each in plan.workflow.dynamic_steps}
    names.add(plan.workflow.adaptive.planner_agent)
    return [Candidate(name, agent) for name in sorted({each or "anyone" for each in names})]


def _add_retried_chains(trail: Trail) -> None:
    """Should a chain that was paused half way fail, its `retry` begins with its first step."""
    task = trail.task
    for lane in (*task.position.lanes, *(item.lane for item in task.items)):
        chains = (task.step_of(job) for job in lane.todo if job.kind == "end_chain")
        for _, step in walk([each for each in chains if each.retry], only_enabled=True):
            trail.started.setdefault(step.id, set()).add(lane.item.path if lane.item else None)


def _repeated(situation: Situation, widest: Trail) -> list[Step]:
    plan, begun = situation.task.plan, situation.past.begun
    paths = {None, *(item.path for item in situation.task.items)}
    planned_for = widest.started.get(plan.step_by_id[PLANNER].id, set())

    def has_run(step_id: str, owners: set[Owner]) -> bool:
        # An item that the walk made up may turn out to be any that has been there before.
        is_any = widest.is_full or not owners <= paths
        return is_any or any(step_id in begun.get(each, ()) for each in owners)

    steps = {step.id: step for step in plan.step_by_id.values()}
    found = []
    for step_id in sorted(situation.begun_steps, key=lambda e: (plan.order.get(e, 2**31), e)):
        step = steps.get(step_id) or plan.node_step({"id": step_id, "step_type": step_id})
        owners = widest.started.get(step_id, set())
        if step.mode == "agent":  # A planner may ask for any of these.
            owners = owners | planned_for
        if has_run(step_id, owners) and not situation.side_effects(step).is_replay_safe:
            found.append(step)
    return found
