"""What the scheduler and its workers say to each other.

`Orders` and `Report` go one way and may be lost. A heartbeat repairs that: it lists every run
that the worker holds, and the scheduler answers with whatever either side lacks.
"""

from dataclasses import dataclass, field
from enum import IntEnum
from typing import Literal, TypedDict

from orchestrator_bus.access import Access
from orchestrator_bus.operation import Operation
from orchestrator_bus.operations.drivers import DriverCall, DriverEnd
from orchestrator_bus.operations.sandbox import Denial, Profile
from orchestrator_bus.operations.workspaces import Worktree

MAX_ITEMS = 100_000
SHOWN_COMMAND_CHARACTERS = 4000  # A thousand runs have to fit in a message.

Stream = Literal["stdout", "stderr"]
Delivery = Literal["arg", "stdin", "file", "env"]
Ending = Literal[
    "exited",  # By itself, or because it could not start.
    "timed_out",
    "stalled",
    "interrupted",  # On the scheduler's order, or handed back before it began.
    "lost",  # With its worker or slot, perhaps half done.
]


class Exit(IntEnum):
    """The exit codes that no process can give."""

    SIGNALLED = -1
    NOT_STARTED = -2
    PREHOOK_ERROR = -3
    TIMED_OUT = -4
    INTERRUPTED = -5
    INVALID_OUTPUT = -6
    STALLED = -7
    NO_AGENT = -8


@dataclass
class Runner:
    shell: str
    shell_arg: str
    env_allowlist: list[str] | None  # None passes on the worker's whole environment.
    redaction_patterns: list[str]
    path: str | None  # In place of the worker's PATH.


@dataclass
class Spill:
    """A variable that may be too long to inline, and so has a file."""

    value: str | None  # None for `diff`, which the worker computes.
    file: str  # Relative to the artifacts directory.


@dataclass
class Extraction:
    variable: str
    stream: Stream
    json_path: str


@dataclass
class AgentCall:
    prompt: str  # A template.
    delivery: Delivery
    env: dict[str, str]
    secrets: list[str]  # Those of its values that must be masked.
    directory: str  # Relative to the workspace.
    needs_json: bool
    driver: DriverCall | None = None  # None for a shell command.


@dataclass
class TicketDuty:
    """What to do about an item's tickets when a step ends."""

    directory: str
    document: str
    step: str
    on_failure: bool  # Write one if the step fails,
    on_report: bool  # or if it reports one,
    failure_is_excused: bool  # but not for a failure that is tolerated or will be retried.
    closes: bool  # Close the engine's own if it succeeds and reports none.

    def calls_for_closing(self, *, has_failed: bool, has_reported: bool) -> bool:
        return self.closes and not has_failed and not (has_reported and self.on_report)

    def calls_for_one(self, *, has_failed: bool, has_reported: bool) -> bool:
        if has_failed and self.failure_is_excused:
            return False
        return (has_failed and self.on_failure) or (has_reported and self.on_report)


@dataclass
class Assignment:
    run: str  # One attempt at one step.
    task: str
    project: str
    work_dir: str
    artifacts_dir: str
    command: str  # A template. Empty for a `self_test` that is to find its own.
    variables: dict[str, str]  # Only those that the templates name.
    spills: dict[str, Spill]
    agent: AgentCall | None
    role: str | None
    keeps_output: bool  # Whether anything can read it as a variable.
    extractions: list[Extraction]
    runner: Runner
    timeout_secs: int  # 0 for none, which only a `tty` step has.
    stall_timeout_secs: int
    worktree: Worktree | None = None  # Where it runs, in place of `work_dir`.
    sandbox: Profile | None = None
    tickets: TicketDuty | None = None
    ticket_paths: list[str] | None = None  # That variable's parts, which may hold spaces.
    metrics: list[str] = field(default_factory=list)  # The numbers wanted of its result object.
    keeps_report: bool = False  # Whether the whole of that object is wanted.
    # If set, find out whether the step changes anything in git, outside these directories.
    watches_all_but: list[str] | None = None
    tty_step: str | None = None  # The step's id, if it runs on a terminal.

    @property
    def directory(self) -> str:
        return self.worktree.path if self.worktree else self.work_dir

    @property
    def secrets(self) -> list[str]:
        own = self.agent.secrets if self.agent else []
        return own + self.worktree.secrets if self.worktree else own


