"""Checks of a manifest's documents against each other and against what is stored."""

from typing import cast

from orchestrator_bus.errors import Diagnostic
from orchestrator_core.expressions import compile_expression
from orchestrator_core.manifests.agent import Agent
from orchestrator_core.manifests.documents import Document
from orchestrator_core.manifests.kinds import StepTemplate
from orchestrator_core.manifests.policy import ExecutionProfile, RuntimePolicy, combine
from orchestrator_core.manifests.report import Report
from orchestrator_core.manifests.workflow import Workflow
from orchestrator_core.templates import ENGINE_OWNED, OVERRIDABLE
from orchestrator_scheduler.engine.conditions import FACTS
from orchestrator_scheduler.resources.catalog import Catalog, Resource, Spec

_MOST_WARNINGS = 20
# With an error in one of these, we cannot know whether a step needs an agent, or which.
_MODE_FIELDS = ("id", "type", "required_capability", "command", "builtin", "chain_steps")


class ProjectView:
    """A project as it would be with `documents` applied and `pruned` gone."""

    def __init__(
        self, catalog: Catalog, project: str, documents: list[Document], pruned: list[Resource]
    ) -> None:
        self.catalog = catalog
        self.project = project
        self.documents = [each for each in documents if each.project == project]
        self._pruned = {(each.kind.model, each.name) for each in pruned if each.project == project}
        self.templates = self.specs(StepTemplate)
        self.profiles = {"host", *self.specs(ExecutionProfile)}
        self.capabilities = {
            capability for agent in self.specs(Agent).values() for capability in agent.capabilities
        }
        self.agents_unclear = any(
            each.report.is_faulty(("spec", "capabilities")) for each in self.documents
        )

    def specs(self, model: type[Spec]) -> dict[str, Spec]:
        stored = self.catalog.specs(self.project, model)
        kept = {name: spec for name, spec in stored.items() if (model, name) not in self._pruned}
        new = (each for each in self.documents if each.kind.model is model)
        return kept | {each.name: cast(Spec, each.spec) for each in new}


def check_references(
    catalog: Catalog, documents: list[Document], pruned: list[Resource], found: list[Diagnostic]
) -> None:
    for project in sorted({each.project for each in documents} - {""}):
        after = ProjectView(catalog, project, documents, pruned)
        for document in after.documents:
            if isinstance(document.spec, Workflow):
                _check_steps(document.spec, after, document.report)
                _check_conditions(document.spec, document.report)
        _check_policies(after)
        found += _newly_broken(ProjectView(catalog, project, [], []), after)


def broken_by_deleting(catalog: Catalog, gone: Resource) -> list[Diagnostic]:
    before, after = (ProjectView(catalog, gone.project, [], pruned) for pruned in ([], [gone]))
    return [each | {"level": "warning"} for each in _newly_broken(before, after)[:_MOST_WARNINGS]]


def _newly_broken(before: ProjectView, after: ProjectView) -> list[Diagnostic]:
    """What the change does to stored workflows. One that was already broken blocks nothing."""
    broken = []
    stored = before.specs(Workflow)
    for name, workflow in after.specs(Workflow).items():
        if stored.get(name) is workflow:
            reports = [Report([], f"stored workflow '{name}'", None) for _ in range(2)]
            for view, report in zip((before, after), reports, strict=True):
                _check_steps(workflow, view, report)
            old = {(each["code"], each["field"]) for each in reports[0].diagnostics}
            broken += [e for e in reports[1].diagnostics if (e["code"], e["field"]) not in old]
    return broken


def _check_steps(workflow: Workflow, view: ProjectView, report: Report) -> None:
    for index, step in enumerate(workflow.steps):
        at = ("spec", "steps", index)
        if not step.enabled:
            continue
        if step.execution_profile and step.execution_profile not in view.profiles:
            report.error(
                "unknown_reference",
                (*at, "execution_profile"),
                f"names no ExecutionProfile of project {view.project}",
                f"Apply a profile named '{step.execution_profile}', or use `host`.",
            )
        if step.command or any(report.is_faulty((*at, field)) for field in _MODE_FIELDS):
            continue
        is_covered = step.capability in view.capabilities or step.effective_builtin
        if not is_covered and not view.agents_unclear:
            field = "required_capability" if step.required_capability else "type"
            report.error(
                "capability_no_agent",
                (*at, field if getattr(step, field) else "id"),
                f"needs the capability '{step.capability}', which no agent of project "
                f"{view.project} has",
                "Add it to an Agent's `capabilities`, or give the step a `command`.",
            )
        if step.template and step.template not in view.templates:
            report.warning(
                "template_not_found",
                (*at, "template"),
                f"names no StepTemplate of project {view.project}",
                f"Apply a template named '{step.template}' before you create a task.",
            )


def _check_conditions(workflow: Workflow, report: Report) -> None:
    known = {"self_restart_exit_code", *FACTS, *ENGINE_OWNED, *OVERRIDABLE}
    for step in workflow.steps:
        known.update([f"{step.id}_output"], (capture.var for capture in step.behavior.captures))
    for path, condition in workflow.conditions():
        for name in sorted(compile_expression(condition).names - known):
            message = f"uses `{name}`, which is neither built in nor captured by a step"
            remedy = f"Check the spelling, or pass it with `--set {name}=...`."
            report.warning("cel_unknown_variable", ("spec", *path), message, remedy)


def _check_policies(view: ProjectView) -> None:
    new = [each for each in view.documents if isinstance(each.spec, RuntimePolicy)]
    if not new:
        return
    stored = view.catalog.policies(view.project)
    inherited = [each.spec for each in stored if each.project != view.project]
    own = view.specs(RuntimePolicy)
    applied_last = {each.name for each in new}
    ordered = [own[name] for name in sorted(own, key=lambda name: name in applied_last)]
    runner = combine([*cast(list[RuntimePolicy], inherited), *ordered]).runner
    if violation := runner.violation():
        field, allowed = violation
        new[-1].report.error(
            "runner_policy_violation",
            ("spec", "runner", field),
            f"{getattr(runner, field)!r} is not allowed",
            f"Add it to `runner.{allowed}`.",
        )
