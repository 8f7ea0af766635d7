"""What the scheduler holds in memory, for someone who is looking for a fault."""

import os
import platform
from itertools import islice
from pathlib import Path
from typing import Any

import psutil
from sqlalchemy import func, select

from orchestrator_bus.operations.debug import Inspect
from orchestrator_bus.version import VERSION
from orchestrator_core.manifests.kinds import KINDS, Project
from orchestrator_core.projects import SYSTEM_PROJECT
from orchestrator_core.runtime.call import Call
from orchestrator_core.runtime.service import handles
from orchestrator_core.storage.writer import Batch
from orchestrator_core.times import format_time
from orchestrator_scheduler import counters
from orchestrator_scheduler.engine.state import Task
from orchestrator_scheduler.scheduler import Scheduler
from orchestrator_scheduler.tables import tasks
from orchestrator_scheduler.upkeep import retention, sweep
from orchestrator_scheduler.upkeep.purges import purges

_MOST_SHOWN = 100  # Of the active tasks, and of each one's runs.


@handles(Inspect)
async def inspect(scheduler: Scheduler, call: Call, request: Inspect) -> dict[str, Any]:
    if project := request.project:
        await scheduler.look(lambda _: scheduler.catalog.require_project(project))
    if request.component == "config":
        return await scheduler.look(lambda _: _config(scheduler, project))
    query = select(tasks.c.status, func.count()).group_by(tasks.c.status).order_by(tasks.c.status)
    query = query.filter_by(project=project) if project else query
    counts = await scheduler.database.read(lambda c: dict(c.execute(query).all()))
    return await scheduler.look(lambda batch: _state(scheduler, batch, project, counts))


def _config(scheduler: Scheduler, project: str | None) -> dict[str, Any]:
    catalog, settings = scheduler.catalog, scheduler.settings
    shown = {
        name: str(value) if isinstance(value, Path) else value
        for name, value in vars(settings).items()
    }
    shown["data_dir"] = str(settings.data_dir.path)
    shown["database_url"] = settings.database_url and scheduler.database.location
    shelves = (catalog.shelf("", kind.model) for kind in KINDS.values() if kind.is_global)
    resources = [] if project else [shelf[name] for shelf in shelves for name in sorted(shelf)]
    for name in [project] if project else sorted({SYSTEM_PROJECT, *catalog.shelf("", Project)}):
        resources += catalog.owned_by(name)
    return {
        "settings": shown,
        "configuration_version": catalog.version,
        "resources": [each.manifest() for each in resources],
    }


def _state(
    scheduler: Scheduler, batch: Batch, project: str | None, counts: dict[str, int]
) -> dict[str, Any]:
    process = psutil.Process()
    active = (task for task in scheduler.board.tasks.values() if project in (None, task.project))
    return {
        "scheduler": {
            "version": VERSION,
            "python": platform.python_version(),
            "pid": os.getpid(),
            "started_at": format_time(process.create_time()),
            "memory_bytes": process.memory_info().rss,
            "database": scheduler.database.location,
            "configuration_version": scheduler.catalog.version,
            "maintenance": bool(counters.read(batch.connection, "maintenance")),
        },
        "workers": [
            {
                "name": worker.name,
                "incarnation": worker.incarnation,
                "slots": worker.slots,
                "runs": len(worker.runs),
                "silent_secs": round(worker.silent_secs, 1),
            }
            for worker in scheduler.fleet.workers.values()
        ],
        "tasks_by_status": counts,
        "active_tasks": [_task(task) for task in islice(active, _MOST_SHOWN)],
        "upkeep": {
            "busy": retention.exclusive.locked(),
            "unfinished_purges": batch.connection.scalar(select(func.count()).select_from(purges)),
            "last_sweep": dict(sweep.last_sweep) or None,
        },
    }


def _task(task: Task) -> dict[str, Any]:
    return {
        "id": task.id,
        "project": task.project,
        "workflow": task.workflow,
        "status": task.status,
        "waiting_for": task.waiting_for,
        "cycle": task.position.cycle,
        "stage": task.segment.stage,
        "errands": [lane.job.kind for lane in task.errands.values()],
        "items": len(task.items),
        "finished_items": task.finished_items,
        "runs": [
            {
                "id": run.id,
                "step": run.step.id,
                "attempt": run.attempt,
                "state": run.state,
                "agent": run.agent,
                "worker": run.worker,
                "started_at": format_time(run.started_at),
            }
            for run in islice(task.runs.values(), _MOST_SHOWN)
        ],
    }
