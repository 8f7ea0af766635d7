"""Deleting resources and projects."""

from sqlalchemy import Connection, select

from orchestrator_bus.errors import Code, OrchestratorError
from orchestrator_bus.operations.resources import (
    Deleted,
    DeleteResource,
    PreviewDelete,
    Proposal,
    Removal,
)
from orchestrator_core.manifests.custom import CustomResourceDefinition
from orchestrator_core.manifests.kinds import Project
from orchestrator_core.projects import DEFAULT_PROJECT, SYSTEM_PROJECT
from orchestrator_core.runtime.call import Call
from orchestrator_core.runtime.service import handles
from orchestrator_core.storage.writer import Batch
from orchestrator_scheduler.metrics import upkeep as metrics
from orchestrator_scheduler.resources.catalog import Catalog, Resource
from orchestrator_scheduler.resources.hooks import run_hooks
from orchestrator_scheduler.resources.manifest import stored_definitions
from orchestrator_scheduler.resources.providers import stores_broken_by_deleting
from orchestrator_scheduler.resources.queries import split_reference
from orchestrator_scheduler.resources.references import broken_by_deleting
from orchestrator_scheduler.scheduler import Scheduler
from orchestrator_scheduler.stores import local, removal
from orchestrator_scheduler.tables import tasks
from orchestrator_scheduler.tasks.control import remove_task

_USERS = {"Workspace": tasks.c.workspace, "Workflow": tasks.c.workflow}


class Deletion:
    """What deleting a resource takes with it. Making one refuses what cannot be deleted."""

    def __init__(
        self, connection: Connection, catalog: Catalog, request: DeleteResource | PreviewDelete
    ) -> None:
        kind, name = split_reference(catalog, request.resource)
        if kind.model is Project and name in (DEFAULT_PROJECT, SYSTEM_PROJECT):
            raise OrchestratorError(
                Code.INVALID_ARGUMENT,
                f"project {name} always exists",
                "Delete its tasks and resources instead.",
            )
        self.resource = catalog.get(request.project or DEFAULT_PROJECT, kind, name)
        require_unused(connection, self.resource)
        _require_no_instances(catalog, self.resource)
        self.warnings = broken_by_deleting(catalog, self.resource)
        self.warnings += stores_broken_by_deleting(catalog, self.resource)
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
        elif resource.kind.model is Project:
            line += f" with {len(self.owned)} resource(s) and {len(self.task_ids)} task(s)"
        return Removal(message=line, warnings=self.warnings)


@handles(PreviewDelete)
async def preview(scheduler: Scheduler, call: Call, request: PreviewDelete) -> Proposal:
    found = await scheduler.look(
        lambda batch: Deletion(batch.connection, scheduler.catalog, request)
    )
    is_custom = found.resource.kind.custom_name is not None
    return Proposal(**found.describe("would be deleted (dry run)"), is_custom=is_custom)


@handles(DeleteResource)
async def delete(scheduler: Scheduler, call: Call, request: DeleteResource) -> Deleted:
    catalog = scheduler.catalog
    kind, name = await scheduler.look(lambda _: split_reference(catalog, request.resource))
    is_project = kind.model is Project
    if is_project:
        call.require_to_write(name)

    def weigh(batch: Batch) -> Deletion:
        return Deletion(batch.connection, catalog, request)

    def change(batch: Batch) -> Deleted:
        deletion = weigh(batch)
        for task_id in deletion.task_ids:
            remove_task(scheduler, batch, task_id)
        if is_project:
            local.remove_project(batch, name)
            metrics.remove_project(batch, name)
        catalog.change(batch, [], [*deletion.owned, deletion.resource])
        return Deleted(**deletion.describe("deleted"), request_id=call.request_id)

    if not (kind.is_custom or is_project):
        return await scheduler.commit(call, change)
    async with scheduler.custom_lock:
        found = await scheduler.look(weigh)
        definitions, going = await stored_definitions(scheduler), [*found.owned, found.resource]
        await run_hooks(scheduler, call, definitions, [("delete", each) for each in going])
        if is_project:
            await removal.clear_outside(scheduler, call, name)
        reply = await scheduler.commit(call, change)
    if is_project:
        await removal.remove_directory(scheduler, name)
    return reply


def _require_no_instances(catalog: Catalog, resource: Resource) -> None:
    definition = resource.spec
    if isinstance(definition, CustomResourceDefinition) and (
        instances := catalog.instances(definition.kind)
    ):
        first = instances[0]
        scope = f" --project {first.project}" if first.project else ""
        raise OrchestratorError(
            Code.RESOURCE_IN_USE,
            f"crd/{resource.name} still has {len(instances)} {definition.kind} resource(s)",
            f"Delete them first: orchestrator delete {definition.kind.lower()}/{first.name}{scope}",
        )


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
