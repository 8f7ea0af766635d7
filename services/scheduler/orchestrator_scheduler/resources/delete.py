"""Deleting resources and projects."""

from sqlalchemy import Connection, select

from orchestrator_bus.access import Access
from orchestrator_bus.errors import Code, OrchestratorError
from orchestrator_bus.operations.resources import Deleted, DeleteResource, PreviewDelete, Removal
from orchestrator_core.manifests.kinds import Project
from orchestrator_core.projects import DEFAULT_PROJECT, SYSTEM_PROJECT
from orchestrator_core.runtime.call import Call
from orchestrator_core.runtime.service import handles
from orchestrator_core.storage.writer import Batch
from orchestrator_scheduler.resources.catalog import Catalog, Resource
from orchestrator_scheduler.resources.queries import split_reference
from orchestrator_scheduler.resources.references import broken_by_deleting
from orchestrator_scheduler.scheduler import Scheduler
from orchestrator_scheduler.tables import tasks
from orchestrator_scheduler.tasks.control import remove_task

_USERS = {"Workspace": tasks.c.workspace, "Workflow": tasks.c.workflow}


class Deletion:
    """What deleting a resource takes with it. Making one refuses what cannot be deleted."""

    def __init__(
        self, connection: Connection, catalog: Catalog, request: DeleteResource | PreviewDelete
    ) -> None:
        kind, name = split_reference(request.resource)
        if kind.model is Project and name in (DEFAULT_PROJECT, SYSTEM_PROJECT):
            raise OrchestratorError(
                Code.INVALID_ARGUMENT,
                f"project {name} always exists",
                "Delete its tasks and resources instead.",
            )
        self.resource = catalog.get(request.project or DEFAULT_PROJECT, kind, name)
        require_unused(connection, self.resource)
        self.warnings = broken_by_deleting(catalog, self.resource)
        self.owned: list[Resource] = []
        self.task_ids: list[str] = []
        if kind.model is Project:
            self.owned = catalog.owned_by(name)
            self.task_ids = [*connection.scalars(select(tasks.c.id).filter_by(project=name))]

    def describe(self, verb: str) -> Removal:
        resource = self.resource
        line = f"{resource.kind.name.lower()}/{resource.name} {verb}"
        if resource.project:
            line += f" (project: {resource.project})"
        else:
            line += f" with {len(self.owned)} resource(s) and {len(self.task_ids)} task(s)"
        return Removal(message=line, warnings=self.warnings)


@handles(PreviewDelete)
async def preview(scheduler: Scheduler, call: Call, request: PreviewDelete) -> Removal:
    found = await scheduler.look(
        lambda batch: Deletion(batch.connection, scheduler.catalog, request)
    )
    return found.describe("would be deleted (dry run)")


@handles(DeleteResource)
async def delete(scheduler: Scheduler, call: Call, request: DeleteResource) -> Deleted:
    kind, name = split_reference(request.resource)
    subject = call.subject
    subject.action = f"resource.{kind.snake_name}.delete"
    subject.target_type, subject.target_id = kind.snake_name, name
    subject.project = name if kind.model is Project else subject.project
    if subject.project == SYSTEM_PROJECT:
        call.require(Access.ADMIN, f"writing to project {SYSTEM_PROJECT}")

    def change(batch: Batch) -> Deleted:
        deletion = Deletion(batch.connection, scheduler.catalog, request)
        for task_id in deletion.task_ids:
            remove_task(scheduler, batch, task_id)
        scheduler.catalog.change(batch, [], [*deletion.owned, deletion.resource])
        return Deleted(**deletion.describe("deleted"), request_id=call.request_id)

    return await scheduler.commit(call, change)


def require_unused(connection: Connection, resource: Resource) -> None:
    column = _USERS.get(resource.kind.name)
    if column is None:
        return
    users = select(tasks.c.id).where(
        tasks.c.project == resource.project,
        column == resource.name,
        tasks.c.status.not_in(("completed", "failed", "cancelled")),
    )
    if task_id := connection.scalar(users.limit(1)):
        raise OrchestratorError(
            Code.RESOURCE_IN_USE,
            f"{resource.kind.name.lower()}/{resource.name} is used by unfinished task {task_id}",
            f"Let it finish, or run: orchestrator task cancel {task_id}",
        )
