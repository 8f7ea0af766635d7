"""The timeline's entries, each made from one event or from a step's start and end."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from orchestrator_bus.operations.history import (
    Actor,
    Category,
    Entry,
    EntryStatus,
    Evidence,
    EvidenceKind,
)
from orchestrator_bus.operations.terminals import session_id
from orchestrator_core.runtime.records import canonical_hash
from orchestrator_core.times import format_time
from orchestrator_scheduler.history import categories
from orchestrator_scheduler.history.past import (
    FINISHES,
    PROJECTION_VERSION,
    SKIP,
    STARTS,
    Outline,
    PastEvent,
    PastRun,
    Redact,
    cut,
)

SCHEME = "orchestrator://"

_MOST_CHARACTERS = 320
_MOST_GOAL_CHARACTERS = 2**20  # A page has to fit in a message.
# An entry has fields for these, or they would only get in a reader's way.
_UNSAID = {
    *("step", "step_id", "step_scope", "parent_step", "cycle", "item", "item_ids", "run_id"),
    *("actor", "request_id", "session_id", "source_event_id", "pid", "plan", "call_id"),
}
_SAID_FIRST = ("error", "question", "message", "text", "name", "payload")


@dataclass
class Entries:
    outline: Outline
    redact: Redact
    runs: Mapping[str, PastRun]  # By id: those that the events name.
    has_ended: bool  # If the task has, no step of it is running.

    def goal(self, created_at: float) -> Entry:
        entry = self._entry(PastEvent(0, "goal", None, created_at, {}), "goal", "Goal", "")
        entry["summary"] = cut(self.redact(self.outline.goal), _MOST_GOAL_CHARACTERS)
        entry["raw_event_ids"] = []
        return entry

    def of(self, event: PastEvent, end: PastEvent | None = None) -> Entry:
        """The entry that an event makes. For a step's start, `end` is what `pair` gives."""
        if event.type in STARTS:
            return self._step(event, end)
        if event.type in FINISHES:
            title = f"{name_of(event)} failed"
            entry = self._entry(event, "failure", title, outcome_of(event), "failed")
            return self._of_a_run(entry, event)
        if event.type == SKIP:
            return self._entry(event, "step", name_of(event), event.payload["reason"], "skipped")
        return self._other(event)

    def _step(self, start: PastEvent, end: PastEvent | None) -> Entry:
        status: EntryStatus | None = None
        summary, last = "cut short", start
        if end is None and not self.has_ended:
            status, summary = "running", ""
        elif end and end.type == SKIP:
            status, summary, last = "skipped", end.payload["reason"], end
        elif end and end.type in FINISHES:
            status = "completed" if end.is_success else "failed" if end.is_step_failure else None
            summary, last = outcome_of(end), end
        category = categories.of_step(start.step, self.outline)
        entry = self._entry(start, category, name_of(start), summary, status)
        entry["raw_event_ids"] = sorted({start.id, last.id})
        return self._of_a_run(entry, last)

    def _other(self, event: PastEvent) -> Entry:
        category, payload = categories.of_event(event, self.outline) or "lifecycle", event.payload
        title = event.type.replace("_", " ").capitalize()
        if category == "cycle":
            title = title.replace("Cycle", f"Cycle {payload.get('cycle')}")
        if event.step:
            title += f" in {name_of(event)}"
        status: EntryStatus | None = None
        if category in ("failure", "completion"):
            status = "failed" if category == "failure" else "completed"
        entry = self._entry(event, category, title, details_of(event), status)
        if event.run_id:
            self._of_a_run(entry, event)
        if actor := payload.get("actor"):
            entry["actor"] = Actor(
                type="human" if categories.is_person(actor) else "agent", id=actor
            )
        if event.type == "checkpoint_created":
            entry["checkpoint_id"], name = payload["ref"], f"{self.outline.task_id}:{event.id}"
            entry["evidence"].append(_evidence("checkpoint", "Checkpoint", f"checkpoints/{name}"))
        return entry

    def _of_a_run(self, entry: Entry, event: PastEvent) -> Entry:
        run = self.runs.get(event.run_id or "")
        entry["command_run_id"] = event.run_id
        if not run:
            return entry
        if run.agent:
            entry["actor"] = Actor(type="agent", id=run.agent)
        path, is_test = f"runs/{event.run_id}", categories.of_step(run.step, self.outline) == "test"
        found = [_evidence("test" if is_test else "command_run", f"Run of {run.step}", path)]
        if run.worker and run.step in self.outline.interactive:
            if not entry["session_id"]:
                entry["session_id"] = session_id(str(event.run_id))
                found.append(_evidence("session", "Session", f"sessions/{entry['session_id']}"))
        elif run.worker:
            found += [_evidence("log", name, f"{path}/{name}") for name in ("stdout", "stderr")]
        for number, text in enumerate(event.payload.get("artifacts", ())):
            found.append(_evidence("artifact", f"Artifact {number}", f"{path}/artifacts/{number}"))
            found[-1]["digest"] = hashlib.sha256(self.redact(text).encode()).hexdigest()
        entry["evidence"][:0] = found
        return entry

    def _entry(
        self,
        event: PastEvent,
        category: Category,
        title: str,
        summary: str,
        status: EntryStatus | None = None,
    ) -> Entry:
        task_id, session = self.outline.task_id, event.payload.get("session_id")
        return Entry(
            id="tl-" + canonical_hash([task_id, category, PROJECTION_VERSION, event.id])[:20],
            task_id=task_id,
            occurred_at=format_time(event.at),
            category=category,
            title=cut(self.redact(title), _MOST_CHARACTERS),
            summary=cut(self.redact(summary), _MOST_CHARACTERS),
            status=status,
            actor=None if category == "goal" else Actor(type="system", id="scheduler"),
            step_id=event.step or None,
            task_item_id=event.item_id,
            command_run_id=None,
            session_id=session,
            checkpoint_id=None,
            source_event_id=event.payload.get("source_event_id"),
            evidence=[_evidence("session", "Session", f"sessions/{session}")] if session else [],
            raw_event_ids=[event.id],
            projection_version=PROJECTION_VERSION,
        )


