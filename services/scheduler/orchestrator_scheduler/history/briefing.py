"""What the next person or agent must know of a task, from its goal and its events alone."""

from bisect import bisect_left
from collections import deque
from collections.abc import Iterable

from orchestrator_bus.operations.history import Briefing, Milestone, Outcome, State
from orchestrator_core.times import format_time
from orchestrator_scheduler.history import categories
from orchestrator_scheduler.history.entries import details_of
from orchestrator_scheduler.history.past import (
    FINISHES,
    STARTS,
    Outline,
    PastEvent,
    Redact,
    StepKey,
    cut,
)

# A briefing has no use for these, of which there can be one for each item.
IGNORED = ("step_heartbeat", "step_prehook_evaluated", "item_finalize_evaluated")

_MOST_CHARACTERS = 2000
_MOST_LISTED = 50
_STATUS_AFTER = {
    "task_created": "created",
    "task_started": "running",
    "task_paused": "paused",
    "task_resumed": "pending",
    "task_completed": "completed",
    "task_failed": "failed",
    "task_cancelled": "cancelled",
}
# The keys of payloads, each with the list that it adds to.
_NOTES = {
    "changed_files": "changed_files",
    "files": "changed_files",
    "constraints": "constraints",
    "decisions": "decisions",
    "open_questions": "open_questions",
    "questions": "open_questions",
}
_PAUSES = {  # By the reason of a pause, what must come before going on.
    "recovery": "Check whether the step that lost its worker is safe to run again.",
    "login": "Repair the agent's login.",
    "budget_exhausted": "Raise the budget, which is used up.",
    "daily_budget_exhausted": "Wait for room in the daily budget, or raise it.",
}


def brief(events: Iterable[PastEvent], outline: Outline, redact: Redact) -> Briefing:
    review = _Review(outline, redact)
    for event in events:
        review.take(event)
    return review.briefing()


class _Review:
    def __init__(self, outline: Outline, redact: Redact) -> None:
        self._outline, self._redact = outline, redact
        self._state = State(status="created", cycle=0)
        self._paused_for = ""
        self._success: PastEvent | None = None
        self._step_failure: PastEvent | None = None
        self._other_failure: PastEvent | None = None
        self._standing: dict[StepKey, None] = {}  # The steps whose last run failed, in order.
        self._tests: deque[PastEvent] = deque(maxlen=_MOST_LISTED)
        self._notes: dict[str, list[str]] = {name: [] for name in _NOTES.values()}
        self._asked: dict[str, str] = {}  # The questions, by Attention item.
        self._askers: dict[StepKey, list[str]] = {}  # Each with its Attention items.

    def take(self, event: PastEvent) -> None:
        kind, payload, state = event.type, event.payload, self._state
        state["status"] = _STATUS_AFTER.get(kind, state["status"])
        if state["status"] == "pending" and (kind in STARTS or kind == "cycle_started"):
            state["status"] = "running"
        if kind == "cycle_started":
            state["cycle"] = payload["cycle"]
        elif kind == "task_paused":
            self._paused_for = payload["reason"]
        elif kind in FINISHES:
            self._take_finish(event)
        elif kind in ("approval_requested", "agent_question"):
            self._asked[payload["attention_id"]] = payload["question"]
            self._askers.setdefault(event.key, []).append(payload["attention_id"])
        elif kind == "approval_decided" and payload["attention_id"] in self._asked:
            question = self._asked.pop(payload["attention_id"])
            answer = f" ({payload['answer']})" if payload.get("answer") else ""
            self._note("decisions", f"{question} - {payload['decision']}{answer}")
        elif categories.of_type(kind) == "failure":
            self._other_failure = event
        for key in _NOTES.keys() & payload.keys():
            for text in payload[key] if isinstance(payload[key], list) else [payload[key]]:
                if isinstance(text, str):
                    self._note(_NOTES[key], text)

    def briefing(self) -> Briefing:
        for question in self._asked.values():
            self._note("open_questions", question)
        failure = self._step_failure or self._other_failure
        return Briefing(
            goal=self._text(self._outline.goal),
            current_state=self._state,
            last_success=self._milestone(self._success) if self._success else None,
            failure=self._milestone(failure) if failure else None,
            test_evidence=[self._milestone(each) for each in reversed(self._tests)],
            changed_files=self._notes["changed_files"],
            constraints=self._notes["constraints"],
            decisions=self._notes["decisions"],
            open_questions=self._notes["open_questions"],
            recommendations=self._recommendations(),
        )

    def _take_finish(self, finish: PastEvent) -> None:
        key = finish.key
        for attention_id in self._askers.pop(key, ()):  # Its step waits no longer.
            self._asked.pop(attention_id, None)
        if not finish.is_success and not finish.is_step_failure:
            return
        self._standing.pop(key, None)
        if finish.is_success:
            self._success = finish
        else:
            self._step_failure = finish
            if "tolerated" not in finish.payload:
                self._standing[key] = None
        if categories.of_step(finish.step, self._outline) == "test":
            self._tests.append(finish)

    def _note(self, name: str, text: str) -> None:
        notes, text = self._notes[name], self._text(text)
        at = bisect_left(notes, text)
        if text and notes[at : at + 1] != [text]:
            notes.insert(at, text)
            del notes[_MOST_LISTED:]

    def _milestone(self, event: PastEvent) -> Milestone:
        reason = event.payload.get("error") if event.type in FINISHES else details_of(event)
        summary = Outcome(
            step_id=event.step or None,
            task_item_id=event.item_id,
            command_run_id=event.run_id,
            exit_code=event.payload.get("exit_code"),
            reason=self._text(reason) if reason else None,
        )
        return Milestone(event_type=event.type, created_at=format_time(event.at), summary=summary)

    def _recommendations(self) -> list[str]:
        status = self._state["status"]
        if status == "completed":
            return ["Review the test evidence and the changed files."]
        if status == "cancelled":
            return ["Review what was done, and create a new task for the rest."]
        if self._standing:
            _, step = next(reversed(self._standing))
            return [
                f"Review the failure of step '{step}' and its evidence.",
                f"Preview a resume at step '{step}' before running anything again.",
            ]
        if status == "failed":
            return ["Review the failure.", "Preview a resume before running anything again."]
        waits = ["Answer the open questions."] if self._asked else []
        if status == "paused" and self._paused_for in _PAUSES:
            waits.append(_PAUSES[self._paused_for])
        return [*waits, "Continue the task from its current state."]

    def _text(self, text: str) -> str:
        return cut(self._redact(text), _MOST_CHARACTERS)
