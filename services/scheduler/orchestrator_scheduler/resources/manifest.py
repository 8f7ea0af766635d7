"""Reading a manifest, and the checks that need a worker or another process."""

import asyncio
import os
from dataclasses import dataclass
from typing import Any

from orchestrator_bus.errors import Code, Diagnostic, OrchestratorError
from orchestrator_bus.operations.resources import ApplyManifest, ValidateManifest
from orchestrator_bus.operations.workers import CheckWorkspace
from orchestrator_core.manifests.custom import CustomResourceDefinition
from orchestrator_core.manifests.documents import Definitions, Document, parse_manifest
from orchestrator_core.manifests.model import NAME, NAME_RULE
from orchestrator_core.manifests.report import Path
from orchestrator_core.manifests.stores import WorkflowStore
from orchestrator_core.manifests.workspace import Workspace
from orchestrator_core.projects import DEFAULT_PROJECT
from orchestrator_scheduler.resources.catalog import Catalog, Resource
from orchestrator_scheduler.scheduler import Scheduler


@dataclass
class Manifest:
    request: ApplyManifest | ValidateManifest
    stored_definitions: Definitions  # Those that it was read with.
    documents: list[Document]
    diagnostics: list[Diagnostic]  # The documents' reports add to this list.

    @property
    def has_custom(self) -> bool:
        return any(each.kind.is_custom for each in self.documents)

    def to_prune(self, catalog: Catalog) -> list[Resource]:
        if not self.request.prune:
            return []
        project = self.request.project or DEFAULT_PROJECT
        named = {(each.kind.name, each.name) for each in self.documents if each.project == project}
        kinds = {kind for kind, _ in named}
        of_those_kinds = (each for each in catalog.owned_by(project) if each.kind.name in kinds)
        return [each for each in of_those_kinds if (each.kind.name, each.name) not in named]


async def stored_definitions(scheduler: Scheduler) -> Definitions:
    return await scheduler.look(lambda _: scheduler.catalog.specs("", CustomResourceDefinition))


async def parse(scheduler: Scheduler, request: ApplyManifest | ValidateManifest) -> Manifest:
    if request.project is not None and not NAME.fullmatch(request.project):
        message = f"{request.project!r:.60} is not a valid project name"
        raise OrchestratorError(Code.INVALID_ARGUMENT, message, NAME_RULE)
    definitions = await stored_definitions(scheduler)
    parsed = await asyncio.to_thread(parse_manifest, request.manifest, request.project, definitions)
    return Manifest(request, definitions, *parsed)


async def read(scheduler: Scheduler, request: ApplyManifest | ValidateManifest) -> Manifest:
    manifest = await parse(scheduler, request)
    for document in manifest.documents:
        if isinstance(document.spec, Workspace) and document.spec.work_dir:
            await _place_workspace(scheduler, document, document.spec, request.directory)
        elif isinstance(document.spec, WorkflowStore):
            await _check_store(scheduler, document, document.spec, request.directory)
    return manifest


def work_dir_field(document: Document) -> str:
    return "root_path" if "root_path" in document.report.at["spec"] else "work_dir"  # type: ignore[index]


async def _place_workspace(
    scheduler: Scheduler, document: Document, workspace: Workspace, directory: str | None
) -> None:
    """Make `work_dir` absolute, and have a worker look at it if one is connected."""
    field = work_dir_field(document)
    work_dir = _absolute(document, field, workspace.work_dir, directory)
    if work_dir is None:
        return
    document.spec = workspace.model_copy(update={"work_dir": work_dir})
    if workspace.kind == "task":
        try:
            scheduler.catalog.file_sharing.require_shareable(f"is {work_dir}, which", work_dir)
        except OrchestratorError as error:
            document.report.error(error.code, ("spec", field), error.message, error.remedy)
            return
    paths = [("qa_targets", path) for path in workspace.qa_targets]
    paths += [("ticket_dir", workspace.tickets), ("artifacts_dir", workspace.artifacts)]
    for problem in await scheduler.fleet.ask(CheckWorkspace(work_dir=work_dir, paths=paths)) or ():
        at = ("spec", field if problem["field"] == "work_dir" else problem["field"])
        document.report.error(problem["code"], at, problem["message"], problem["remedy"])


async def _check_store(
    scheduler: Scheduler, document: Document, store: WorkflowStore, directory: str | None
) -> None:
    if store.base_path:
        base_path = _absolute(document, "base_path", store.base_path, directory)
        document.spec = store.model_copy(update={"base_path": base_path})
    await report_bad_schema(scheduler, document, ("spec", "schema"), store.schema)


async def report_bad_schema(
    scheduler: Scheduler, document: Document, at: Path, schema: dict[str, Any] | None
) -> None:
    for problem in await scheduler.checker.check_schema(schema) if schema else ():
        message, remedy = f"is no valid schema: {problem.message}", "Write JSON Schema 2020-12."
        document.report.error("invalid_value", (*at, *problem.path), message, remedy)


def _absolute(document: Document, field: str, path: str, directory: str | None) -> str | None:
    joined = os.path.normpath(os.path.join(directory or "", os.path.expanduser(path)))
    if os.path.isabs(joined):
        return joined
    remedy = "Write an absolute path, or pass `directory`."
    document.report.error("invalid_value", ("spec", field), "is relative", remedy)
    return None
