"""Which agent takes a step."""

from collections.abc import Sequence
from typing import NamedTuple

from orchestrator_core.manifests.agent import Agent


class Candidate(NamedTuple):
    """An enabled agent with the step's capability."""

    name: str
    agent: Agent
    in_flight: int = 0
    last_chosen: int = 0  # Higher is more recent.


def choose(candidates: Sequence[Candidate]) -> Candidate | None:
    """The cheapest wins. Equals take turns, so selection is repeatable."""
    return min(
        candidates,
        key=lambda each: (each.agent.metadata.cost, each.in_flight, each.last_chosen, each.name),
        default=None,
    )
