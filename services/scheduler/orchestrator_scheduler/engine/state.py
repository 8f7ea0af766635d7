"""Everything that the engine knows about a task."""

import math
from collections import Counter, deque
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from orchestrator_bus.operations.attention import Kind
from orchestrator_bus.operations.drivers import ProviderSession
from orchestrator_bus.operations.tasks import TaskStatus
from orchestrator_bus.operations.workspaces import Worktree
from orchestrator_core.manifests.step import Step
from orchestrator_scheduler.engine.accounts import Account
from orchestrator_scheduler.engine.plan import Plan, Segment

UNFINISHED = ("pending", "running")
SUCCESSFUL = ("qa_passed", "fixed", "verified", "skipped")
FAILING = ("unresolved", "qa_failed", "blocked")
RETIRED = ("eliminated", "replaced")
ENDED = ("completed", "failed", "cancelled")

PausedBy = Literal[
    "user", "recovery", "degenerate_cycle", "login", "budget_exhausted", "daily_budget_exhausted"
]
Claim = Literal["wanted", "needed"]  # A step fails without a session that is needed.


@dataclass
class Job:
    kind: str  # A key of `jobs.JOBS`.
    subject: str = ""  # The id of its step or invariant.
    data: dict[str, Any] = field(default_factory=dict)
    agent: str | None = None  # That took its latest attempt.
    attempts: int = 0
    failures: int = 0  # Of those attempts, as are `losses`.
    losses: int = 0


@dataclass(eq=False)
class Lane:
    item: "Item | None" = field(default=None, repr=False)
    is_held: bool = False  # It waits for a slot, a run or an errand.
    branch: int = 0  # Which of a segment's task lanes this is.
    entered: int = 0  # The segment whose jobs it was given, counted from 1.
    next_step: int = 0  # An index into that segment.
    todo: list[Job] = field(default_factory=list)
    failed: bool = False  # Whether its latest step failed, and that was not tolerated.
    not_before: float = 0
    delayed_for: str = ""

    @property
    def job(self) -> Job:
        return self.todo[0]

    def done(self, *following: Job) -> None:
        """End the current job, and put `following` in its place."""
        self.todo[:1] = following

    def first(self, *jobs: Job) -> None:
        """Do `jobs`, and then come back to the current one."""
        self.todo[:0] = jobs

    def upcoming(self, kind: str) -> Job:
        return next(job for job in self.todo if job.kind == kind)


@dataclass
class Mark:
    """A failure that nobody tolerated. While it stands, its item cannot succeed."""

    at: int  # `Position.clock`, as is every `at` below.
    cycle: int
    segment: int
    order: int  # Its step's place in the plan.
    role: str | None
    repairable: bool  # By a later fix step that succeeds.
    exit_code: int
    error: str
    kind: Kind | None = "step_failed"  # Of the concern that it becomes. None if a person chose it.
    session_id: str | None = None
    is_raised: bool = False
    is_veto: bool = False  # It is an approval's, so no later step may run.


@dataclass
class RoleResult:
    """How the latest step of a role went."""

    at: int
    exit_code: int | None = None  # None if it was skipped.
    passed: bool = False
    confidence: float | None = None
    quality_score: float | None = None
    changed_code: bool | None = None
    problems: int = 0  # Build errors, test failures, or new tickets.


@dataclass
class KeptSession:
    agent: str
    session: ProviderSession
    at: int
    claim: Claim | None = None


