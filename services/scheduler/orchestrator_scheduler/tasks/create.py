"""Creating a task."""

from contextlib import suppress

from orchestrator_bus.errors import Code, OrchestratorError
from orchestrator_bus.operations.tasks import CreateTask, TaskChange
from orchestrator_core.projects import DEFAULT_PROJECT
from orchestrator_core.runtime.call import Call
from orchestrator_core.runtime.service import handles
from orchestrator_core.storage.writer import Batch
from orchestrator_scheduler import counters
from orchestrator_scheduler.branches import lines
from orchestrator_scheduler.engine.inputs import Create
from orchestrator_scheduler.engine.state import Task
from orchestrator_scheduler.resources.view import ProjectView
from orchestrator_scheduler.scheduler import Scheduler
from orchestrator_scheduler.tasks import planning
from orchestrator_scheduler.tasks.control import describe_change
from orchestrator_scheduler.tasks.finding import look_ahead
from orchestrator_scheduler.tasks.ledger import Cause
from orchestrator_scheduler.tasks.lookup import own_project
from orchestrator_scheduler.workers.fleet import NoWorker


@handles(CreateTask)
async def create(scheduler: Scheduler, call: Call, request: CreateTask) -> TaskChange:
    project = own_project(call, request.project) or DEFAULT_PROJECT
    scheduler.excuse_caller(call)
    draft = await scheduler.look(
        lambda _: planning.draft(ProjectView(scheduler.catalog, project), request, request.path)
    )
    paths = None
    with suppress(NoWorker):  # Then they are found when the task starts.
        draft.plan, paths = await look_ahead(scheduler.fleet, draft.plan)

    def change(batch: Batch) -> TaskChange:
        task = store(scheduler, batch, draft, paths, request.start, cause=call.cause)
        call.subject.target_id = task.id
        return describe_change(call, task, "enqueued" if request.start else "created")

    return await scheduler.commit(call, change)


def store(
    scheduler: Scheduler,
    batch: Batch,
    draft: planning.Draft,
    paths: list[str] | None,
    start: bool,
    origin: tuple[str, str] | None = None,
    cause: Cause = None,
) -> Task:
    task = add(scheduler, batch, draft, origin, cause)
    scheduler.board.advance(task, Create(start, paths), cause)
    return task


def add(
    scheduler: Scheduler,
    batch: Batch,
    draft: planning.Draft,
    origin: tuple[str, str] | None,
    cause: Cause = None,
) -> Task:
    """The task still needs its first input. `origin` is its parent's id, and why that made it."""
    scheduler.catalog.require_project(draft.project)
    if counters.read(batch.connection, "maintenance"):
        raise OrchestratorError(
            Code.MAINTENANCE_MODE,
            "the daemon is in maintenance mode and takes no new tasks",
            "End it with: orchestrator daemon maintenance --disable",
        )
    task = draft.to_task()
    scheduler.board.add(batch, task, draft.name, origin)
    scheduler.books.enrol(batch.connection, task, origin, cause["actor"] if cause else "")
    lines.join(batch.connection, task)
    return task
