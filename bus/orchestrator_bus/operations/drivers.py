"""What the scheduler and a worker say about the run of a model driver."""

from dataclasses import dataclass, field
from typing import Any, Literal, TypedDict

from orchestrator_bus.access import Access
from orchestrator_bus.operation import Operation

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
LIMITS: tuple[Reason, ...] = ("rate_limited", "usage_limit", "overloaded")
LOGIN_FAILURES: tuple[Reason, ...] = ("auth", "billing")


@dataclass
class Usage:
    input_tokens: int = 0
    output_tokens: int = 0
    cost_usd: float | None = None  # None if the driver reports no cost.

    def __add__(self, other: "Usage") -> "Usage":
        costs = [each for each in (self.cost_usd, other.cost_usd) if each is not None]
        return Usage(
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            round(sum(costs), 8) if costs else None,
        )

    def __sub__(self, other: "Usage") -> "Usage":
        cost_usd = self.cost_usd and round(max(self.cost_usd - (other.cost_usd or 0), 0), 8)
        return Usage(
            max(self.input_tokens - other.input_tokens, 0),
            max(self.output_tokens - other.output_tokens, 0),
            cost_usd,
        )


@dataclass
class ProviderSession:
    """A conversation that an agent program keeps, and can continue. Its id is never shown."""

    id: str
    totals: Usage = field(default_factory=Usage)  # As the program last counted them.


@dataclass
class Toolbox:
    """The coordination tools that a run hosts, and what they have to know."""

    names: list[str]
    step: str
    test_targets: dict[str, str]
    ticket_dir: str
    document: str  # Whose tickets it reads and writes.
    ticketed: list[
        str
    ]  # The targets that the step has a ticket for, and that have not passed since.
    refusals: dict[str, str] = field(default_factory=dict)  # Why a tool makes no sense here.
    generated: list[str] = field(default_factory=list)  # Item ids, from a run that was cut short.
    most_items: int = 0
    may_replace: bool = False
    reserved: list[str] = field(default_factory=list)  # Names that no item's variable may have.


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
    tools: Toolbox | None = None
    is_sandboxed: bool = False
    is_confined: bool = False  # Our sandbox restricts its writes, so its own need not.
    session: ProviderSession | None = None  # To continue.
    forebear: str | None = None  # The task whose sessions this one begins with.
    was_cut_short: bool = False  # An earlier run of this step may have changed files.


@dataclass
class DriverEnd:
    reason: Reason | None = None  # Why it failed.
    retry_at: float | None = None  # When its provider said that a limit ends.
    session: ProviderSession | None = None
    usage: Usage | None = None  # Of this run alone.
    denied_tools: list[str] = field(default_factory=list)
    has_stale_login: bool = False  # It was renewed during the run, so another run would have it.


@dataclass
class DriverEvent:
    type: str
    payload: dict[str, Any]


class Narrate(Operation[dict[str, str]], name="worker.narrate", access=Access.WORKER):
    """Store a run's events. The reply has the Attention item of each permission request."""

    run: str
    first: int  # How many came before these.
    events: list[DriverEvent]
    session: ProviderSession | None = None


class ProgramProblem(TypedDict):
    rule: str
    message: str
    remedy: str


class CheckProgram(
    Operation[ProgramProblem | None],
    name="worker.check_program",
    service="worker",
    access=Access.SERVICE,
):
    """Say whether an agent program is missing or too old."""

    provider: Provider
    binary: str