@dataclass
class Sheet:
    """What came of the steps of one item, or of the task."""

    # Of this cycle:
    halted_by: str | None = None  # The step after which no other runs.
    status: str | None = None  # Set by a step's `on_success` or `on_failure`.
    status_at: int = 0
    held_back: str | None = None  # A step that was skipped so as not to ship a failure.
    has_run: bool = False
    new_tickets: int = 0
    roles: dict[str, RoleResult] = field(default_factory=dict)
    artifacts: dict[str, int] = field(default_factory=dict)  # Counts by kind.
    # Across cycles, and by step id where they have keys:
    marks: dict[str, Mark] = field(default_factory=dict)
    repaired_at: int = 0
    streaks: dict[str, int] = field(default_factory=dict)  # Cycles in a row that ended marked.
    dynamic_runs: dict[str, int] = field(default_factory=dict)
    starts_over: bool = False  # Its next cycle has the steps that are not repeatable, too.
    began_in: int = 0  # The cycle that last had them, if it was not the first.
    spent: list[str] = field(default_factory=list)  # Steps that a resumed task does not repeat.
    carried: list[str] = field(default_factory=list)  # Those from before it was resumed.
    spawned: list[str] = field(default_factory=list)  # A key for each child, so none comes twice.
    metrics: dict[str, float] = field(default_factory=dict)  # By name, for `item_select`.
    history: list[dict[str, Any]] = field(default_factory=list)  # For an adaptive planner.
    approved: list[str] = field(default_factory=list)  # Approvals that let later steps run.
    flagged: list[str] = field(default_factory=list)  # Steps that may have an Attention item.
    sessions: dict[str, KeptSession] = field(default_factory=dict)

    def begin_cycle(self) -> None:
        self.halted_by = self.held_back = self.status = None
        self.status_at = self.new_tickets = 0
        self.has_run, self.roles, self.artifacts = False, {}, {}

    def spend(self, step_id: str) -> None:
        if step_id not in self.spent:
            self.spent.append(step_id)


class Value(NamedTuple):
    text: str
    at: int
    # A `capture` and a `word` override what the engine provides, and `output` does not. All but a
    # `word` may be long, and so have a spill file. No template or condition reads a `note`.
    kind: Literal["capture", "word", "output", "note"]


@dataclass(eq=False)
class Item:
    id: str
    order_no: int
    path: str
    status: str = "pending"
    failing: bool = False
    last_error: str | None = None
    started_at: float | None = None
    completed_at: float | None = None
    label: str = ""  # Only a generated item has one.
    sits_out: bool = False  # It is live, but takes no part in further cycles.
    finalized_in: int = 0  # A cycle.
    finalized_at: int = 0
    tickets: list[str] = field(default_factory=list)  # Active, when they were last read.
    worktree: Worktree | None = None
    checkpoints: list[int] = field(default_factory=list)  # The cycles that its worktree has one of.
    is_unsafe: bool = False  # To test in a self-referential workspace, but for these scenarios.
    safe_scenarios: list[str] = field(default_factory=list)
    lane: Lane = field(default_factory=Lane)
    sheet: Sheet = field(default_factory=Sheet)
    values: dict[str, Value] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.lane.item = self

    @property
    def is_live(self) -> bool:
        return self.status not in RETIRED and self.status != "blocked"


@dataclass
class Pulse:
    """A run as of its last heartbeat event."""

    elapsed_secs: float = 0
    stdout_bytes: int = 0
    stderr_bytes: int = 0
    stagnant: int = 0


@dataclass(eq=False)
class Run:
    id: str
    number: int
    lane: Lane
    item_id: str  # For a task-scoped step, the first live item's.
    step: Step
    attempt: int
    template: str
    started_at: float
    agent: str | None = None
    worker: str = ""
    incarnation: str = ""
    # `stopping` and `evicted` runs are being killed: for a pause, or to drain their agent.
    # `silent`: its worker's lease ran out, which does not prove that it is dead.
    state: Literal["running", "stopping", "evicted", "silent", "ended"] = "running"
    shown: str | None = None  # The command with its values in it. For people, never for a shell.
    ended_at: float | None = None
    exit_code: int | None = None
    received: dict[str, int] = field(default_factory=dict)  # Bytes of output, by stream.
    logged: dict[str, int] = field(default_factory=dict)  # The same once masked, in its files.
    pulse: Pulse = field(default_factory=Pulse)
    has_stopped_listening: bool = False  # For the answer to its question; the caller sees to this.

    @property
    def item(self) -> Item | None:
        return self.lane.item

    @property
    def questions(self) -> list[str]:
        """The Attention items that it waits on."""
        asked: list[str] = self.lane.job.data.get("questions", [])
        return asked


