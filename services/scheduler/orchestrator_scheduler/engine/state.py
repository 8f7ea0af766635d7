"""Everything that the engine knows about a task."""

from collections import Counter, deque
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from orchestrator_bus.operations.tasks import TaskStatus
from orchestrator_bus.operations.workers import Output
from orchestrator_core.manifests.step import Step
from orchestrator_scheduler.engine.plan import Plan, Segment

ANCHOR = "__UNASSIGNED__"  # The path of the one item of a task that has no documents.
NO_OUTPUT = Output()
UNFINISHED = ("pending", "running")
SUCCESSFUL = ("qa_passed", "fixed", "verified", "skipped")
FAILING = ("unresolved", "qa_failed", "blocked")


@dataclass
class Mark:
    """A failure that nobody tolerated. While it stands, its item cannot succeed."""

    at: int  # `Position.clock`, as is every `at` below.
    repairable: bool  # By a later fix step that succeeds.
    error: str


@dataclass
class RoleResult:
    """How the latest step of a role went."""

    at: int
    exit_code: int | None = None  # None if its prehook skipped it.
    passed: bool = False
    confidence: float | None = None
    quality_score: float | None = None
    changed_code: bool | None = None
    problems: int = 0  # Build errors, or test failures.


@dataclass
class Lane:
    next_step: int = 0  # An index into the plan.
    attempts: int = 0  # At that step, as is `losses`.
    losses: int = 0
    halted: bool = False
    status: str | None = None  # Set by a step's `on_success` or `on_failure`.
    status_at: int = 0
    repaired_at: int = 0
    marks: dict[str, Mark] = field(default_factory=dict)  # By step id.
    roles: dict[str, RoleResult] = field(default_factory=dict)
    artifacts: dict[str, int] = field(default_factory=dict)  # Counts by kind.


class Value(NamedTuple):
    text: str
    spills: bool = False  # Output may be long, so it is cut and has a file.


@dataclass
class Values:
    """A lane's variables. They are rebuilt from its runs' outputs, not stored twice."""

    captured: dict[str, Value] = field(default_factory=dict)
    produced: dict[str, Value] = field(default_factory=dict)
    previous: Output | None = None
    previous_at: int = 0
    has_output: bool = False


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
    lane: Lane = field(default_factory=Lane)
    values: Values = field(default_factory=Values)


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
    item: Item | None
    step: Step
    attempt: int
    agent: str | None
    template: str
    worker: str
    incarnation: str
    started_at: float
    # `silent`: its worker's lease ran out, which does not prove that it is dead.
    state: Literal["running", "stopping", "silent", "ended"] = "running"
    shown: str | None = None  # The command with its values in it. For people, never for a shell.
    ended_at: float | None = None
    exit_code: int | None = None
    output: Output | None = None
    logged: dict[str, int] = field(default_factory=dict)  # Bytes in its log files, by stream.
    pulse: Pulse = field(default_factory=Pulse)


@dataclass
class Position:
    """Where the task as a whole stands."""

    has_started: bool = False
    cycle: int = 0  # 0 until the `init_once` steps are done.
    segment: int = 0
    clock: int = 0  # Orders what happened in different lanes.
    lane: Lane = field(default_factory=Lane)
    next_item_at: float = 0
    loss: str | None = None  # A lost run that a person has to look at.
    paused_by: Literal["user", "recovery"] | None = None


@dataclass
class Traffic:
    """The current segment's lanes, by what they wait for. It follows from the rest of a task."""

    waiting: deque[Item | None] = field(default_factory=deque)  # For their turn to begin.
    moving: deque[Item | None] = field(default_factory=deque)  # For a look at their next step.
    parked: dict[str, deque[Item | None]] = field(default_factory=dict)  # For room in a step.
    ready: deque[Item | None] = field(default_factory=deque)  # For a worker's slot.
    active: int = 0  # Lanes that have begun and not finished.
    in_step: Counter[str] = field(default_factory=Counter)
    newest: Item | None = None  # Begun, but its first process has not started.
    worst: Item | None = None  # The item whose marks hold back task-scoped steps.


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
    values: Values = field(default_factory=Values)
    traffic: Traffic = field(default_factory=Traffic)
    silent_runs: int = 0
    finding_items: bool = False

    @property
    def segment(self) -> Segment:
        return self.plan.segments[self.position.segment]

    @property
    def may_start_steps(self) -> bool:
        return self.status == "running" and not self.position.loss and not self.silent_runs

    @property
    def wants_worker(self) -> bool:
        if self.status == "pending":
            return not self.finding_items
        return bool(self.traffic.ready) and self.may_start_steps

    @property
    def at_rest(self) -> bool:
        """Nothing more happens until a person acts, or a silent worker returns."""
        return self.status not in UNFINISHED and len(self.runs) == self.silent_runs

    @property
    def items_through(self) -> int:
        """How many items have come through the latest item-scoped steps."""
        if self.segment.scope == "item" and self.segment.start < self.segment.stop:
            return len(self.items) - len(self.traffic.waiting) - self.traffic.active
        earlier = self.plan.segments[: self.position.segment]
        return (
            len(self.items)
            if any(each.scope == "item" for each in earlier)
            else self.finished_items
        )

    @property
    def init_error(self) -> str | None:
        marks = {} if self.position.cycle else self.position.lane.marks
        return next(iter(marks.values())).error if marks else None

    def lane(self, item: Item | None) -> Lane:
        return item.lane if item else self.position.lane

    def next_step(self, item: Item | None) -> Step:
        return self.plan.steps[self.lane(item).next_step]

    def tick(self) -> int:
        self.position.clock += 1
        return self.position.clock

    def run_id(self, number: int) -> str:
        return run_id(self.id, number)


def run_id(task_id: str, number: int) -> str:
    """A UUID that names its task and number, so that runs need no index of their own."""
    return f"{task_id[:24]}{number:012x}"