@dataclass
class Output:
    """What later steps can read of a run."""

    stdout: str = ""
    stderr: str = ""
    result: str | None = None  # None when it is all of stdout.
    extracted: dict[str, str] = field(default_factory=dict)
    build_errors: str | None = None  # JSON arrays, from steps in the build and test roles.
    test_failures: str | None = None


@dataclass
class Findings:
    """What a run's output says about its work."""

    confidence: float = 1.0
    quality_score: float = 1.0
    artifact_kinds: list[str] = field(default_factory=list)
    build_errors: int = 0
    test_failures: int = 0
    invalid: str | None = None  # Why the output cannot be accepted.
    denial: Denial | None = None
    stop_reason: str | None = None  # Set if, as a guard, it ends the loop.
    metrics: dict[str, float] = field(default_factory=dict)
    # For a handoff: `changed_files`, `constraints`, `decisions` and `open_questions`, if any.
    notes: dict[str, list[str]] = field(default_factory=dict)
    report: str | None = None  # The result object as JSON.
    changed_files: bool | None = None  # None if that was not asked, or git cannot tell.


@dataclass
class TicketNews:
    active: list[str] = field(default_factory=list)
    written: list[str] = field(default_factory=list)
    closed: list[str] = field(default_factory=list)
    error: str | None = None


@dataclass
class Chunk:
    stream: Stream
    offset: int
    time: float
    data: bytes


@dataclass
class Result:
    run: str
    ending: Ending
    exit_code: int
    error: str | None = None
    command: str | None = None  # As rendered, for people to read.
    pid: int | None = None
    duration_ms: int = 0
    timeout_secs: int | None = None  # The limit that it ran into.
    output: Output = field(default_factory=Output)
    findings: Findings = field(default_factory=Findings)
    tickets: TicketNews | None = None
    driver: DriverEnd | None = None  # Also for a run that was interrupted.
    log: list[Chunk] = field(default_factory=list)  # The whole log, if it was short and quick.


@dataclass
class Progress:
    run: str
    pid: int
    elapsed_secs: float
    stdout_bytes: int
    stderr_bytes: int
    command: str | None = None  # In the first report only.


@dataclass
class Heartbeat:
    slots: int  # 0 while the worker drains.
    running: list[str]
    ended: list[str]  # Whose results it still keeps.


class Report(Operation[None], name="worker.report", access=Access.WORKER):
    """Tell the scheduler how runs are doing and how they ended."""

    incarnation: str  # Differs at each start; runs of an earlier one are dead.
    results: list[Result] = field(default_factory=list)
    progress: list[Progress] = field(default_factory=list)
    heartbeat: Heartbeat | None = None


class AppendLog(Operation[dict[Stream, int]], name="worker.append_log", access=Access.WORKER):
    """Store a run's output. The reply means that it is on disk, but for the bytes that it counts.

    Those end a stream and may begin a secret. They are to be sent again with what follows.
    """

    run: str
    chunks: list[Chunk]
    is_last: bool = False


class Orders(Operation[None], name="worker.orders", service="worker", access=Access.SERVICE):
    """Tell a worker which runs to start, kill, forget or report again."""

    incarnation: str
    start: list[Assignment] = field(default_factory=list)
    kill: list[str] = field(default_factory=list)
    stored: list[str] = field(default_factory=list)
    repeat: list[str] = field(default_factory=list)  # Results that never arrived.


class PathProblem(TypedDict):
    field: str
    code: str
    message: str
    remedy: str


class CheckWorkspace(
    Operation[list[PathProblem]], name="workspace.check", service="worker", access=Access.SERVICE
):
    """Check that a workspace exists and that its inner paths stay inside it."""

    work_dir: str
    paths: list[tuple[str, str]]  # Each with the field that names it.


class FindItems(
    Operation[list[str]], name="workspace.find_items", service="worker", access=Access.SERVICE
):
    """Resolve `files`, and find the Markdown documents under `directories`."""

    work_dir: str
    files: list[str]
    directories: list[str]


class RemoveSpills(
    Operation[None], name="workspace.remove_spills", service="worker", access=Access.SERVICE
):
    """Delete a task's spill files, and the sessions of its agent programs."""

    work_dir: str
    artifacts_dir: str
    task: str
