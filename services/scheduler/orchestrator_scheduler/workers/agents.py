"""How busy each agent is."""

from collections import Counter
from itertools import count

from orchestrator_core.manifests.agent import Agent
from orchestrator_scheduler.engine.selection import Candidate
from orchestrator_scheduler.resources.catalog import Catalog


class AgentLoad:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._turns = count(1)
        self._last_chosen: dict[tuple[str, str], int] = {}
        self.in_flight: Counter[tuple[str, str]] = Counter()

    def candidates(self, project: str, capability: str) -> list[Candidate]:
        return [
            Candidate(
                name,
                agent,
                self.in_flight[project, name],
                self._last_chosen.get((project, name), 0),
            )
            for name, agent in self._catalog.specs(project, Agent).items()
            if agent.enabled and capability in agent.capabilities
        ]

    def began(self, project: str, agent: str) -> None:
        self.in_flight[project, agent] += 1
        self._last_chosen[project, agent] = next(self._turns)

    def ended(self, project: str, agent: str) -> None:
        self.in_flight[project, agent] -= 1
