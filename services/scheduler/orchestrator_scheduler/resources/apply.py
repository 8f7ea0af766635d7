"""Applying a manifest: all of it, or none."""

import json
from typing import NamedTuple

from orchestrator_bus.access import Access, covers
from orchestrator_bus.operations.daemon import Initialize, Message
from orchestrator_bus.operations.resources import (
    Action,
    Applied,
    ApplyManifest,
    Preview,
    ResourceChange,
    ValidateManifest,
)
from orchestrator_core.manifests.agent import Agent
from orchestrator_core.manifests.custom import CustomResourceDefinition
from orchestrator_core.manifests.documents import Document, definitions_after
from orchestrator_core.manifests.kinds import API_VERSION, Project
from orchestrator_core.manifests.policy import RuntimePolicy
from orchestrator_core.manifests.report import warnings_or_refusal
from orchestrator_core.manifests.stores import SecretStore, StoreBackendProvider
from orchestrator_core.manifests.workspace import Workspace
from orchestrator_core.projects import DEFAULT_PROJECT
from orchestrator_core.runtime.call import Call
from orchestrator_core.runtime.service import handles
from orchestrator_core.storage.writer import Batch
from orchestrator_scheduler.resources import hooks
from orchestrator_scheduler.resources.catalog import Catalog, Resource
from orchestrator_scheduler.resources.definitions import check_custom
from orchestrator_scheduler.resources.delete import require_unused
from orchestrator_scheduler.resources.manifest import (
    Manifest,
    read,
    stored_definitions,
    work_dir_field,
)
from orchestrator_scheduler.resources.policies import overruled
from orchestrator_scheduler.resources.providers import check_providers
from orchestrator_scheduler.resources.references import check_references
from orchestrator_scheduler.resources.subjects import name_documents
from orchestrator_scheduler.scheduler import Scheduler


class _Weighed(NamedTuple):
    """What applying a manifest would do."""

    preview: Preview
    changes: list[tuple[hooks.Action, Resource]]


@handles(ValidateManifest)
async def validate(scheduler: Scheduler, call: Call, request: ValidateManifest) -> Preview:
    manifest = await read(scheduler, request)
    await check_custom(scheduler, manifest)
    preview, _ = await scheduler.look(lambda batch: _weigh(batch, scheduler, manifest))
    if not covers(call.caller.access, Access.OPERATOR):
        for each in preview["changes"]:  # Or a reader could try guesses at a secret.
            if (each["kind"], each["action"]) == (SecretStore.__name__, "unchanged"):
                each["action"] = "updated"
    return preview


@handles(ApplyManifest)
async def apply(scheduler: Scheduler, call: Call, request: ApplyManifest) -> Applied:
    def change(batch: Batch) -> Applied:
        preview = _store(batch, scheduler, manifest)
        return Applied(**preview, version=scheduler.catalog.version, request_id=call.request_id)

    manifest = await read(scheduler, request)
    await _admit(scheduler, call, manifest.documents)
    if not manifest.has_custom:
        return await scheduler.commit(call, change)
    async with scheduler.custom_lock:
        if manifest.stored_definitions != await stored_definitions(scheduler):
            manifest = await read(scheduler, request)
            await _admit(scheduler, call, manifest.documents)
        await check_custom(scheduler, manifest)
        _, changes = await scheduler.look(lambda batch: _weigh(batch, scheduler, manifest))
        definitions = definitions_after(manifest.stored_definitions, manifest.documents)
        await hooks.run_hooks(scheduler, call, definitions, changes)
        return await scheduler.commit(call, change)


@handles(Initialize)
async def initialize(scheduler: Scheduler, call: Call, request: Initialize) -> Message:
    manifest = None
    if request.root:
        head = {"apiVersion": API_VERSION, "kind": "Workspace", "metadata": {"name": "default"}}
        text = json.dumps({**head, "spec": {"work_dir": request.root}}, ensure_ascii=False)
        manifest = await read(scheduler, ApplyManifest(manifest=text.encode()))

    def change(batch: Batch) -> Message:
        message = f"Orchestrator initialized at {scheduler.settings.data_dir.path}"
        if manifest:
            if "default" not in scheduler.catalog.shelf(DEFAULT_PROJECT, Workspace):
                _store(batch, scheduler, manifest)
            workspace = scheduler.catalog.specs(DEFAULT_PROJECT, Workspace)["default"]
            message += f"; the default workspace is {workspace.work_dir}"
        return Message(message=message, request_id=call.request_id)

    return await scheduler.commit(call, change)


