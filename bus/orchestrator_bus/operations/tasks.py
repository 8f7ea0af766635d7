"""Tasks: making them, steering them and reading what they did.

A `task` field takes an id or any unique prefix of one.
"""

from dataclasses import dataclass, field
from typing import Any, Literal, TypedDict

from orchestrator_bus.access import Access
from orchestrator_bus.operation import Operation, Page
from orchestrator_bus.operations.agents import AgentState

TaskStatus = Literal["created", "pending", "running", "paused", "completed", "failed", "cancelled"]

MOST_USD, MOST_TOKENS = 10**9, 10**15  # In a budget.


class TaskSummary(TypedDict):
    id: str
    name: str
    status: TaskStatus
    goal: str  # Cut after 4,000 characters, except in `task.info`.
    project_id: str
    workspace_id: str
    workflow_id: str
    total_items: int
    finished_items: int
    failed_items: int
    parent_task_id: str | None
    spawn_reason: str | None
    spawn_depth: int
    branch: str | None  # Once an isolated task has one.
    waiting_for: str | None
    reason: str | None  # Why it failed or is paused.
    # Of its own runs, without its children's. None when nothing has been reported.
    cost_usd: float | None
    input_tokens: int | None
    output_tokens: int | None
    unpriced_runs: int  # Runs of model drivers whose cost is not in `cost_usd`.
    created_at: str
    updated_at: str


class ItemInfo(TypedDict):
    id: str
    task_id: str
    order_no: int
    label: str
    qa_file_path: str
    status: str
    ticket_files: list[str]
    fix_required: bool
    fixed: bool
    last_error: str | None
    started_at: str | None
    completed_at: str | None
    updated_at: str


class RunInfo(TypedDict):
    id: str
    task_item_id: str
    phase: str
    command: str
    cwd: str
    workspace_id: str
    agent_id: str
    worker: str
    attempt: int
    exit_code: int | None
    stdout_path: str | None  # None when the output is in the database, or there was none.
    stderr_path: str | None
    started_at: str
    ended_at: str | None
    interrupted: bool
    cost_usd: float | None  # None when it is not known, as are the tokens.
    input_tokens: int | None
    output_tokens: int | None


class BudgetInfo(TypedDict):
    owner_task_id: str
    max_cost_usd: float | None
    max_tokens: int | None
    cost_usd: float | None  # Of its owner and all its children. None until there is any.
    tokens: int


class EventInfo(TypedDict):
    id: int
    task_id: str
    task_item_id: str | None
    event_type: str
    payload: dict[str, Any]
    created_at: str


class StepProgress(TypedDict):
    phase: str
    completed: int
    running: int


class TaskDetails(TypedDict):
    task: TaskSummary
    budgets: list[BudgetInfo]  # That it draws on, the nearest first.
    step_progress: list[StepProgress]
    items: list[ItemInfo]
    runs: list[RunInfo]
    events: list[EventInfo]
    agent_states: list[AgentState]
    graph_debug: list[dict[str, Any]]  # The newest adaptive plans.
    truncated: list[str]  # The lists above that hold only their newest entries.


class TaskChange(TypedDict):
    task_id: str
    status: TaskStatus
    message: str
    request_id: str


class Recovered(TypedDict):
    task_id: str
    status: TaskStatus
    message: str
    recovered_items: int
    request_id: str


RehearsedKind = Literal["cycle", "run", "prehook", "skip", "finalize", "note"]


class Rehearsed(TypedDict):
    """One thing that a dry run would do."""

    kind: RehearsedKind
    cycle: int
    step: str | None
    item: str | None
    agent: str | None
    command: str | None
    prompt: str | None
    exit_code: int | None
    detail: str | None


class Rehearsal(TypedDict):
    status: TaskStatus
    reason: str | None
    total_items: int
    steps: list[Rehearsed]
    is_cut: bool  # Whether it was stopped for being too long.


class TaskPage(Page):
    tasks: list[TaskSummary]


class ItemPage(Page):
    items: list[ItemInfo]


class EventPage(Page):
    events: list[EventInfo]


class LogEntry(TypedDict):
    id: int  # Events and log entries are numbered together, in the order they were stored.
    run_id: str
    step: str
    item: str | None  # The item's path, for an item-scoped step.
    stream: Literal["stdout", "stderr"]
    time: float
    data: bytes


class RunningStep(TypedDict):
    run_id: str
    step: str
    item: str | None
    agent: str | None
    elapsed_secs: float


class FollowPage(Page):
    task: TaskSummary
    items_through: int  # Past the item-scoped steps so far; task-scoped ones may still follow.
    running: list[RunningStep]
    events: list[EventInfo]
    logs: list[LogEntry]


