"""What a task's history says: its timeline, the evidence, its trace, and handoffs.

A `task` field takes an id or any unique prefix of one. A cursor here is opaque text.
"""

from dataclasses import field
from typing import Any, Literal, TypedDict

from orchestrator_bus.access import Access
from orchestrator_bus.operation import Operation

Category = Literal[
    "goal",
    "test",
    "step",
    "cycle",
    "completion",
    "failure",
    "tool",
    "artifact",
    "recovery",
    "session",
    "source",
    "human_action",
    "lifecycle",
]
EntryStatus = Literal["running", "completed", "failed", "skipped"]
EvidenceKind = Literal["command_run", "test", "log", "artifact", "session", "checkpoint"]
Severity = Literal["error", "warning", "info"]
Escalation = Literal["intervene", "attention", "notice"]

MOST_ENTRIES = 200


class Actor(TypedDict):
    type: Literal["human", "agent", "system"]
    id: str


class Evidence(TypedDict):
    kind: EvidenceKind
    label: str
    uri: str
    content_type: str
    digest: str | None  # Of what never changes once it is stored.
    redacted: bool


class Entry(TypedDict):
    id: str
    task_id: str
    occurred_at: str
    category: Category
    title: str
    summary: str
    status: EntryStatus | None
    actor: Actor | None
    step_id: str | None
    task_item_id: str | None
    command_run_id: str | None
    session_id: str | None
    checkpoint_id: str | None
    source_event_id: str | None
    evidence: list[Evidence]
    raw_event_ids: list[int]
    projection_version: int


class TurningPoint(TypedDict):
    last_success: (
        Entry | None
    )  # Before that failure. Another item's counts only if there is no other.
    first_failure: Entry


class Timeline(TypedDict):
    entries: list[Entry]
    next_cursor: str | None
    has_more: bool
    snapshot_max_event_id: int
    projection_version: int
    history_pruned: bool
    task_status: str
    turning_point: TurningPoint | None


class TimelineChanges(TypedDict):
    entries: list[Entry]  # Each is new, or takes the place of the one with its id.
    snapshot_max_event_id: int
    history_pruned: bool
    cursor: str
    done: bool


class OpenedEvidence(TypedDict):
    uri: str
    task_id: str
    content_type: str
    details: dict[str, Any]  # Of a run or a checkpoint.
    text: str
    truncated: bool  # Whether earlier output is left out.
    expired: bool  # Whether retention has removed the output.
    redacted: bool


class Anomaly(TypedDict):
    rule: str
    severity: Severity
    escalation: Escalation
    message: str
    at: str


class TracedStep(TypedDict):
    step_id: str
    scope: str
    item_id: str | None
    anchor_item_id: str | None  # The item that a task-scoped step is filed under.
    started_at: str
    ended_at: str | None
    exit_code: int | None
    agent_id: str | None
    duration_secs: float | None
    skipped: bool
    skip_reason: str | None
    item: str | None  # Its path.
    command_run_id: str | None


class TracedCycle(TypedDict):
    cycle: int  # 0 for the steps before the first cycle.
    started_at: str | None  # None for the rest of the cycle that the page before ended in.
    ended_at: str | None
    steps: list[TracedStep]


class TraceSummary(TypedDict):
    total_cycles: int
    total_steps: int
    total_commands: int
    failed_commands: int
    anomaly_counts: dict[Severity, int]  # Also of those that are not listed.
    wall_time_secs: float | None


class TraceOverview(TypedDict):
    task_id: str
    status: str
    anomalies: list[Anomaly]  # The first 100 of each rule.
    graph_runs: list[dict[str, Any]]  # The newest adaptive plans.
    build_version: str
    history_pruned: bool
    summary: TraceSummary


class TracePage(TypedDict):
    overview: TraceOverview | None  # On the first page only.
    cycles: list[TracedCycle]
    cursor: str
    done: bool


class Outcome(TypedDict):
    step_id: str | None
    task_item_id: str | None
    command_run_id: str | None
    exit_code: int | None
    reason: str | None


class Milestone(TypedDict):
    event_type: str
    created_at: str
    summary: Outcome


class State(TypedDict):
    status: str
    cycle: int


class Briefing(TypedDict):
    goal: str
    current_state: State
    last_success: Milestone | None
    failure: Milestone | None
    test_evidence: list[Milestone]
    changed_files: list[str]
    constraints: list[str]
    decisions: list[str]
    open_questions: list[str]
    recommendations: list[str]


class Handoff(TypedDict):
    id: str
    task_id: str
    source_event_cursor: int
    projection_version: int
    briefing: Briefing
    content_hash: str
    state_version: str
    generated_by: str
    created_at: str


class HandoffMade(TypedDict):
    """Without the briefing: a mutation's reply is kept for good, and would outlive the task."""

    id: str
    task_id: str
    content_hash: str
    request_id: str


class GetTimeline(
    Operation[Timeline], name="task.timeline", access=Access.READ_ONLY, for_runs=True
):
    """Read a page of what a task did, oldest first."""

    task: str
    categories: list[Category] = field(default_factory=list)  # Empty means all.
    limit: int = field(default=50, metadata={"ge": 1, "le": MOST_ENTRIES})
    cursor: str | None = None
    # Also look for the first failure of a task that has not completed, in its first 10,000 events.
    turning_point: bool = False


class FollowTimeline(
    Operation[TimelineChanges], name="task.follow_timeline", access=Access.READ_ONLY, for_runs=True
):
    """Read a task's timeline and then its changes, until the task has ended."""

    task: str
    categories: list[Category] = field(default_factory=list)
    wait_secs: float = field(default=10, metadata={"ge": 0, "le": 30})
    cursor: str | None = None


class OpenEvidence(
    Operation[OpenedEvidence], name="task.evidence", access=Access.READ_ONLY, for_runs=True
):
    """Read what an evidence URI points at: redacted, and at most its last 64 KiB."""

    uri: str


class TraceTask(Operation[TracePage], name="task.trace", access=Access.READ_ONLY, for_runs=True):
    """Read a task's anomalies, and its steps cycle by cycle."""

    task: str
    cursor: str | None = None


class GenerateHandoff(
    Operation[HandoffMade],
    name="handoff.generate",
    access=Access.OPERATOR,
    target="task",
    reason_code="operator_handoff",
):
    """Store a briefing on a task as of one of its events, unless it is stored already."""

    task: str
    cursor: int | None = None  # An event id; by default the latest.


class GetHandoff(Operation[Handoff], name="handoff.get", access=Access.READ_ONLY, for_runs=True):
    """Read a stored briefing."""

    id: str
