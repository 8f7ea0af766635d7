"""Stored events and runs as the projections see them, and which start belongs to which end."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from orchestrator_bus.operations.workers import Exit
from orchestrator_bus.operations.workspaces import ANCHOR

PROJECTION_VERSION = 1

STARTS = frozenset({"step_started", "chain_step_started", "dynamic_step_started"})
FINISHES = frozenset({"step_finished", "chain_step_finished", "dynamic_step_finished"})
SKIP = "step_skipped"
STEP_EVENTS = STARTS | FINISHES | {SKIP}
TASK_ENDS = frozenset({"task_completed", "task_failed", "task_cancelled"})

Redact = Callable[[str], str]
StepKey = tuple[str | None, str]  # An item's id, or None for the task; and a step's.


class PastEvent(NamedTuple):
    id: int
    type: str
    item_id: str | None
    at: float
    payload: dict[str, Any]

    @property
    def step(self) -> str:
        return str(self.payload.get("step_id") or "")

    @property
    def run_id(self) -> str | None:
        return self.payload.get("run_id")

    @property
    def item(self) -> str | None:
        """The path of the item that a step's event is about."""
        path = self.payload.get("item")
        return None if path == ANCHOR else path

    @property
    def key(self) -> StepKey:
        """A task-scoped step is filed under the first live item, which can change as it runs."""
        return self.item_id if self.payload.get("step_scope") == "item" else None, self.step

    @property
    def is_success(self) -> bool:
        return self.type in FINISHES and self.payload["success"]

    @property
    def is_step_failure(self) -> bool:
        """A run that was interrupted has not failed."""
        return self.type in FINISHES and has_failed(self.payload["exit_code"])

    @property
    def is_excused(self) -> bool:
        """Whether the workflow takes this failure in its stride."""
        return "tolerated" in self.payload or "retry_in_secs" in self.payload


class PastRun(NamedTuple):
    number: int
    order_no: int  # Of its item; 0 for a task-scoped step.
    item_id: str
    step: str
    agent: str | None
    worker: str  # Empty if no process was started for it.
    exit_code: int | None
    started_at: float
    ended_at: float | None
    template: str
    shown: str


class Outline(NamedTuple):
    """What the projections need of a task's plan."""

    task_id: str
    goal: str
    types: dict[str, str]  # Of every step that the workflow names, by its id.
    chains: frozenset[str] = frozenset()
    interactive: frozenset[str] = frozenset()
    is_adaptive: bool = False


def outline_of(task_id: str, goal: str, workflow: dict[str, Any]) -> Outline:
    """From a workflow as it is stored, since validating a long one takes longer than a page."""
    steps = list(workflow["steps"])
    for step in steps:
        steps += step.get("chain_steps") or ()
    types = {step["id"]: step.get("type") or "" for step in steps}
    types |= {step["id"]: step["step_type"] for step in workflow.get("dynamic_steps") or ()}
    return Outline(
        task_id,
        goal,
        types,
        chains=frozenset(step["id"] for step in steps if step.get("chain_steps")),
        interactive=frozenset(step["id"] for step in steps if step.get("tty")),
        is_adaptive=bool((workflow.get("adaptive") or {}).get("enabled")),
    )


def has_failed(exit_code: int | None) -> bool:
    return exit_code not in (None, 0, Exit.INTERRUPTED)


def run_number(run_id: str) -> int:
    return int(run_id[24:], 16)


def pair(events: Iterable[PastEvent]) -> dict[int, PastEvent]:
    """By the id of each start, what ended it: a finish, a skip, or the same step's next start."""
    open_starts: dict[StepKey, int] = {}
    ends = {}
    for event in events:
        if event.type in STEP_EVENTS:
            if (start := open_starts.pop(event.key, None)) is not None:
                ends[start] = event
            if event.type in STARTS:
                open_starts[event.key] = event.id
    return ends


def cut(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[: most - 1]}…"
