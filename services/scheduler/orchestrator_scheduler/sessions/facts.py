"""Answering sessiond's questions about runs and policy."""

from sqlalchemy import Connection, bindparam, select

from orchestrator_bus.operations.terminals import (
    DescribeRun,
    Fate,
    GetFates,
    GetSessionPolicy,
    MaskText,
    RunFacts,
    SessionPolicy,
)
from orchestrator_core.runtime.call import Call
from orchestrator_core.runtime.service import handles
from orchestrator_core.storage.database import Record
from orchestrator_core.storage.writer import Batch
from orchestrator_scheduler.engine.state import run_id
from orchestrator_scheduler.scheduler import Scheduler
from orchestrator_scheduler.tables import runs, tasks

_RUN = (
    select(*runs.c["item_id", "step", "agent", "worker", "state", "ended_at"])
    .add_columns(tasks.c.project, tasks.c.logs_expired_at)
    .join(tasks, tasks.c.id == runs.c.task_id)
    .where(runs.c.task_id == bindparam("task"), runs.c.number == bindparam("number"))
)


@handles(GetSessionPolicy)
async def policy(scheduler: Scheduler, call: Call, request: GetSessionPolicy) -> SessionPolicy:
    await scheduler.dispatcher.reviews.done()
    flags = await scheduler.look(lambda _: scheduler.catalog.policy(request.project))
    return SessionPolicy(
        session_read_enabled=flags.session_read_enabled,
        session_control_enabled=flags.session_control_enabled,
        action_audit_mode=flags.action_audit_mode,
    )


@handles(MaskText)
async def mask(scheduler: Scheduler, call: Call, request: MaskText) -> str:
    return await scheduler.look(lambda _: scheduler.catalog.mask(request.project, request.text))


@handles(DescribeRun)
async def describe(scheduler: Scheduler, call: Call, request: DescribeRun) -> RunFacts | None:
    def look(batch: Batch) -> RunFacts | None:
        if not (run := _find(batch.connection, request.task, request.run)):
            return None
        return RunFacts(
            project=run.project,
            item=run.item_id,
            step=run.step,
            agent=run.agent,
            worker=run.worker,
            fate=_fate(run),
            secrets=list(scheduler.catalog.secret_values(run.project)),
            may_reclaim=scheduler.catalog.policy(run.project).session_reclaim_enabled,
        )

    return await scheduler.look(look)


@handles(GetFates)
async def fates(scheduler: Scheduler, call: Call, request: GetFates) -> dict[str, Fate]:
    return await scheduler.database.read(
        lambda connection: {run: _fate(_find(connection, task, run)) for task, run in request.runs}
    )


def _find(connection: Connection, task: str, run: str) -> Record | None:
    number = int(run[-12:], 16)
    if run_id(task, number) != run:
        return None
    return connection.execute(_RUN, {"task": task, "number": number}).first()


def _fate(run: Record | None) -> Fate:
    if run is None:
        return "deleted"
    if run.state != "ended":
        return "silent" if run.state == "silent" else "running"
    return "expired" if run.ended_at <= (run.logs_expired_at or 0) else "ended"
