"""Which agent takes a step."""

from collections.abc import Sequence
from typing import NamedTuple

from orchestrator_core.manifests.agent import Agent
from orchestrator_core.manifests.workspace import Workspace
from orchestrator_core.times import format_time
from orchestrator_scheduler.engine.health import AgentRecord, policy_for
from orchestrator_scheduler.engine.state import Need, Shortage

_FORCED = {"performance": "performance_first", "quality": "success_rate_weighted"}


class Environment(NamedTuple):
    """An agent's `env`, with what it takes from stores filled in."""

    values: dict[str, str] = {}
    secrets: list[str] = []  # Those of the values that must be masked.
    error: str | None = None


class Candidate(NamedTuple):
    name: str
    agent: Agent
    record: AgentRecord = AgentRecord()
    environment: Environment = Environment()
    in_flight: int = 0
    last_chosen: int = 0  # Higher is more recent.


def choose(
    agents: Sequence[Candidate], need: Need, preference: str, workspace: Workspace, now: float
) -> Candidate | Shortage | None:
    """The best that is free; or why to wait for one; or None if waiting would be in vain."""
    capability, only = need
    free, shortages = [], []
    for each in agents:
        if (
            each.agent.enabled
            and capability in each.agent.capabilities
            and only in (None, each.name)
        ):
            if shortage := _shortage(each, capability, workspace, now):
                shortages.append(shortage)
            else:
                free.append(each)
    if free:  # Equals take turns, so selection is repeatable.
        return min(
            free, key=lambda e: (-score(e, preference, now), e.in_flight, e.last_chosen, e.name)
        )
    if not shortages:
        return None
    reasons = "; ".join(each.reason for each in shortages[:5])
    until = min((each.until for each in shortages if each.until), default=None)
    ill = tuple(name for each in shortages for name in each.ailing)
    return Shortage(f"an agent with the capability '{capability}' ({reasons})", until, ill)


def score(candidate: Candidate, preference: str, now: float) -> float:
    agent, health = candidate.agent, candidate.record.health
    runs = health.overall.runs
    cheapness = 100 - agent.metadata.cost
    success = 100 * health.overall.successes / runs if runs else 100
    speed = min(100, 60_000 * runs / health.total_ms) if health.total_ms else 100
    load = min(50, 10 * candidate.in_flight)
    illness = 100 if health.is_quarantined(now) else 15 * health.consecutive_errors
    match _FORCED.get(preference, agent.selection.strategy):
        case "cost_based":
            return cheapness
        case "success_rate_weighted":
            return 0.2 * cheapness + 0.8 * success
        case "performance_first":
            return 0.2 * cheapness + 0.2 * success + 0.6 * speed
        case "load_balanced":
            return 0.2 * cheapness + 0.3 * success + 0.5 * (100 - load)
        case "capability_aware":
            return 0.15 * cheapness + 0.35 * success + 0.2 * speed - min(illness, 50)
    weights = agent.selection.weights
    merit = weights.cost * cheapness + weights.success_rate * success + weights.performance * speed
    return merit - weights.load * load - illness


def _shortage(
    each: Candidate, capability: str, workspace: Workspace, now: float
) -> Shortage | None:
    record, limit = each.record, each.agent.max_concurrent
    if record.lifecycle != "active":
        return Shortage(
            f"{each.name} is {'cordoned' if record.lifecycle == 'cordoned' else 'drained'}"
        )
    if not record.health.is_fit_for(capability, policy_for(each.agent, workspace), now):
        until = record.health.diseased_until
        remedy = f"until {format_time(until)}, or `orchestrator agent uncordon {each.name}`"
        return Shortage(f"{each.name} is quarantined {remedy}", until, (each.name,))
    if record.health.is_limited(now):
        until = record.health.limited_until
        reason = f"{each.name} is at its provider's limit until {format_time(until)}"
        return Shortage(reason, until, (each.name,) * record.health.is_stuck)
    if limit and each.in_flight >= limit:
        return Shortage(f"{each.name} is at its max_concurrent of {limit}")
    return None
