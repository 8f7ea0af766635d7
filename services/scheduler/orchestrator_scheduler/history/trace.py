"""`task trace`. The first page examines the whole history; the steps come page by page."""

from contextlib import nullcontext
from itertools import islice

from orchestrator_bus.operations.history import TraceOverview, TracePage, TraceTask
from orchestrator_bus.version import VERSION
from orchestrator_core.runtime.call import Call
from orchestrator_core.runtime.service import handles
from orchestrator_core.storage.writer import Batch
from orchestrator_scheduler.engine.effects import Event
from orchestrator_scheduler.history import anomalies, cycles
from orchestrator_scheduler.history.cursors import Place
from orchestrator_scheduler.history.reader import Reader, read_past, thorough
from orchestrator_scheduler.scheduler import Scheduler
from orchestrator_scheduler.tables import events
from orchestrator_scheduler.tasks.queries import adaptive_plans

_EVENTS_IN_A_PAGE = 4000


def note_restart(scheduler: Scheduler, batch: Batch) -> None:
    """Say in the history of each running task that the scheduler has just started."""
    for task in scheduler.board.tasks.values():
        if task.status == "running":
            event = Event("scheduler_restarted", None, {})
            scheduler.board.note_event(batch, task.project, task.id, event)


@handles(TraceTask)
async def trace(scheduler: Scheduler, call: Call, request: TraceTask) -> TracePage:
    async with nullcontext() if request.cursor else thorough:
        return await read_past(
            scheduler, call, request.task, lambda past: build_page(past, request)
        )


def build_page(past: Reader, request: TraceTask) -> TracePage:
    series = (past.task.id, "trace")
    place = Place.read(request.cursor, *series) if request.cursor else Place(past.latest)
    found = past.events(place.after, place.up_to, events.c.type.in_(cycles.TYPES))
    window = list(islice(found, _EVENTS_IN_A_PAGE))
    return TracePage(
        overview=None if request.cursor else _overview(past),
        cycles=cycles.cycles_of(window, past.ends(window, place.up_to), past.redact),
        cursor=place._replace(after=window[-1].id if window else place.up_to).write(*series),
        done=len(window) < _EVENTS_IN_A_PAGE,
    )


def _overview(past: Reader) -> TraceOverview:
    task, outline = past.task, past.outline
    history = past.events(0, past.latest, events.c.type.not_in(anomalies.IGNORED))
    found, summary = anomalies.examine(
        history, past.all_runs(), outline, past.redact, task.events_pruned_at
    )
    has_plans = outline.is_adaptive and past.latest
    return TraceOverview(
        task_id=task.id,
        status=task.status,
        anomalies=found,
        graph_runs=adaptive_plans(past.connection, task.id) if has_plans else [],
        build_version=VERSION,
        history_pruned=past.is_pruned,
        summary=summary,
    )
