"""Checks of a manifest's documents against each other and against what is stored."""

from orchestrator_bus.errors import Diagnostic
from orchestrator_core.manifests.agent import Agent
from orchestrator_core.manifests.documents import Document
from orchestrator_core.manifests.model import Model
from orchestrator_core.manifests.report import Report
from orchestrator_core.manifests.stores import EnvStore, SecretStore
from orchestrator_core.manifests.workflow import Workflow
from orchestrator_core.projects import SYSTEM_PROJECT
from orchestrator_scheduler.resources.budgets import check_budget, check_daily_budgets
from orchestrator_scheduler.resources.catalog import Catalog, Resource
from orchestrator_scheduler.resources.policies import check_policies
from orchestrator_scheduler.resources.view import ProjectView
from orchestrator_scheduler.resources.workflow_references import check_conditions, check_workflow

_MOST_WARNINGS = 20


def check_references(
    catalog: Catalog, documents: list[Document], pruned: list[Resource], found: list[Diagnostic]
) -> None:
    for project in sorted({each.project for each in documents} - {""}):
        after = ProjectView(catalog, project, documents, pruned)
        for document in after.documents:
            check_spec(document.spec, after, document.report)
            if isinstance(document.spec, Workflow):
                check_conditions(document.spec, document.report)
        check_policies(after, ProjectView(catalog, SYSTEM_PROJECT, documents, pruned))
        found += _newly_broken(ProjectView(catalog, project), after)
    check_daily_budgets(catalog, documents, pruned)


def broken_by_deleting(catalog: Catalog, gone: Resource) -> list[Diagnostic]:
    before, after = (ProjectView(catalog, gone.project, [], pruned) for pruned in ([], [gone]))
    return [each | {"level": "warning"} for each in _newly_broken(before, after)[:_MOST_WARNINGS]]


def check_spec(spec: Model, view: ProjectView, report: Report) -> None:
    if isinstance(spec, Workflow):
        check_workflow(spec, view, report)
        check_budget(spec, view, report)
    elif isinstance(spec, Agent):
        _check_env(spec, view, report)


def _newly_broken(before: ProjectView, after: ProjectView) -> list[Diagnostic]:
    """What the change does to stored resources. One that was already broken blocks nothing."""
    broken = []
    for model in (Workflow, Agent):
        stored: dict[str, Model] = before.specs(model)
        for name, spec in after.specs(model).items():
            if stored.get(name) is spec:
                label = f"stored {model.__name__.lower()} '{name}'"
                reports = [Report([], label, None) for _ in range(2)]
                for view, report in zip((before, after), reports, strict=True):
                    check_spec(spec, view, report)
                old = {(each["code"], each["field"]) for each in reports[0].diagnostics}
                broken += [e for e in reports[1].diagnostics if (e["code"], e["field"]) not in old]
    return broken


def _check_env(agent: Agent, view: ProjectView, report: Report) -> None:
    stores: dict[str, EnvStore | SecretStore] = {**view.specs(SecretStore), **view.specs(EnvStore)}
    for index, entry in enumerate(agent.env):
        reference = entry.refValue
        name = reference.name if reference else entry.fromRef
        at = ("spec", "env", index, "refValue" if reference else "fromRef")
        if not name or report.is_faulty(at):
            continue
        if name not in stores:
            message = f"names no EnvStore or SecretStore of project {view.project}"
            report.error("unknown_reference", at, message, f"Apply a store named '{name}'.")
        elif reference and reference.key not in stores[name].data:
            message = f"names the key {reference.key}, which the store '{name}' does not have"
            report.error("unknown_reference", at, message, "Add it to the store's `data`.")