def name_of(event: PastEvent) -> str:
    return f"{event.step} ({event.item})" if event.item else event.step


def outcome_of(finish: PastEvent) -> str:
    payload = finish.payload
    secs = payload["duration_ms"] / 1000
    if finish.is_success:
        return f"took {secs:.2f} s"
    if not finish.is_step_failure:
        return f"interrupted after {secs:.2f} s" if secs else "interrupted"
    exit_code = f"exit code {payload['exit_code']}"
    parts = [exit_code, payload.get("error") or exit_code]
    if finish.is_excused:
        parts.insert(1, "tolerated" if "tolerated" in payload else "to be retried")
    return ", ".join(dict.fromkeys(parts))


def details_of(event: PastEvent) -> str:
    """A payload on one line, so that an event of a new type needs no wording of its own."""
    payload = event.payload
    unsaid = {*_UNSAID, *_SAID_FIRST, *(["agent_id"] if event.step else [])}  # Its title has that.
    said = [str(payload[key]) for key in _SAID_FIRST if payload.get(key)]
    said += [
        f"{key}={_flat(value)}"
        for key, value in payload.items()
        if key not in unsaid and value not in (None, "", [])
    ]
    return ", ".join(said)


def _flat(value: Any) -> str:
    if isinstance(value, dict):
        return json.dumps(value, ensure_ascii=False)
    if isinstance(value, list):
        return " ".join(map(str, value[:20]))
    return str(value).lower() if isinstance(value, bool) else str(value)


def _evidence(kind: EvidenceKind, label: str, path: str) -> Evidence:
    return Evidence(
        kind=kind,
        label=label,
        uri=SCHEME + path,
        content_type="text/plain",
        digest=None,
        redacted=True,
    )
