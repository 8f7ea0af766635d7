"""Agents at work: their load and health, and taking them out of service."""

from typing import Literal, TypedDict

from orchestrator_bus.access import Access
from orchestrator_bus.operation import Operation
from orchestrator_bus.operations.daemon import Message


class AgentState(TypedDict):
    name: str
    enabled: bool
    lifecycle_state: Literal["active", "cordoned", "draining", "drained"]
    in_flight_items: int
    capabilities: list[str]
    drain_requested_at: str | None
    is_healthy: bool
    diseased_until: str | None
    limited_until: str | None  # Set while it rests at its provider's limit.
    consecutive_errors: int


class ListAgents(Operation[list[AgentState]], name="agent.list", access=Access.READ_ONLY):
    """List a project's agents with their state."""

    project: str | None = None


class CordonAgent(Operation[Message], name="agent.cordon", access=Access.OPERATOR, target="agent"):
    """Give an agent no new steps."""

    agent: str
    project: str | None = None


class UncordonAgent(
    Operation[Message], name="agent.uncordon", access=Access.OPERATOR, target="agent"
):
    """Put an agent back in service, and clear its health record."""

    agent: str
    project: str | None = None


class DrainAgent(Operation[Message], name="agent.drain", access=Access.OPERATOR, target="agent"):
    """Give an agent no new steps. It is `drained` once those that it has are over."""

    agent: str
    project: str | None = None
    force: bool = False  # Kill them. Each then counts as lost.
