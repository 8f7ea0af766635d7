import pytest

from support.agents import Scripted, work
from support.install import resource
from support.resources import problems, refusal

INVALID = "driver_config_invalid"


def agent(provider, spec=None, **driver):
    driver = {"provider": provider, **driver}
    return resource("Agent", "a", capabilities=["work"], driver=driver, **(spec or {}))


@pytest.mark.parametrize(
    ("document", "code", "field"),
    [
        (agent("claude", {"command": "x"}), INVALID, "command"),
        (agent("shell", {"command": "x"}, options={"model": "m"}), INVALID, "driver.options.model"),
        (agent("codex", options={"maxTurns": 3}), INVALID, "driver.options.maxTurns"),
        (agent("gemini", options={"budgetCapUsd": 1}), INVALID, "driver.options.budgetCapUsd"),
        (
            agent("codex", options={"permissionMode": "ask"}),
            INVALID,
            "driver.options.permissionMode",
        ),
        (
            agent("gemini", options={"allowedTools": ["Bash"]}),
            INVALID,
            "driver.options.allowedTools",
        ),
        (agent("claude", codex={"reasoningEffort": "high"}), INVALID, "driver.codex"),
        (agent("claude", options={"model": "--yolo"}), "invalid_value", "driver.options.model"),
        (agent("claude", transport="sdk"), "driver_transport_unavailable", "driver.transport"),
        (agent("claude", rawArgs=["-x"]), "driver_raw_args_unsafe_mode_required", "driver.rawArgs"),
    ],
)
def test_what_a_driver_cannot_honour_is_refused(project, document, code, field):
    assert problems(project, document) == [(code, f"spec.{field}")]


@pytest.mark.parametrize(
    ("needs", "code"),
    [
        ({"multiTurn": True}, "driver_multi_turn_required"),
        ({"permissionEvents": True}, "driver_permission_events_required"),
    ],
)
def test_a_later_agent_must_meet_the_requirements_of_stored_steps(project, needs, code):
    project.apply(agent("claude"))
    project.workflow(work(needs=needs | {"sessionResume": True, "toolHosting": "stdio"}))
    assert [found for found, _ in problems(project, agent("codex"))] == [code]


def test_no_driver_hosts_tools_over_http_or_works_offline(project):
    offline = resource("ExecutionProfile", "p", mode="sandbox", network_mode="deny")
    steps = [work(needs={"toolHosting": "http"}, execution_profile="p")]
    found = problems(project, agent("claude"), offline, resource("Workflow", "w", steps=steps))
    assert sorted(code for code, _ in found) == [INVALID, "driver_tool_hosting_required"]


def test_raw_args_need_an_admin(project, own_project):
    raw = {"rawArgs": ["--bare", "a b"], "unsafeRawArgs": True}
    assert "needs the role admin" in refusal(Scripted, project, driver=raw).message
    admins = own_project("--uds-max-role=admin")
    scripted = Scripted(admins, driver=raw)
    admins.run(work(), goal="go")
    assert scripted.runs[0]["args"][-2:] == raw["rawArgs"]
