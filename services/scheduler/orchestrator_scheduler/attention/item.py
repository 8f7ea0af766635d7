"""An Attention item and its lifecycle. Nothing here reads a clock or a database."""

from dataclasses import dataclass
from typing import Literal

from orchestrator_bus.errors import Code, OrchestratorError
from orchestrator_bus.operations.attention import Decision, Kind, Resolution, State

Change = Literal["opened", "reopened", "recurred", "claimed", "snoozed", "woken", "resolved"]

UNRESOLVED: tuple[State, ...] = ("open", "claimed", "snoozed")

# Each change with the states that allow it, and the state that it leads to, if another.
TRANSITIONS: dict[Change, tuple[tuple[State, ...], State | None]] = {
    "opened": (("open",), None),
    "recurred": (UNRESOLVED, None),
    "reopened": (("resolved",), "open"),
    "claimed": (("open",), "claimed"),
    "snoozed": (("open", "claimed"), "snoozed"),
    "woken": (("snoozed",), "open"),
    "resolved": (UNRESOLVED, "resolved"),
}


@dataclass(eq=False)
class AttentionItem:
    id: str
    project: str
    kind: Kind
    summary: str
    task_id: str | None = None
    task_item_id: str | None = None
    step_id: str | None = None
    session_id: str | None = None
    question: str | None = None
    state: State = "open"
    assignee: str | None = None
    version: int = 0  # Until it is opened.
    occurrence_count: int = 0
    reopen_count: int = 0
    created_at: float = 0
    updated_at: float = 0
    last_occurred_at: float = 0
    snoozed_until: float | None = None
    resolved_at: float | None = None
    resolution: Resolution | None = None
    decision: Decision | None = None  # For the step that asked, and shown to nobody else.
    agent: str | None = None  # That it is about.

    @property
    def next_occurrence(self) -> Change:
        if not self.version:
            return "opened"
        return "reopened" if self.state == "resolved" else "recurred"

    def check(self, change: Change, seen_version: int) -> None:
        """Refuse a person's change unless they have seen the item as it is."""
        if seen_version != self.version:
            problem = f"is {self._standing} at version {self.version}, not {seen_version}"
            remedy = f"Read it again, and use its version: orchestrator attention get {self.id}"
        elif self.state not in TRANSITIONS[change][0]:
            problem = f"is {self._standing} at version {self.version}, so it cannot be {change}"
            remedy = "See what still needs someone with: orchestrator attention list"
        else:
            return
        raise OrchestratorError(Code.STALE_STATE, f"{self.id} {problem}", remedy)

    def undergo(self, change: Change, now: float) -> None:
        """The caller then sets what the new state needs: an assignee, a time or a resolution."""
        allowed, following = TRANSITIONS[change]
        assert self.state in allowed, (self.state, change)
        self.state = following or self.state
        self.version, self.updated_at = self.version + 1, now
        if change in ("opened", "recurred", "reopened"):
            self.created_at, self.last_occurred_at = self.created_at or now, now
            self.occurrence_count += 1
            self.reopen_count += change == "reopened"
        if following in ("open", "resolved"):
            self.assignee = self.snoozed_until = self.resolution = None
            self.resolved_at = now if following == "resolved" else None

    @property
    def _standing(self) -> str:
        by = self.resolution["actor"] if self.resolution else self.assignee
        return f"{self.state} by {by}" if by else self.state
