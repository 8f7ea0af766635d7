"""`metrics process` and `qa doctor`."""

import asyncio
import time

from sqlalchemy import Connection, func, select

from orchestrator_bus.operations.metrics import (
    Diagnose,
    Diagnosis,
    Executions,
    GetProcessMetrics,
    ProcessMetrics,
    ProjectorHealth,
)
from orchestrator_core.manifests.policy import RuntimePolicy
from orchestrator_core.runtime.call import Call
from orchestrator_core.runtime.service import handles
from orchestrator_core.storage.writer import Batch
from orchestrator_core.times import format_time
from orchestrator_scheduler.metrics import coverage, episodes, failures, interventions, rollups
from orchestrator_scheduler.metrics.sheet import Sheet
from orchestrator_scheduler.metrics.tables import executions
from orchestrator_scheduler.metrics.window import DAY_SECS, parse_window
from orchestrator_scheduler.scheduler import Scheduler

_CATCH_UP_SECS = 0.5


@handles(GetProcessMetrics)
async def process(scheduler: Scheduler, call: Call, request: GetProcessMetrics) -> ProcessMetrics:
    project, until = request.project, time.monotonic() + _CATCH_UP_SECS

    def find_policy(_: Batch) -> RuntimePolicy:
        scheduler.catalog.require_project(project)
        return scheduler.catalog.policy(project)

    def measure_stored(connection: Connection) -> float:
        for source in (episodes, interventions, rollups):
            source.measure(connection, project, sheet)
        return coverage.lost_up_to(connection, project)

    async def measure_runs() -> ProjectorHealth:
        health = await scheduler.projector.catch_up(project, window.start, until=until)
        await scheduler.database.read(lambda db: failures.measure(db, project, sheet))
        return health

    await scheduler.samples.settle()
    settings = (await scheduler.look(find_policy)).observability.process_metrics
    now, most_days = time.time(), settings.max_window_days
    window = parse_window(request.window, request.bucket, now=now, most_days=most_days)
    sheet = Sheet(window)
    # The two fill in different metrics, so they can run side by side.
    lost, health = await asyncio.gather(scheduler.database.read(measure_stored), measure_runs())
    return ProcessMetrics(
        schema_version=1,
        project_id=project,
        window_start=format_time(window.start),
        window_end=format_time(window.end),
        bucket_seconds=window.bucket_secs,
        generated_at=format_time(now),
        coverage_start=format_time(max(lost, window.start)),
        partial=lost >= window.start,
        collection_enabled=settings.enabled,
        metrics=sheet.metrics(),
        projector_health=[health],
    )


@handles(Diagnose)
async def diagnose(scheduler: Scheduler, call: Call, request: Diagnose) -> Diagnosis:
    query = select(
        func.count(),
        func.count().filter(executions.c.created_at >= time.time() - DAY_SECS),
        func.count().filter(executions.c.status == "completed"),
    )
    total, recent, completed = await scheduler.database.read(lambda db: db.execute(query).one())
    return Diagnosis(
        observability=Executions(
            task_execution_metrics_total=total,
            task_execution_metrics_last_24h=recent,
            task_completion_rate=completed / total if total else 0.0,
        )
    )
