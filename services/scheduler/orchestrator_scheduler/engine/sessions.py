"""Provider sessions: which conversation of an agent program a step continues.

A sheet keeps the latest session of each step. Its `claim` says whether that step's next run
continues it: one that was cut short does, and so does one that a person has asked for. A step
with `sessionResume` takes over the latest session of any step.
"""

from collections.abc import Sequence
from dataclasses import replace

from orchestrator_bus.operations.drivers import ProviderSession
from orchestrator_bus.operations.workspaces import ANCHOR
from orchestrator_core.manifests.step import Step
from orchestrator_scheduler.engine.effects import Turn
from orchestrator_scheduler.engine.selection import Candidate
from orchestrator_scheduler.engine.state import Claim, Item, KeptSession, Lane, Run, Task


def of(task: Task, item: Item | None) -> dict[str, KeptSession]:
    """A task without items of its own is one piece of work, whatever its steps' scopes."""
    return task.sheet(None if item and item.path == ANCHOR else item).sessions


def claimed(task: Task, item: Item | None, step: Step) -> KeptSession | None:
    kept = of(task, item).get(step.id)
    return kept if kept and kept.claim else None


def pin_agent(turn: Turn, lane: Lane, step: Step, agents: Sequence[Candidate]) -> None:
    """Have a step wait for the agent whose session it continues, as long as that makes sense."""
    task, sessions = turn.task, of(turn.task, lane.item)
    if lane.job.data.pop("only_agent", None) or sessions:
        turn.changed(lane.item)
    if not sessions:
        return
    able = {each.name for each in agents if _may_continue(each, step, turn.now)}
    if step.behavior.driverRequirements.sessionResume and not claimed(task, lane.item, step):
        in_use = {each.session.id for each in sessions.values() if each.claim}
        free = (e for e in sessions.values() if e.agent in able and e.session.id not in in_use)
        if latest := max(free, key=lambda each: each.at, default=None):
            sessions[step.id] = replace(latest, claim="wanted")
    kept = claimed(task, lane.item, step)
    if kept and (kept.agent in able or kept.claim == "needed"):
        lane.job.data["only_agent"] = kept.agent


def note_chosen(task: Task, run: Run) -> None:
    if (kept := claimed(task, run.item, run.step)) and kept.agent != run.agent:
        del of(task, run.item)[run.step.id]


def keep(turn: Turn, run: Run, session: ProviderSession) -> None:
    task, sessions = turn.task, of(turn.task, run.item)
    for each in sessions.values():  # The totals of a session belong to all that share it.
        if each.session.id == session.id:
            each.session = session
    kept = claimed(task, run.item, run.step)
    claim = kept.claim if kept else "wanted"
    sessions[run.step.id] = KeptSession(str(run.agent), session, task.tick(), claim)
    turn.changed(run.item)


def release(task: Task, run: Run) -> None:
    if kept := claimed(task, run.item, run.step):
        kept.claim = None


def forget(task: Task, item: Item | None, gone: ProviderSession) -> None:
    sessions = of(task, item)
    for step_id in [name for name, each in sessions.items() if each.session.id == gone.id]:
        del sessions[step_id]


def handed_on(sessions: dict[str, KeptSession], claim: Claim | None) -> dict[str, KeptSession]:
    return {step_id: replace(each, claim=claim) for step_id, each in sessions.items()}


def _may_continue(candidate: Candidate, step: Step, now: float) -> bool:
    agent, record = candidate.agent, candidate.record
    gives_way = agent.on_usage_limit == "switch" and record.health.is_limited(now)
    is_out = record.lifecycle != "active" or record.health.is_quarantined(now) or gives_way
    return agent.enabled and step.capability in agent.capabilities and not is_out
