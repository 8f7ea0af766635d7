"""Applying a manifest: all of it, or none."""

import asyncio
import json
import os
from dataclasses import dataclass

from orchestrator_bus.access import Access
from orchestrator_bus.errors import Code, Diagnostic, OrchestratorError
from orchestrator_bus.operations.daemon import Initialize, Message
from orchestrator_bus.operations.resources import (
    Action,
    Applied,
    ApplyManifest,
    Preview,
    ResourceChange,
    ValidateManifest,
)
from orchestrator_bus.operations.workers import CheckWorkspace
from orchestrator_core.manifests.documents import Document, parse_manifest
from orchestrator_core.manifests.kinds import API_VERSION, KINDS, Project
from orchestrator_core.manifests.model import NAME, NAME_RULE
from orchestrator_core.manifests.report import warnings_or_refusal
from orchestrator_core.manifests.workspace import Workspace
from orchestrator_core.projects import DEFAULT_PROJECT, SYSTEM_PROJECT
from orchestrator_core.runtime.call import Call
from orchestrator_core.runtime.service import handles
from orchestrator_core.storage.writer import Batch
from orchestrator_scheduler.resources.catalog import Catalog, Resource
from orchestrator_scheduler.resources.delete import require_unused
from orchestrator_scheduler.resources.references import check_references
from orchestrator_scheduler.scheduler import Scheduler


@dataclass
class Manifest:
    """A manifest that is parsed, and checked as far as it can be without the catalog."""

    request: ApplyManifest | ValidateManifest
    documents: list[Document]
    diagnostics: list[Diagnostic]  # The documents' reports add to this list.


@handles(ValidateManifest)
async def validate(scheduler: Scheduler, call: Call, request: ValidateManifest) -> Preview:
    manifest = await _read(scheduler, request)
    return await scheduler.look(lambda batch: _weigh(batch, scheduler.catalog, manifest)[0])


@handles(ApplyManifest)
async def apply(scheduler: Scheduler, call: Call, request: ApplyManifest) -> Applied:
    manifest = await _read(scheduler, request)
    _name_subject(call, manifest)
    if any((each.project or each.name) == SYSTEM_PROJECT for each in manifest.documents):
        call.require(Access.ADMIN, f"writing to project {SYSTEM_PROJECT}")

    def change(batch: Batch) -> Applied:
        preview = _store(batch, scheduler.catalog, manifest)
        return Applied(**preview, version=scheduler.catalog.version, request_id=call.request_id)

    return await scheduler.commit(call, change)


@handles(Initialize)
async def initialize(scheduler: Scheduler, call: Call, request: Initialize) -> Message:
    manifest = None
    if request.root:
        head = {"apiVersion": API_VERSION, "kind": "Workspace", "metadata": {"name": "default"}}
        text = json.dumps({**head, "spec": {"work_dir": request.root}}, ensure_ascii=False)
        manifest = await _read(scheduler, ApplyManifest(manifest=text.encode()))

    def change(batch: Batch) -> Message:
        message = f"Orchestrator initialized at {scheduler.settings.data_dir.path}"
        if manifest:
            if "default" not in scheduler.catalog.shelf(DEFAULT_PROJECT, Workspace):
                _store(batch, scheduler.catalog, manifest)
            workspace = scheduler.catalog.specs(DEFAULT_PROJECT, Workspace)["default"]
            message += f"; the default workspace is {workspace.work_dir}"
        return Message(message=message, request_id=call.request_id)

    return await scheduler.commit(call, change)


async def _read(scheduler: Scheduler, request: ApplyManifest | ValidateManifest) -> Manifest:
    if request.project is not None and not NAME.fullmatch(request.project):
        message = f"{request.project!r:.60} is not a valid project name"
        raise OrchestratorError(Code.INVALID_ARGUMENT, message, NAME_RULE)
    parsed = await asyncio.to_thread(parse_manifest, request.manifest, request.project)
    manifest = Manifest(request, *parsed)
    for document in manifest.documents:
        if isinstance(document.spec, Workspace) and document.spec.work_dir:
            await _place_workspace(scheduler, document, document.spec, request.directory)
    return manifest