@dataclass
class Position:
    """Where the task as a whole stands."""

    has_started: bool = False
    is_set_up: bool = False
    clock: int = 0  # Orders what happened in different lanes.
    children: int = 0
    next_spawn_at: float = 0
    has_worktrees: bool = False  # That may have to be removed: its own, or its items'.
    worktree: Worktree | None = None  # Its own, also once that is removed.
    # The rest begins again when a failed task is resumed.
    cycle: int = 0  # 0 until the `init_once` steps are done.
    segment: int = 0
    lanes: list[Lane] = field(default_factory=list)  # The task's own that are under way.
    branches: str = ""  # How each of the segment's task lanes has ended; see `branches`.
    sheet: Sheet = field(default_factory=Sheet)
    next_item_at: float = 0
    tickets_read_in: int = 0  # The last cycle in which all tickets were read.
    generated: int = 0  # Lists of items that wait for the end of the segment.
    generated_items: int = 0  # In all of those lists.
    cycle_began_at: float | None = None
    quick_cycles: int = 0  # In a row, as are the next two.
    marked_cycles: int = 0
    failing_cycles: int = 0
    stop: tuple[str, str] | None = None  # A guard that ends the loop, and its reason.
    cut: Job | None = None  # A rollback, for which this cycle is being ended early.
    loss: str | None = None  # A lost run that a person has to look at.
    is_in_doubt: bool = False  # Attention has been told of a loss, or of a silent run.
    violated: str | None = None  # The invariant that halted or undid this cycle.
    paused_by: PausedBy | None = None
    lacks_seat: bool = False  # In its directory; the caller sees to this.


class Shortage(NamedTuple):
    """Why no capable agent can take a step now."""

    reason: str
    until: float | None = None
    ailing: tuple[str, ...] = ()  # The agents that a person should look at.


Need = tuple[str, str | None]  # A capability, and the one agent that may provide it.


@dataclass
class Traffic:
    """The current segment's lanes, by what they wait for. It follows from the rest of a task."""

    waiting: deque[Lane] = field(default_factory=deque)  # For their turn to begin.
    moving: deque[Lane] = field(default_factory=deque)  # For a look at their next job.
    sleeping: list[tuple[float, int, Lane]] = field(default_factory=list)  # A heap.
    parked: dict[str, deque[Lane]] = field(default_factory=dict)  # For room in a step.
    ready: deque[Lane] = field(default_factory=deque)  # For a worker's slot.
    unstaffed: dict[Need, deque[Lane]] = field(default_factory=dict)  # For an agent.
    unfunded: list[Lane] = field(default_factory=list)  # For room in a budget.
    deciding: dict[str, Lane] = field(default_factory=dict)  # For a person, by Attention item.
    decide_by: float = math.inf  # None of those times out before this.
    shortages: dict[Need, Shortage] = field(default_factory=dict)
    active: int = 0  # Lanes that have begun and not finished.
    in_step: Counter[str] = field(default_factory=Counter)
    blockers: Counter[int] = field(default_factory=Counter)  # Unfinished dependencies, by branch.
    newest: Lane | None = None  # Begun, but its first process has not started.
    marked: list[Item] | None = None  # One item for each way in which items are marked.
    has_read_tickets: bool = False
    # Whose tickets have been read since a process last ended. None stands for every item.
    fresh_tickets: set[Item | None] = field(default_factory=set)


