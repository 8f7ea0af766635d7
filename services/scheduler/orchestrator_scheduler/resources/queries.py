"""Reading resources."""

from orchestrator_bus.errors import Code, OrchestratorError
from orchestrator_bus.operations.resources import (
    Document,
    ExportResources,
    GetResource,
    ListResources,
)
from orchestrator_core.manifests.kinds import Kind, Project, find_kind
from orchestrator_core.projects import DEFAULT_PROJECT
from orchestrator_core.runtime.call import Call
from orchestrator_core.runtime.service import handles
from orchestrator_core.storage.writer import Batch
from orchestrator_scheduler.resources.catalog import Catalog
from orchestrator_scheduler.scheduler import Scheduler


@handles(ListResources)
async def list_resources(
    scheduler: Scheduler, call: Call, request: ListResources
) -> list[Document]:
    project = request.project or DEFAULT_PROJECT

    def matching(_: Batch) -> list[Document]:
        kind = find_kind(request.kind, scheduler.catalog.kinds)
        scheduler.catalog.require_project(project)
        return [
            {"name": name, "project": each.project or None, **each.metadata, **each.history()}
            for name, each in sorted(scheduler.catalog.of_kind(project, kind).items())
            if request.labels.items() <= each.metadata.get("labels", {}).items()
        ]

    return await scheduler.look(matching)


@handles(GetResource)
async def get_resource(scheduler: Scheduler, call: Call, request: GetResource) -> Document:
    catalog, project = scheduler.catalog, request.project or DEFAULT_PROJECT
    resource = await scheduler.look(
        lambda _: catalog.get(project, *split_reference(catalog, request.resource))
    )
    return resource.manifest() | resource.history()


@handles(ExportResources)
async def export(scheduler: Scheduler, call: Call, request: ExportResources) -> list[Document]:
    def documents(_: Batch) -> list[Document]:
        catalog = scheduler.catalog
        catalog.require_project(request.project or DEFAULT_PROJECT)
        shared = [] if request.project else catalog.owned_by("")
        return [each.manifest() for each in shared if each.kind.model is not Project] + [
            resource.manifest()
            for name, project in sorted(catalog.shelf("", Project).items())
            if request.project in (None, name)
            for resource in (project, *catalog.owned_by(name))
        ]

    return await scheduler.look(documents)


def split_reference(catalog: Catalog, reference: str) -> tuple[Kind, str]:
    word, _, name = reference.partition("/")
    kind = find_kind(word, catalog.kinds)
    if not name:
        message = f"which {kind.name.lower()}?"
        raise OrchestratorError(Code.INVALID_ARGUMENT, message, f"Write it as {word}/<name>.")
    return kind, name
