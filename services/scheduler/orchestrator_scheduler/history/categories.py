"""The category of the timeline entry that an event makes."""

import re
from functools import lru_cache

from orchestrator_bus.operations.history import Category
from orchestrator_scheduler.history.past import FINISHES, STEP_EVENTS, Outline, PastEvent

LEFT_OUT = frozenset({"step_heartbeat", "step_spawned", "execution_profile_applied"})

_TESTS = {"test", "tests", "testing", "retest", "qa", "lint", "check"}
_FAILURES = {
    *("failed", "denied", "blocked", "exceeded", "timeout"),
    *("stall", "stalled", "violated", "degenerate"),
}
_RECOVERIES = {"retry", "recover", "recovered", "restart", "restarted", "rollback", "checkpoint"}
_BY_TYPE: dict[str, Category] = {
    "task_completed": "completion",
    "worker_lost": "failure",
    "ticket_created": "artifact",
    "agent_run_summary": "artifact",
    "resume_executed": "recovery",
    "agent_question": "human_action",
}
_BY_FIRST_WORD: dict[str, Category] = {
    "session": "session",
    "source": "source",
    "trigger": "source",
    "attention": "human_action",
    "approval": "human_action",
}


def of_event(event: PastEvent, outline: Outline) -> Category | None:
    """None if it makes no entry of its own, as with a finish that only completes its start's."""
    if event.type in FINISHES:
        return "failure" if event.is_step_failure else None
    if event.type in STEP_EVENTS:
        return of_step(event.step, outline) if event.type.endswith("started") else "step"
    if event.type in ("task_paused", "task_resumed") and is_person(event.payload.get("actor")):
        return "human_action"
    return of_type(event.type)


def of_step(step_id: str, outline: Outline) -> Category:
    return _of_step(step_id, outline.types.get(step_id, ""))


@lru_cache(maxsize=512)
def _of_step(step_id: str, kind: str) -> Category:
    words = re.split("[_-]", f"{step_id}_{kind}".lower())
    return "step" if _TESTS.isdisjoint(words) else "test"


@lru_cache(maxsize=512)
def of_type(kind: str) -> Category | None:
    words = kind.split("_")
    if kind in LEFT_OUT:
        return None
    if kind in _BY_TYPE:
        return _BY_TYPE[kind]
    if words[0] == "cycle":
        return "cycle"
    if _FAILURES.intersection(words):
        return "failure"
    if kind.startswith(("driver_tool_", "coordination_tool_")):
        return "tool"
    if "artifact" in kind:
        return "artifact"
    if _RECOVERIES.intersection(words):
        return "recovery"
    return _BY_FIRST_WORD.get(words[0], "lifecycle")


def is_person(actor: object) -> bool:
    return isinstance(actor, str) and not actor.startswith("run:")
