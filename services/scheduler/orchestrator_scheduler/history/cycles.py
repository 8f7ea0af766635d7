"""A stretch of events as cycles and their steps."""

from collections.abc import Iterable, Mapping

from orchestrator_bus.operations.history import TracedCycle, TracedStep
from orchestrator_core.times import format_time
from orchestrator_scheduler.history.past import (
    FINISHES,
    SKIP,
    STARTS,
    STEP_EVENTS,
    TASK_ENDS,
    PastEvent,
    Redact,
)

CYCLE_ENDS = TASK_ENDS | {"loop_guard_decision"}
TYPES = STEP_EVENTS | CYCLE_ENDS | {"cycle_started"}


def cycles_of(
    events: Iterable[PastEvent], ends: Mapping[int, PastEvent], redact: Redact
) -> list[TracedCycle]:
    """What comes before the stretch's first `cycle_started` is in a cycle with no `started_at`."""
    cycles = [TracedCycle(cycle=0, started_at=None, ended_at=None, steps=[])]
    for event in events:
        current, number = cycles[-1], event.payload.get("cycle", 0)
        if event.type == "cycle_started":
            at = format_time(event.at)
            cycles.append(TracedCycle(cycle=number, started_at=at, ended_at=None, steps=[]))
        elif event.type in CYCLE_ENDS:
            current["ended_at"] = current["ended_at"] or format_time(event.at)
        elif event.type in STARTS or event.type == SKIP:
            current["steps"].append(_step(event, ends.get(event.id), redact))
        if not current["started_at"] and event.type != "cycle_started":
            current["cycle"] = current["cycle"] or number
    return cycles if cycles[0]["steps"] or cycles[0]["ended_at"] else cycles[1:]


def _step(first: PastEvent, end: PastEvent | None, redact: Redact) -> TracedStep:
    last = first if first.type == SKIP else end if end and end.type not in STARTS else None
    finish = last.payload if last and last.type in FINISHES else {}
    item_id, step_id = first.key
    return TracedStep(
        step_id=step_id,
        scope="item" if item_id else "task",
        item_id=item_id,
        anchor_item_id=None if item_id else first.item_id,
        started_at=format_time(first.at),
        ended_at=format_time(last.at) if last else None,
        exit_code=finish.get("exit_code"),
        agent_id=finish.get("agent_id"),
        duration_secs=round(max(last.at - first.at, 0), 3) if last and finish else None,
        skipped=first.type == SKIP,
        skip_reason=last.payload["reason"] if last and last.type == SKIP else None,
        item=first.item and redact(first.item),
        command_run_id=(last or first).run_id,
    )
