"""An agent's record: how its runs went, and whether it may take more."""

from dataclasses import dataclass, field
from typing import Literal

from orchestrator_bus.operations.drivers import DriverEnd
from orchestrator_bus.operations.workers import Exit, Result
from orchestrator_core.manifests.agent import Agent, HealthPolicy
from orchestrator_core.manifests.workspace import Workspace

_INFRASTRUCTURE = (Exit.SIGNALLED, Exit.NOT_STARTED, Exit.TIMED_OUT, Exit.STALLED)
_FIRST_REST_SECS = 30
_MANY_LIMITS = 6
_LONGEST_REST_SECS = 3600
_LATEST_RESET_SECS = 32 * 86_400


@dataclass
class Tally:
    runs: int = 0
    successes: int = 0

    def add(self, succeeded: bool) -> None:
        self.runs, self.successes = self.runs + 1, self.successes + succeeded


@dataclass
class Health:
    overall: Tally = field(default_factory=Tally)
    by_capability: dict[str, Tally] = field(default_factory=dict)
    total_ms: int = 0
    consecutive_errors: int = 0
    diseased_until: float | None = None
    limited_until: float = 0
    limits: int = 0  # In a row.

    def is_limited(self, now: float) -> bool:
        return now < self.limited_until

    @property
    def is_stuck(self) -> bool:
        """Whether it has met so many limits in a row that this may not pass by itself."""
        return self.limits >= _MANY_LIMITS

    def note_limit(self, report: DriverEnd, now: float) -> None:
        """Rest until the provider's reset, or else for twice as long as the last time."""
        if report.retry_at and report.retry_at > now:
            self.limited_until = min(report.retry_at, now + _LATEST_RESET_SECS)
        elif not self.is_limited(now):  # Runs that were under way together count once.
            first = _FIRST_REST_SECS * (10 if report.reason == "usage_limit" else 1)
            self.limited_until = now + min(first * 2 ** min(self.limits, 10), _LONGEST_REST_SECS)
            self.limits += 1

    def is_quarantined(self, now: float) -> bool:
        return self.diseased_until is not None and now < self.diseased_until

    def is_fit_for(self, capability: str, policy: HealthPolicy, now: float) -> bool:
        if not self.is_quarantined(now):
            return True
        tally = self.by_capability.get(capability, Tally())
        rate = tally.successes / tally.runs if tally.runs else 0
        return rate >= policy.capability_success_threshold

    def note(self, capability: str, result: Result, policy: HealthPolicy, now: float) -> bool:
        """Count a finished run, and say whether the agent's health has changed."""
        before = (self.is_quarantined(now), self.consecutive_errors)
        for tally in (self.overall, self.by_capability.setdefault(capability, Tally())):
            tally.add(result.exit_code == 0)
        self.total_ms, self.limits = self.total_ms + result.duration_ms, 0
        is_faulty = result.findings.invalid or result.findings.denial
        is_error = result.exit_code in _INFRASTRUCTURE or bool(is_faulty)
        self.consecutive_errors = self.consecutive_errors + 1 if is_error else 0
        if self.consecutive_errors >= policy.disease_threshold and policy.disease_duration_hours:
            self.diseased_until = now + 3600 * policy.disease_duration_hours
        return before != (self.is_quarantined(now), self.consecutive_errors)


@dataclass
class AgentRecord:
    spec_hash: str = ""  # The spec that `health` is about.
    health: Health = field(default_factory=Health)
    lifecycle: Literal["active", "cordoned", "draining"] = "active"
    drain_requested_at: float | None = None


def policy_for(agent: Agent, workspace: Workspace) -> HealthPolicy:
    """Each field is the agent's, else the workspace's, else the default."""
    if not agent.health_policy.model_fields_set:
        return workspace.health_policy
    return workspace.health_policy.model_copy(update=agent.health_policy.stored())