def _store(batch: Batch, scheduler: Scheduler, manifest: Manifest) -> Preview:
    preview, changes = _weigh(batch, scheduler, manifest)
    put = [each for action, each in changes if action != "delete"]
    declared = {each.name for each in put if each.kind.model is Project}
    put += scheduler.catalog.new_projects({each.project for each in put} - declared)
    scheduler.catalog.change(batch, put, [each for action, each in changes if action == "delete"])
    return preview


def _weigh(batch: Batch, scheduler: Scheduler, manifest: Manifest) -> _Weighed:
    """Finish checking, and say what to store and what to remove."""
    catalog = scheduler.catalog
    pruned = manifest.to_prune(catalog)
    already_found = len(manifest.diagnostics)
    try:
        check_references(catalog, manifest.documents, pruned, manifest.diagnostics)
        check_providers(catalog, manifest.documents)
        if isinstance(manifest.request, ApplyManifest) and manifest.request.keep_work_dirs:
            _refuse_moves(catalog, manifest.documents)
        warnings = warnings_or_refusal(manifest.diagnostics)
    finally:
        del manifest.diagnostics[already_found:]  # A batch may run this again.
    lines = []
    changes: list[tuple[hooks.Action, Resource]] = []
    renewed = overruled(catalog, manifest.documents, pruned)
    for document in manifest.documents:
        metadata = document.metadata.model_dump(exclude={"name", "project"}, exclude_defaults=True)
        new = Resource(document.kind, document.project, document.name, metadata, document.spec)
        if catalog.holds(new) and not (new.kind.model is RuntimePolicy and new.project in renewed):
            lines.append(_line(new, "unchanged"))
            continue
        exists = new.name in catalog.of_kind(new.project, new.kind)
        lines.append(_line(new, "updated" if exists else "created"))
        changes.append(("update" if exists else "create", new))
    if any(each.kind.model is SecretStore for _, each in changes):
        scheduler.keyring.material(scheduler.keyring.active())  # Refuse before any hook runs.
    for gone in pruned:
        require_unused(batch.connection, gone)
        lines.append(_line(gone, "deleted"))
        changes.append(("delete", gone))
    return _Weighed(Preview(changes=lines, warnings=warnings), changes)


def _line(resource: Resource, action: Action) -> ResourceChange:
    spec = resource.spec
    return ResourceChange(
        kind=resource.kind.name,
        name=resource.name,
        project=resource.project or None,
        action=action,
        defines=spec.kind if isinstance(spec, CustomResourceDefinition) else None,
    )


def _refuse_moves(catalog: Catalog, documents: list[Document]) -> None:
    for document in documents:
        if isinstance(new := document.spec, Workspace):
            old = catalog.specs(document.project, Workspace).get(document.name)
            if old and new.work_dir and old.work_dir != new.work_dir:
                document.report.error(
                    "workspace_moved",
                    ("spec", work_dir_field(document)),
                    f"is {new.work_dir}, but project {document.project} has it at {old.work_dir}",
                    "Give this directory a project of its own, with --project or each document's "
                    "metadata.project. Or move the workspace with `orchestrator apply`.",
                )


async def _admit(scheduler: Scheduler, call: Call, documents: list[Document]) -> None:
    """Ask for the role that these documents need, and the envelope that their projects do."""
    for project in sorted(name_documents(call, documents)):
        call.require_to_write(project)
        await scheduler.outbox.require_envelope(call, project)
    for each in documents:
        has_commands = isinstance(each.spec, CustomResourceDefinition) and any(each.spec.commands())
        if has_commands or each.kind.model is StoreBackendProvider:
            call.require(Access.ADMIN, f"applying the commands of {each.kind.name} {each.name}")
        if isinstance(each.spec, Agent) and each.spec.driver.unsafeRawArgs:
            call.require(Access.ADMIN, f"applying the rawArgs of agent {each.name}")
