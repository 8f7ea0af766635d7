"""Checks that a budget can count the agents that work under it."""

from collections.abc import Iterator

from orchestrator_core.manifests.agent import Agent
from orchestrator_core.manifests.budget import Budget
from orchestrator_core.manifests.documents import Document
from orchestrator_core.manifests.kinds import Project
from orchestrator_core.manifests.policy import RuntimePolicy, combine
from orchestrator_core.manifests.report import Path, Report
from orchestrator_core.manifests.workflow import Workflow
from orchestrator_core.projects import SYSTEM_PROJECT
from orchestrator_scheduler.engine.plan import needs_agent
from orchestrator_scheduler.resources.catalog import Catalog, Resource
from orchestrator_scheduler.resources.policies import in_order
from orchestrator_scheduler.resources.view import ProjectView


def check_budget(workflow: Workflow, view: ProjectView, report: Report) -> None:
    if not (budget := workflow.safety.budget):
        return
    needs = {need for each in _with_children(workflow, view) for need in _needs(each)}
    for name, agent in view.specs(Agent).items():
        if any((each, only) in needs for each in agent.capabilities for only in (None, name)):
            _check(budget, "the budget", name, agent, ("spec", "safety", "budget"), report)
    for path, step in workflow.enabled_steps():
        if step.tty and needs_agent(step):
            message, remedy = (
                "reports no usage, so the budget does not count it",
                "Watch it yourself.",
            )
            report.warning("budget_not_counted", ("spec", *path, "tty"), message, remedy)


def check_daily_budgets(
    catalog: Catalog, documents: list[Document], pruned: list[Resource]
) -> None:
    """Each fault is put on the agent if that is being applied, and else on the policy."""
    system = ProjectView(catalog, SYSTEM_PROJECT, documents, pruned)
    projects = {each.project for each in documents}
    if SYSTEM_PROJECT in projects:
        projects.update(catalog.specs("", Project))
    for project in sorted(projects - {"", SYSTEM_PROJECT}):
        view = ProjectView(catalog, project, documents, pruned)
        if not (budget := combine(in_order(system), in_order(view)).daily_budget):
            continue
        what, given = f"the daily budget of project {project}", [*view.documents, *system.documents]
        policies = [e for e in given if isinstance(e.spec, RuntimePolicy) and e.spec.daily_budget]
        agents = {each.name: each for each in view.documents if isinstance(each.spec, Agent)}
        for name, agent in view.specs(Agent).items():
            if name in agents:
                _check(budget, what, name, agent, ("spec", "driver"), agents[name].report)
            elif policies:
                _check(budget, what, name, agent, ("spec", "daily_budget"), policies[0].report)


def _check(budget: Budget, what: str, name: str, agent: Agent, at: Path, report: Report) -> None:
    driver = agent.driver
    if not agent.enabled or driver.abilities.reports_cost:
        return
    if budget.is_dollar_only:
        lack = f"the {driver.provider} driver of agent '{name}' reports no cost"
        remedy = "Add `max_tokens` to the budget."
        if not driver.is_model:
            remedy = "Give the agent a `driver.provider`, or add `max_tokens` to run it uncounted."
        report.error(
            "budget_unenforceable", at, f"cannot work: {what} is in dollars, and {lack}", remedy
        )
    elif not driver.is_model:
        message = f"leaves a gap: shell agent '{name}' reports no usage, so {what} cannot count it"
        remedy = "If it calls a paid model, give it a `driver.provider`."
        report.warning("budget_not_counted", at, message, remedy)


def _with_children(workflow: Workflow, view: ProjectView) -> list[Workflow]:
    found, left = [workflow], dict(view.specs(Workflow))
    for parent in found:
        for _, step in parent.enabled_steps():
            named = (each.workflow for each in step.behavior.post_actions if each.inherit.project)
            found += [left.pop(name) for name in named if name in left]
    return found


def _needs(workflow: Workflow) -> Iterator[tuple[str, str | None]]:
    """Each a capability, and the one agent that may provide it."""
    yield from (
        (step.capability, None) for _, step in workflow.enabled_steps() if needs_agent(step)
    )
    yield from ((each.step_type, each.agent_id) for each in workflow.dynamic_steps if each.trigger)
    if workflow.adaptive.enabled:
        yield "adaptive_plan", workflow.adaptive.planner_agent
