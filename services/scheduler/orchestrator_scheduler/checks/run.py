"""Putting every rule to every resource that it is about."""

import os
from collections.abc import Iterable, Iterator
from itertools import islice

from orchestrator_bus.errors import Diagnostic
from orchestrator_bus.operations.checks import (
    Check,
    Checks,
    FindMissing,
    RunChecks,
    Severity,
    Summary,
)
from orchestrator_bus.operations.drivers import CheckProgram
from orchestrator_core.manifests.agent import Agent
from orchestrator_core.manifests.kinds import KINDS
from orchestrator_core.manifests.model import Model
from orchestrator_core.manifests.report import Report
from orchestrator_core.manifests.workflow import Workflow
from orchestrator_core.manifests.workspace import Workspace
from orchestrator_core.runtime.call import Call
from orchestrator_core.runtime.service import handles
from orchestrator_core.storage.writer import Batch
from orchestrator_scheduler.checks import sandboxes
from orchestrator_scheduler.checks.rules import AGENT_RULES, WORKFLOW_RULES, Problem
from orchestrator_scheduler.engine.self_reference import unmet_rules
from orchestrator_scheduler.resources.references import check_spec
from orchestrator_scheduler.resources.view import ProjectView
from orchestrator_scheduler.resources.workflow_references import check_conditions
from orchestrator_scheduler.scheduler import Scheduler
from orchestrator_scheduler.workers.fleet import NoWorker

_MOST_PER_RULE = 50  # For one resource.


@handles(RunChecks)
async def run_checks(scheduler: Scheduler, call: Call, request: RunChecks) -> Checks:
    project = call.subject.project

    def look(_: Batch) -> tuple[list[Check], dict[str, Workspace], dict[str, Agent]]:
        scheduler.catalog.require_project(project)
        if request.workflow:
            scheduler.catalog.get(project, KINDS["Workflow"], request.workflow)
        view = ProjectView(scheduler.catalog, project)
        return (
            list(_stored(view, request.workflow)),
            view.specs(Workspace),
            _agents(view, request.workflow),
        )

    checks, workspaces, agents = await scheduler.look(look)
    for name, workspace in sorted(workspaces.items()):
        checks += await _files(scheduler, f"workspace '{name}'", workspace)
    checks += await _profiles(scheduler, project, request.workflow)
    for name, agent in agents.items():
        checks += await _program(scheduler, f"agent '{name}'", agent)
    failed = [each["severity"] for each in checks if not each["passed"]]
    summary = Summary(
        total=len(checks),
        passed=len(checks) - len(failed),
        errors=failed.count("error"),
        warnings=failed.count("warning"),
    )
    return Checks(checks=checks, summary=summary)


def _stored(view: ProjectView, only: str | None) -> Iterator[Check]:
    workflows = {name: each for name, each in view.specs(Workflow).items() if only in (None, name)}
    for name, workflow in sorted(workflows.items()):
        scope = f"workflow '{name}'"
        yield from _references(scope, workflow, view)
        for rule, (source, find) in WORKFLOW_RULES.items():
            yield from _results(source, rule, "warning", scope, find(workflow, view))
        for place, workspace in sorted(view.specs(Workspace).items()):
            for rule, lack in unmet_rules(workspace, workflow).items():
                problem = Problem(
                    None, f"cannot run in workspace '{place}': {lack}", "Change that."
                )
                yield from _results("safety", rule, "warning", scope, [problem])
    for name, agent in _agents(view, only).items():
        scope = f"agent '{name}'"
        yield from _references(scope, agent, view)
        for rule, (source, look) in AGENT_RULES.items():
            yield from _results(source, rule, "warning", scope, look(agent))


def _agents(view: ProjectView, only: str | None) -> dict[str, Agent]:
    """All of them, or those that one workflow can use."""
    agents = dict(sorted(view.specs(Agent).items()))
    workflow = view.specs(Workflow).get(only or "")
    if not workflow or workflow.adaptive.enabled:
        return agents
    needed = {step.capability for _, step in workflow.enabled_steps()}
    needed.update(extra.step_type for extra in workflow.dynamic_steps)
    return {name: each for name, each in agents.items() if needed.intersection(each.capabilities)}


