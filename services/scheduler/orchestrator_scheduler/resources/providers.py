"""Checks of the references from WorkflowStores to their providers."""

from orchestrator_bus.errors import Diagnostic
from orchestrator_core.manifests.documents import Document
from orchestrator_core.manifests.kinds import Project
from orchestrator_core.manifests.report import Report
from orchestrator_core.manifests.stores import (
    BUILTIN_PROVIDERS,
    StoreBackendProvider,
    WorkflowStore,
)
from orchestrator_scheduler.resources.catalog import Catalog, Resource


def check_providers(catalog: Catalog, documents: list[Document]) -> None:
    known = {*BUILTIN_PROVIDERS, *catalog.shelf("", StoreBackendProvider)}
    for each in documents:
        if isinstance(each.spec, StoreBackendProvider):
            known.add(each.name)
            if each.spec.builtin and each.name not in BUILTIN_PROVIDERS:
                message, remedy = "is reserved for `local` and `file`", "Write `commands` instead."
                each.report.error("invalid_value", ("spec", "builtin"), message, remedy)
            elif each.name in BUILTIN_PROVIDERS and not each.spec.builtin:
                message = "is that of a built-in provider"
                each.report.error("invalid_value", ("metadata", "name"), message, "Use another.")
    for each in documents:
        if isinstance(each.spec, WorkflowStore) and each.spec.provider not in known:
            field = "backend" if "backend" in each.report.at["spec"] else "provider"  # type: ignore[index]
            message = f"'{each.spec.provider}' names no StoreBackendProvider"
            remedy = f"Apply one, or use one of: {', '.join(sorted(known))}."
            each.report.error("unknown_reference", ("spec", field), message, remedy)


def stores_broken_by_deleting(catalog: Catalog, gone: Resource) -> list[Diagnostic]:
    warnings: list[Diagnostic] = []
    if isinstance(gone.spec, StoreBackendProvider) and not gone.spec.builtin:
        for project in catalog.shelf("", Project):
            for name, store in catalog.specs(project, WorkflowStore).items():
                if store.provider == gone.name:
                    report = Report(warnings, f"stored workflowstore '{name}'", None)
                    message = f"of project {project} is left without its provider"
                    report.warning("unknown_reference", (), message, "Give it another.")
    return warnings