@dataclass(kw_only=True, eq=False, repr=False)
class TaskRequest:
    project: str | None = None
    workspace: str | None = None
    workflow: str | None = None
    name: str | None = field(default=None, metadata={"pattern": r"^[^\x00]*$", "max_length": 1000})
    goal: str | None = None
    target_files: list[str] = field(default_factory=list)
    steps: list[str] = field(default_factory=list)  # Empty means all.
    variables: dict[str, str] = field(default_factory=dict)
    template: str | None = None
    capability: str | None = None  # With `template`; defaults to the template's name.
    profile: str | None = None  # With `template`.
    # Where an isolated task's branch begins; by default at HEAD.
    base: str | None = field(default=None, metadata={"pattern": r"^[^\x00]+$", "max_length": 1000})


class CreateTask(
    Operation[TaskChange],
    TaskRequest,
    name="task.create",
    access=Access.OPERATOR,
    target="task",
    for_runs=True,
    for_sandboxes=False,
):
    """Create a task from a workflow, or a one-step task from a template, and queue it."""

    start: bool = True
    path: str | None = None  # PATH for its steps, in place of the daemon's.


class RehearseTask(Operation[Rehearsal], TaskRequest, name="task.dry_run", access=Access.READ_ONLY):
    """Walk the engine through a task, starting no process and storing nothing."""

    manifest: bytes | None = None  # Taken as if it had been applied.
    manifest_project: str | None = None  # For its documents that name none.
    directory: str | None = None  # Its relative workspace paths start here.
    stubs: dict[str, int] = field(default_factory=dict)  # Exit codes by step; 0 for the others.


class StartTask(
    Operation[TaskChange],
    name="task.start",
    access=Access.OPERATOR,
    target="task",
    for_runs=True,
    for_sandboxes=False,
):
    """Queue a created, paused or failed task."""

    task: str | None = None  # None means the newest that can be started.


class ResumeTask(Operation[TaskChange], name="task.resume", access=Access.OPERATOR, target="task"):
    """Continue a paused task, or run the failing items of a failed one again."""

    task: str
    reset_blocked: bool = False
    # New totals for its budget. A running task is given them too.
    budget_usd: float | None = field(default=None, metadata={"gt": 0, "le": MOST_USD})
    budget_tokens: int | None = field(default=None, metadata={"ge": 1, "le": MOST_TOKENS})


class RetryItem(Operation[TaskChange], name="task.retry", access=Access.OPERATOR, target="task"):
    """Run one failing item of a failed or paused task again."""

    item: str  # An id, or a unique prefix of one.


class PreviewRetry(Operation[ItemInfo], name="task.preview_retry", access=Access.READ_ONLY):
    """Read the item that a retry would reset, or say why it cannot be retried."""

    item: str


class RecoverTask(Operation[Recovered], name="task.recover", access=Access.OPERATOR, target="task"):
    """Give up a task's runs whose worker is gone, and let it go on."""

    task: str


class PauseTask(Operation[TaskChange], name="task.pause", access=Access.OPERATOR, target="task"):
    """Stop a task's running steps and keep its place."""

    task: str


class CancelTask(Operation[TaskChange], name="task.cancel", access=Access.OPERATOR, target="task"):
    """End a task for good."""

    task: str


class DeleteTask(Operation[TaskChange], name="task.delete", access=Access.OPERATOR, target="task"):
    """Stop a task and remove its items, runs, events, logs and spill files."""

    task: str


class ListTasks(Operation[TaskPage], name="task.list", access=Access.READ_ONLY, for_runs=True):
    """List tasks, newest first."""

    project: str | None = None  # None means all.
    status: TaskStatus | None = None
    limit: int = field(default=100, metadata={"ge": 1, "le": 1000})
    cursor: int = 0


class GetTask(Operation[TaskDetails], name="task.info", access=Access.READ_ONLY, for_runs=True):
    """Read a task with its newest 1,000 items, runs and events."""

    task: str


class ListItems(Operation[ItemPage], name="task.items", access=Access.READ_ONLY, for_runs=True):
    """List a task's items in order."""

    task: str
    status: str | None = None
    limit: int = field(default=1000, metadata={"ge": 1, "le": 1000})
    cursor: int = 0


class ListEvents(Operation[EventPage], name="event.list", access=Access.READ_ONLY, for_runs=True):
    """List a task's events, newest first."""

    task: str
    type_prefix: str = ""
    limit: int = field(default=50, metadata={"ge": 1, "le": 1000})
    cursor: int = 0


class FollowTask(Operation[FollowPage], name="task.follow", access=Access.READ_ONLY, for_runs=True):
    """Read a task's output and events in order, until it ends or pauses."""

    task: str
    logs: bool = True
    # `notable` leaves out what goes well for one item of many.
    events: Literal["all", "notable", "none"] = "all"
    # With cursor 0: begin this many lines before the end of the output, not at its start.
    tail: int | None = field(default=None, metadata={"ge": 0})
    # How long to wait for news before an empty page. With 0, stop at what is stored now.
    wait_secs: float = field(default=10, metadata={"ge": 0, "le": 30})
    cursor: int = 0
