import json

import pytest

from orchestrator_bus import OrchestratorError
from orchestrator_bus.operations.resources import ValidateManifest
from support.agents import Scripted, work
from support.budgets import budgeted, set_daily
from support.install import resource


def faults(function, *args, **options):
    with pytest.raises(OrchestratorError) as raised:
        function(*args, **options)
    return [(e["code"], e["field"]) for e in raised.value.diagnostics if e["level"] == "error"]


BLIND = [("budget_unenforceable", "spec.safety.budget")]


def test_dollars_alone_need_agents_that_report_a_cost_whichever_comes_first(project):
    Scripted(project, provider="codex", name="unused", capabilities=["other"])
    Scripted(project)
    budgeted(project, max_cost_usd=5)
    assert faults(Scripted, project, provider="gemini") == BLIND
    assert faults(project.agent, "true") == BLIND
    other = work(required_capability="other")
    assert faults(budgeted, project, other, max_cost_usd=5) == BLIND
    budgeted(project, other, max_cost_usd=5, max_tokens=1000)


def test_the_agents_of_spawned_workflows_count_too(project):
    Scripted(project, provider="codex")
    budgeted(project, name="child")
    spawn = {"post_actions": [{"type": "spawn_task", "goal": "more", "workflow": "child"}]}
    step = {"id": "a", "command": "true", "behavior": spawn}
    assert faults(budgeted, project, step, max_cost_usd=5) == BLIND


def test_what_a_budget_cannot_count_is_a_warning(project):
    project.agent("true")
    spec = {"steps": [work(tty=True)], "safety": {"budget": {"max_tokens": 5}}}
    warnings = project.apply(resource("Workflow", "default", **spec))["warnings"]
    found = [each["field"] for each in warnings if each["code"] == "budget_not_counted"]
    assert sorted(found) == ["spec.safety.budget", "spec.steps[0].tty"]


def test_a_daily_budget_in_dollars_is_checked_in_the_same_way(project):
    set_daily(project, max_cost_usd=5)
    assert faults(Scripted, project, provider="codex") == [("budget_unenforceable", "spec.driver")]
    set_daily(project, max_cost_usd=5, max_tokens=9)
    Scripted(project, provider="codex")
    blind = ("budget_unenforceable", "spec.daily_budget")
    assert faults(set_daily, project, max_cost_usd=5) == [blind]


def test_a_daily_budget_for_all_projects_is_checked_in_each(project):
    Scripted(project, provider="codex")
    policy = resource("RuntimePolicy", "all", daily_budget={"max_cost_usd": 5})
    request = ValidateManifest(manifest=json.dumps(policy).encode(), project="_system")
    with pytest.raises(OrchestratorError) as raised:
        project.call(request)
    assert any(project.name in each["message"] for each in raised.value.diagnostics)


@pytest.mark.parametrize(
    ("budget", "code"),
    [
        ({}, "missing_field"),
        ({"max_cost_usd": 0}, "invalid_value"),
        ({"max_cost_usd": "$5"}, "invalid_value"),
        ({"max_tokens": 1.5}, "invalid_value"),
        ({"max_tokens": 5, "max_cost": 5}, "unknown_field"),
    ],
)
def test_a_budget_that_would_limit_nothing_is_refused(project, budget, code):
    assert [each for each, _ in faults(set_daily, project, **budget)] == [code]