@dataclass(eq=False)
class Task:
    id: str
    project: str
    workspace: str
    workflow: str
    plan: Plan
    status: TaskStatus = "created"
    reason: str | None = None  # Why it failed or is paused.
    position: Position = field(default_factory=Position)
    items: list[Item] = field(default_factory=list)  # Empty until a worker has found them.
    finished_items: int = 0
    failed_items: int = 0
    runs: dict[str, Run] = field(default_factory=dict)  # Those that have not ended.
    values: dict[str, Value] = field(default_factory=dict)
    # The rest is not stored.
    traffic: Traffic = field(default_factory=Traffic)
    accounts: list[Account] = field(default_factory=list)  # The caller's, the nearest first.
    silent_runs: int = 0
    errands: dict[int, Lane] = field(default_factory=dict)
    errands_asked: int = 0
    first_live: int = 0  # An index into `items`.
    rests_until: float = 0  # After heavy expressions.
    is_worktree_open: bool = False  # Since it was last queued.

    @property
    def work_dir(self) -> str:
        """Where the workspace is for this task."""
        worktree = self.position.worktree
        return worktree.path if worktree else self.plan.workspace.work_dir

    @property
    def git_dir(self) -> str | None:
        return self.position.worktree.git_dir if self.position.worktree else None

    @property
    def line(self) -> str:
        return self.plan.line or self.id

    @property
    def branch(self) -> str | None:
        """The one that an isolated task has, or will ask for."""
        if worktree := self.position.worktree:
            return worktree.branch
        own = f"orchestrator/{self.id}" if self.plan.workspace.is_isolated else None
        return self.plan.branch or own

    @property
    def segment(self) -> Segment:
        return self.plan.segments[self.position.segment]

    @property
    def first(self) -> Item:
        """The item to which the runs and events of task-scoped steps are attached."""
        return self.items[self.first_live]

    @property
    def may_start_steps(self) -> bool:
        position = self.position
        is_cutting = position.cut is not None and self.segment.stage == "work"
        is_held = position.loss or self.silent_runs or is_cutting or position.lacks_seat
        return self.status == "running" and not is_held

    @property
    def awaited(self) -> str | None:
        """An Attention item that it waits on, if nothing else is under way."""
        traffic = self.traffic
        if traffic.moving or traffic.ready or traffic.sleeping or traffic.unstaffed or self.errands:
            return None
        found = next(iter(traffic.deciding), None)
        for run in self.runs.values():
            if not run.questions or run.has_stopped_listening:
                return None
            found = run.questions[0]
        may_begin = traffic.waiting and traffic.active < self.segment.max_parallel
        return None if may_begin or self.position.cut else found

    @property
    def wants_worker(self) -> bool:
        if self.status == "pending":
            return not (self.errands or self.position.lacks_seat)
        return bool(self.traffic.ready) and self.may_start_steps

    @property
    def at_rest(self) -> bool:
        """Nothing more happens until a person acts, or a silent worker returns."""
        is_idle = len(self.runs) == self.silent_runs and not self.errands
        return self.status not in UNFINISHED and is_idle

    @property
    def awaits_daily_budget(self) -> bool:
        return self.status == "paused" and self.position.paused_by == "daily_budget_exhausted"

    @property
    def waiting_for(self) -> str | None:
        traffic = self.traffic
        if self.status == "running" and (awaited := self.awaited):
            return f"a person to decide: orchestrator attention get {awaited}"
        if self.status in UNFINISHED and self.position.lacks_seat:
            work_dir = self.plan.workspace.work_dir
            return f"another task to leave {work_dir} (see the workspace's max_concurrent_tasks)"
        if self.status != "running":
            return None
        if traffic.unfunded:
            return "running steps to end, since its budget has no room for another agent step"
        if traffic.shortages:
            return next(iter(traffic.shortages.values())).reason
        return traffic.sleeping[0][2].delayed_for if traffic.sleeping and not self.runs else None

    @property
    def items_through(self) -> int:
        """How many items have come through the latest item-scoped steps."""
        if self.segment.scope == "item" and self.segment.steps:
            return len(self.items) - len(self.traffic.waiting) - self.traffic.active
        earlier = self.plan.segments[: self.position.segment]
        has_passed = any(each.scope == "item" for each in earlier)
        return len(self.items) if has_passed else self.finished_items

    def sheet(self, item: Item | None) -> Sheet:
        return item.sheet if item else self.position.sheet

    def worktree_of(self, item: Item | None) -> Worktree | None:
        """The one that an owner's steps run in."""
        return item.worktree if item and item.worktree else self.position.worktree

    def is_first_pass(self, item: Item | None) -> bool:
        return self.position.cycle <= 1 or self.sheet(item).starts_over

    def live_items(self) -> list[Item]:
        return [item for item in self.items if item.is_live]

    def step_of(self, job: Job) -> Step:
        node = job.data.get("node")
        return self.plan.node_step(node) if node else self.plan.step_by_id[job.subject]

    def tick(self) -> int:
        self.position.clock += 1
        return self.position.clock


def run_id(task_id: str, number: int) -> str:
    """A UUID that names its task and number, so that runs need no index of their own."""
    return f"{task_id[:24]}{number:012x}"
