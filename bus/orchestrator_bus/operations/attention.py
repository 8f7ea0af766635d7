"""The Attention queue.

An `attention_item` field takes an id or any unique prefix of one.
"""

from dataclasses import dataclass, field
from typing import Any, Literal, TypedDict

from orchestrator_bus.access import Access
from orchestrator_bus.operation import Operation, Page

Kind = Literal[
    "step_failed",
    "task_failed",
    "stalled",
    "retry_exhausted",
    "sandbox_denied",
    "approval_required",
    "agent_question",
    "policy_blocked",
    "degenerate_loop",
    "task_spawn_failed",
    "worker_lost",
    "agent_unavailable",
    "agent_login_failed",
    "worktree_kept",
    "low_confidence",
    "budget_threshold",
    "budget_exhausted",
    "inbox_projection_gap",
]
Severity = Literal["intervention", "attention"]
State = Literal["open", "claimed", "snoozed", "resolved"]


class Resolution(TypedDict):
    reason: str
    actor: str


class ActionInfo(TypedDict):
    id: str
    label: str
    required_role: str
    confirmation: Literal["required", "none"]
    input_schema: dict[str, Any]


class AttentionInfo(TypedDict):
    id: str
    project_id: str
    task_id: str | None
    task_item_id: str | None
    step_id: str | None
    session_id: str | None
    kind: Kind
    severity: Severity
    state: State
    title: str
    summary: str
    requested_decision: str
    assignee: str | None
    occurrence_count: int
    reopen_count: int
    version: int
    created_at: str
    updated_at: str
    last_occurred_at: str
    snoozed_until: str | None
    resolved_at: str | None
    resolution: Resolution | None
    source_event_id: str | None
    source_route_id: str | None
    actions: list[ActionInfo]


class AttentionChanged(AttentionInfo):
    request_id: str


class AttentionPage(Page):
    items: list[AttentionInfo]
    latest_change_id: int  # Follow from here, and nothing is missed.
    hidden_projects: list[str]  # Those whose inbox is switched off.


class Notification(TypedDict):
    dedupe_key: str
    title: str
    severity: Severity
    process_id: str | None
    deep_link: str


class AttentionDelta(TypedDict):
    kind: Literal["upsert", "remove", "reset_required"]
    change_id: int
    item: AttentionInfo | None
    notification: Notification | None


class DeltaPage(Page):
    deltas: list[AttentionDelta]


class Decision(TypedDict):
    approved: bool
    answer: str
    actor: str


@dataclass(kw_only=True, eq=False, repr=False)
class Filters:
    project: str | None = None  # None means all.
    state: State | Literal["all"] | None = None  # None means open and claimed.
    kind: Kind | None = None
    severity: Severity | None = None
    assignee: str | None = None  # `me`, `unassigned` or an actor.
    task: str | None = None


@dataclass(kw_only=True, eq=False, repr=False)
class Seen:
    attention_item: str
    expected_version: int  # So that nobody acts on an item that has changed since they read it.


class ListAttention(
    Operation[AttentionPage], Filters, name="attention.list", access=Access.READ_ONLY
):
    """List items: by severity; then mine, nobody's and others'; then the latest first."""

    limit: int = field(default=100, metadata={"ge": 1, "le": 500})
    cursor: int = field(default=0, metadata={"ge": 0, "le": 1_000_000})  # How many to pass over.


class FollowAttention(
    Operation[DeltaPage], Filters, name="attention.follow", access=Access.READ_ONLY
):
    """Read the changes after `cursor`, each with its item as it is now. This never ends."""

    cursor: int = field(default=0, metadata={"ge": 0, "lt": 2**63})
    wait_secs: float = field(default=20, metadata={"ge": 0, "le": 30})


class GetAttention(Operation[AttentionInfo], name="attention.get", access=Access.READ_ONLY):
    """Read an item."""

    attention_item: str


class ClaimAttention(
    Operation[AttentionChanged],
    Seen,
    name="attention.claim",
    access=Access.OPERATOR,
    target="attention_item",
    reason_code="operator_triage",
):
    """Say that the caller is seeing to an open item."""


class SnoozeAttention(
    Operation[AttentionChanged],
    Seen,
    name="attention.snooze",
    access=Access.OPERATOR,
    target="attention_item",
):
    """Take an item out of the queue until a time."""

    until: str  # RFC 3339.


class ResolveAttention(
    Operation[AttentionChanged],
    Seen,
    name="attention.resolve",
    access=Access.OPERATOR,
    target="attention_item",
):
    """Close an item, for the reason that the call gives. A step that waits on it is rejected."""


class ExecuteAction(
    Operation[AttentionChanged],
    Seen,
    name="attention.execute",
    access=Access.OPERATOR,
    target="attention_item",
    reason_code="operator_action",
):
    """Do one of an item's actions, and resolve it."""

    action: str
    input: dict[str, Any] = field(default_factory=dict)


class Asked(TypedDict):
    attention_id: str
    request_id: str


class AskQuestion(
    Operation[Asked],
    name="attention.ask",
    access=Access.OPERATOR,
    target="attention_item",
    for_runs=True,
):
    """For a step: put a question to a person."""

    question: str


class AwaitAnswer(
    Operation[Decision | None], name="attention.await", access=Access.READ_ONLY, for_runs=True
):
    """For a step: wait some seconds for the answer to its question. Its timeouts stand still."""

    attention_item: str
