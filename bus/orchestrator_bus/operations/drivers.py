"""What the scheduler and a worker say about the run of a model driver."""

from dataclasses import dataclass, field
from typing import Any, Literal

Provider = Literal["claude", "codex", "gemini"]
PermissionMode = Literal["governed", "ask", "deny"]
Reason = Literal[
    "auth",
    "rate_limited",
    "usage_limit",
    "billing",
    "overloaded",
    "max_turns",
    "budget",
    "session_not_found",
    "no_result",
    "error",
]


@dataclass
class Usage:
    input_tokens: int = 0
    output_tokens: int = 0
    cost_usd: float | None = None  # None if the driver reports no cost.


@dataclass
class ProviderSession:
    """A conversation that an agent program keeps, and can continue. Its id is never shown."""

    id: str
    totals: Usage = field(default_factory=Usage)  # As the program last counted them.
    owner: str = ""  # The task whose private state directory holds it.


@dataclass
class DriverCall:
    provider: Provider
    binary: str
    permission_mode: PermissionMode = "governed"
    model: str | None = None
    max_turns: int | None = None
    budget_cap_usd: float | None = None
    thinking_tokens: int | None = None
    reasoning_effort: str | None = None
    allowed_tools: list[str] = field(default_factory=list)
    raw_args: list[str] = field(default_factory=list)
    asks: bool = False  # Whether permission requests go to Attention.
    hosts_tools: bool = False
    is_confined: bool = False  # Our sandbox restricts its writes, so its own need not.
    session: ProviderSession | None = None  # To continue.
    was_cut_short: bool = False  # That session already has this step's prompt.
    needs_session: bool = False  # If it is gone, fail and do not begin a new one.


@dataclass
class DriverEnd:
    reason: Reason | None = None  # Why it failed.
    retry_at: float | None = None  # When its provider said that a limit ends.
    session: ProviderSession | None = None
    usage: Usage | None = None  # Of this run alone.
    denied_tools: list[str] = field(default_factory=list)


@dataclass
class DriverEvent:
    type: str
    payload: dict[str, Any]