async def _program(scheduler: Scheduler, scope: str, agent: Agent) -> list[Check]:
    provider = agent.driver.provider
    if provider == "shell" or provider == "api" or not agent.enabled:
        return []
    request = CheckProgram(provider=provider, binary=agent.driver.binary or provider)
    try:
        found = await scheduler.fleet.find_out(request)
    except NoWorker:
        return []  # That is said of the workspaces.
    rules: dict[str, Severity] = {
        "agent_program_missing": "error",
        "agent_program_too_old": "warning",
    }
    problems = {found["rule"]: [Problem(None, found["message"], found["remedy"])]} if found else {}
    return [
        check
        for rule, severity in rules.items()
        for check in _results("agents", rule, severity, scope, problems.get(rule, []))
    ]


def _references(scope: str, spec: Model, view: ProjectView) -> Iterator[Check]:
    """The checks of `apply`, which a later delete may have made fail."""
    found: list[Diagnostic] = []
    check_spec(spec, view, Report(found, scope, None))
    rules: dict[str, Severity] = {"unknown_reference": "error"}
    if isinstance(spec, Workflow):
        check_conditions(spec, Report(found, scope, None))
        rules |= {"capability_no_agent": "error", "template_not_found": "error"}
        rules |= {"cel_unknown_variable": "warning"}
    for rule, severity in ({each["code"]: each["level"] for each in found} | rules).items():
        problems = (
            Problem(e["field"], e["message"], e["remedy"]) for e in found if e["code"] == rule
        )
        yield from _results("references", rule, severity, scope, problems)


async def _profiles(scheduler: Scheduler, project: str, only: str | None) -> list[Check]:
    used = await scheduler.look(
        lambda _: sandboxes.in_use(ProjectView(scheduler.catalog, project), only)
    )
    checks: list[Check] = []
    for name, profile in used.items():
        scope, found = (
            f"executionprofile '{name}'",
            await sandboxes.problems(scheduler.fleet, profile),
        )
        checks += _results("safety", "execution_profile_backend_support", "warning", scope, found)
    return checks


async def _files(scheduler: Scheduler, scope: str, workspace: Workspace) -> list[Check]:
    if not (root := workspace.work_dir):  # Each task is given its own.
        return []
    targets = {os.path.join(root, each): each for each in workspace.qa_targets}
    missing = await scheduler.fleet.ask(FindMissing(directories=[root, *targets]))
    if missing is None:
        problem = Problem(None, "was not looked at, since no worker is connected", "Start one.")
        return list(_results("workspace", "workspace_unchecked", "warning", scope, [problem]))
    gone = [Problem("spec.work_dir", f"{root} is not a directory", "Create it.")] * (
        root in missing
    )
    absent = [
        Problem("spec.qa_targets", f"{targets[each]} is not a directory", "Create or remove it.")
        for each in missing
        if each in targets
    ]
    return [
        *_results("workspace", "workspace_root_missing", "error", scope, gone),
        *_results("workspace", "qa_targets_missing", "warning", scope, absent),
    ]


def _results(
    source: str, rule: str, severity: Severity, scope: str, problems: Iterable[Problem]
) -> Iterator[Check]:
    """One for each problem, or one that has passed."""
    for problem in [*islice(problems, _MOST_PER_RULE)] or (None,):
        words = (scope, problem.field, problem.message) if problem else (scope, "passes")
        yield Check(
            source=source,
            rule=rule,
            severity=severity,
            passed=problem is None,
            blocking=problem is not None and severity == "error",
            message=" ".join(filter(None, words)),
            context=problem.field if problem else None,
            scope=scope,
            actual=None,
            expected=None,
            risk=None,
            suggested_fix=problem.remedy if problem else None,
        )
