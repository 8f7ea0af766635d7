"""A task's state version: it changes with anything that could change what a resume does."""

import hashlib
from typing import NamedTuple

from sqlalchemy import Connection, select

from orchestrator_bus.envelope import pack, unpack
from orchestrator_bus.errors import Code, OrchestratorError
from orchestrator_bus.operation import Operation
from orchestrator_bus.operations.branches import DigestBranch
from orchestrator_bus.operations.workspaces import DigestWorkspace
from orchestrator_core.manifests.workflow import Workflow
from orchestrator_core.runtime.records import canonical_hash
from orchestrator_core.storage.database import Record
from orchestrator_scheduler.engine.plan import Plan
from orchestrator_scheduler.scheduler import Scheduler
from orchestrator_scheduler.tables import events, items, tasks, variables
from orchestrator_scheduler.tasks import records
from orchestrator_scheduler.workers.fleet import NoWorker

_ONLOOKERS = ("attention_", "session_", "handoff_")  # Their events are no part of the execution.


class Stored(NamedTuple):
    """The part of a version that is in the database."""

    row: Record
    plan: Plan
    last_event: int | None
    digest: str


class Version(NamedTuple):
    text: str
    applied: Workflow | None  # The task's workflow as it was applied at that moment.
    doubt: OrchestratorError | None  # Why the workspace could not be looked at.


async def state_version(scheduler: Scheduler, task_id: str) -> str:
    """With no worker or no workspace it begins with `unverified-`, and no resume accepts it."""
    stored = await scheduler.database.read(lambda connection: read_stored(connection, task_id))
    return (await version_of(scheduler, stored)).text


def read_stored(connection: Connection, task_id: str) -> Stored:
    row = connection.execute(select(tasks).filter_by(id=task_id)).first()
    if row is None:
        remedy = "List them with: orchestrator task list"
        raise OrchestratorError(Code.NOT_FOUND, f"task not found: {task_id}", remedy)
    event = last_event(connection, task_id)
    hashed = hashlib.sha256(pack([task_id, row.status, unpack(row.position)["cycle"], event]))
    for query in (
        select(items.c.order_no, items.c.status).order_by("order_no"),
        select(variables).order_by("order_no", "name"),
    ):
        for each in connection.execute(query.filter_by(task_id=task_id)):
            hashed.update(pack(tuple(each)))
    return Stored(row, records.load_plan(connection, task_id), event, hashed.hexdigest())


def last_event(connection: Connection, task_id: str) -> int | None:
    ours = (~events.c.type.startswith(prefix, autoescape=True) for prefix in _ONLOOKERS)
    query = select(events.c.id).filter_by(task_id=task_id).where(*ours)
    found: int | None = connection.scalar(query.order_by(events.c.id.desc()).limit(1))
    return found


async def version_of(scheduler: Scheduler, stored: Stored) -> Version:
    plan, files, doubt = stored.plan, None, None
    work_dir, spared = plan.workspace.work_dir, [plan.workspace.artifacts]
    request: Operation[str] = DigestWorkspace(work_dir=work_dir, spared=spared)
    if worktree := records.stored_worktree(stored.row):
        request = DigestBranch(work_dir=work_dir, worktree=worktree, spared=spared)
    try:
        files = await scheduler.fleet.find_out(request)
    except NoWorker:
        remedy = "Start a worker, and try again. See them with: orchestrator service list"
        doubt = OrchestratorError(Code.STALE_STATE, "no worker answered", remedy)
    except OrchestratorError as error:
        doubt = OrchestratorError(Code.STALE_STATE, error.message, "Put it back, and try again.")
    applied = await scheduler.look(lambda _: applied_workflow(scheduler, stored.row))
    classes = [(step.id, plan.side_effects(step, applied).kind) for step in plan.steps]
    text = canonical_hash([stored.digest, classes, files])[:32]
    return Version(f"unverified-{text}" if doubt else text, applied, doubt)


def applied_workflow(scheduler: Scheduler, row: Record) -> Workflow | None:
    return scheduler.catalog.specs(row.project, Workflow).get(row.workflow)