async def _place_workspace(
    scheduler: Scheduler, document: Document, workspace: Workspace, directory: str | None
) -> None:
    """Make `work_dir` absolute, and have a worker look at it if one is connected."""
    field = _work_dir_field(document)
    work_dir = os.path.normpath(
        os.path.join(directory or "", os.path.expanduser(workspace.work_dir))
    )
    if not os.path.isabs(work_dir):
        remedy = "Write an absolute path, or pass `directory`."
        document.report.error("invalid_value", ("spec", field), "is relative", remedy)
        return
    document.spec = workspace.model_copy(update={"work_dir": work_dir})
    paths = [("qa_targets", path) for path in workspace.qa_targets]
    paths += [("ticket_dir", workspace.tickets), ("artifacts_dir", workspace.artifacts)]
    for problem in await scheduler.fleet.ask(CheckWorkspace(work_dir=work_dir, paths=paths)) or ():
        at = ("spec", field if problem["field"] == "work_dir" else problem["field"])
        document.report.error(problem["code"], at, problem["message"], problem["remedy"])


def _store(batch: Batch, catalog: Catalog, manifest: Manifest) -> Preview:
    preview, put, pruned = _weigh(batch, catalog, manifest)
    declared = {each.name for each in put if each.kind.model is Project}
    implied = {each.project for each in put} - {"", *declared, *catalog.shelf("", Project)}
    put += [Resource(KINDS["Project"], "", name, {}, Project()) for name in sorted(implied)]
    catalog.change(batch, put, pruned)
    return preview


def _weigh(
    batch: Batch, catalog: Catalog, manifest: Manifest
) -> tuple[Preview, list[Resource], list[Resource]]:
    """Finish checking, and say what to store and what to remove."""
    pruned = _to_prune(catalog, manifest)
    already_found = len(manifest.diagnostics)
    try:
        check_references(catalog, manifest.documents, pruned, manifest.diagnostics)
        if isinstance(manifest.request, ApplyManifest) and manifest.request.keep_work_dirs:
            _refuse_moves(catalog, manifest.documents)
        warnings = warnings_or_refusal(manifest.diagnostics)
    finally:
        del manifest.diagnostics[already_found:]  # A batch may run this again.
    changes, put = [], []
    for document in manifest.documents:
        metadata = document.metadata.model_dump(exclude={"name", "project"}, exclude_defaults=True)
        new = Resource(document.kind, document.project, document.name, metadata, document.spec)
        old = catalog.shelf(new.project, new.kind.model).get(new.name)
        if old and old.manifest() == new.manifest():
            changes.append(_change(new, "unchanged"))
        else:
            changes.append(_change(new, "updated" if old else "created"))
            put.append(new)
    for gone in pruned:
        require_unused(batch.connection, gone)
        changes.append(_change(gone, "deleted"))
    return Preview(changes=changes, warnings=warnings), put, pruned


def _change(resource: Resource, action: Action) -> ResourceChange:
    project = resource.project or None
    return ResourceChange(
        kind=resource.kind.name, name=resource.name, project=project, action=action
    )


def _to_prune(catalog: Catalog, manifest: Manifest) -> list[Resource]:
    if not manifest.request.prune:
        return []
    project = manifest.request.project or DEFAULT_PROJECT
    named = {(each.kind, each.name) for each in manifest.documents if each.project == project}
    kinds = {kind for kind, _ in named}
    stored = catalog.owned_by(project)
    return [each for each in stored if each.kind in kinds and (each.kind, each.name) not in named]


def _refuse_moves(catalog: Catalog, documents: list[Document]) -> None:
    for document in documents:
        if isinstance(new := document.spec, Workspace):
            old = catalog.specs(document.project, Workspace).get(document.name)
            if old and new.work_dir and old.work_dir != new.work_dir:
                document.report.error(
                    "workspace_moved",
                    ("spec", _work_dir_field(document)),
                    f"is {new.work_dir}, but project {document.project} has it at {old.work_dir}",
                    "Give this directory its own --project, or move it with `orchestrator apply`.",
                )


def _name_subject(call: Call, manifest: Manifest) -> None:
    """One document is audited under its kind; a bundle has no single identity."""
    documents, subject = manifest.documents, call.subject
    projects = {each.project or each.name for each in documents}
    if len(projects) == 1:
        subject.project = projects.pop()
    if len(documents) == 1:
        subject.target_type = documents[0].kind.snake_name
        subject.target_id = documents[0].name
        subject.action = f"resource.{subject.target_type}.apply"


def _work_dir_field(document: Document) -> str:
    return "root_path" if "root_path" in document.report.at["spec"] else "work_dir"  # type: ignore[index]
