"""Limits, logins and restarts, with agent programs at work."""

import pytest

from orchestrator_bus.operations.agents import UncordonAgent
from orchestrator_bus.operations.branches import ContinueTask
from orchestrator_bus.operations.tasks import DeleteTask, ResumeTask
from support.agents import PROVIDERS, Scripted, work
from support.install import events, until, wait_for

ONCE = "[ ! -e once ] && touch once"


def waiting_for(project, task):
    return wait_for(
        lambda: "limit" in (why := project.info(task)["task"]["waiting_for"] or "") and why
    )


def test_a_usage_limit_is_waited_out_in_the_same_session(project):
    agent = Scripted(project, {"if": ONCE, "fail": "usage_limit", "resets_in": 2}, {})
    Scripted(project, name="dearer", metadata={"cost": 200})
    done = project.run(work(retry={"max_attempts": 1}), goal="go")
    assert (done["status"], agent.runs[1]["resumed"]) == ("completed", agent.runs[0]["session"])
    assert done["runs"][1]["started_at"] >= events(done, "agent_limited")[0]["until"]
    assert project.attention(state="all") == [] and events(done, "agent_health_changed") == []


@pytest.mark.parametrize("provider", PROVIDERS)
def test_switch_gives_the_step_to_another_agent(project, provider):
    limited = {"do": [{"sh": "true"}], "fail": "rate_limited"}
    first = Scripted(project, limited, provider=provider, on_usage_limit="switch")
    second = Scripted(project, name="dearer", metadata={"cost": 200})
    assert project.run(work("a"), work("b"), goal="go")["status"] == "completed"
    assert len(first.runs) == 1
    assert ["cut short" in each["prompt"] for each in second.runs] == [True, False]


def test_fail_fails_the_step(project):
    Scripted(project, {"fail": "rate_limited"}, on_usage_limit="fail")
    assert "[agent_rate_limited]" in project.run(work(), goal="go")["task"]["reason"]


def test_a_wait_holds_no_slot_and_outlasts_the_daemon(own_project, install, database_flags):
    project = own_project("--slots=1", *database_flags)
    agent = Scripted(project, {"if": ONCE, "fail": "usage_limit", "resets_in": 9999}, {})
    project.allow_tasks(2)
    project.workflow(work())
    task = project.create(goal="go")
    reason = waiting_for(project, task)
    assert project.run("true")["status"] == "completed"
    assert "at its limit until" in project.cli("agent", "list").stdout
    install.ok("daemon", "stop")
    install.start("--slots=1", *database_flags)
    assert (waiting_for(project, task), len(agent.runs)) == (reason, 1)
    project.call(UncordonAgent(project=project.name, agent="agent"))
    assert project.wait(task)["status"] == "completed"
    assert agent.runs[1]["resumed"] == agent.runs[0]["session"]


@pytest.mark.parametrize("repair", ["by the item", "by one task"])
def test_a_failed_login_is_one_item_and_its_repair_resumes_every_task(project, repair):
    Scripted(project, {"if": "[ -e login ]"}, {"fail": "auth"}, provider="codex")
    project.items(3)
    project.workflow(work(scope="item", max_parallel=3))
    tasks = [project.create(goal="go") for _ in range(2)]
    for task in tasks:
        assert "Codex CLI could not log in" in project.wait(task)["task"]["reason"]
    [item] = project.attention()
    assert (item["kind"], item["occurrence_count"]) == ("agent_login_failed", 2)
    assert "codex login" in item["requested_decision"]
    project.write("login", "")
    if repair == "by the item":
        project.act(item, "resume_tasks")
    else:
        project.call(ResumeTask(task=tasks[0]))
    assert [project.wait(task)["status"] for task in tasks] == ["completed"] * 2
    assert project.attention() == []


def test_a_conversation_goes_on_through_the_death_of_any_process(own_project, install):
    project = own_project()
    do = [{"ask": "touch allowed"}, {"sh": f"echo waiting; {until('never')}"}]
    agent = Scripted(project, {"when": "cut short"}, {"do": do}, options={"permissionMode": "ask"})
    project.workflow(work(), safety={"side_effect_class": "workspace_only"})
    task = project.create(goal="go")
    item = project.next_item(task)
    for service in ("scheduler", "broker"):
        install.kill(service)
    project.act(item, "approve_decision")
    wait_for(lambda: len(events(project.info(task), "driver_tool_use")) == 2)
    install.kill("local-1")
    done = project.wait(task)
    assert (done["status"], (project.path / "allowed").exists()) == ("completed", True)
    assert [each["resumed"] for each in agent.runs] == [None, agent.runs[0]["session"]]
    assert len(events(done, "approval_requested")) == 1


def resume_session(project, task):
    boundary = project.install.json("resume", "boundaries", task)[-1]
    assert boundary["provider_session_available"]
    mode = ("--boundary", boundary["id"], "--mode", "resume_provider_session")
    plan = project.install.json("resume", "plan", task, *mode)
    assert plan["consequence"]["fallback_mode"] == "restart_from_boundary"
    seen = ("--expected-state-version", plan["expected_state_version"], "--reason", "again")
    done = project.install.json(
        "resume", "execute", plan["id"], *seen, "--idempotency-key", plan["id"]
    )
    return project.wait(done["child_task_id"])


@pytest.mark.parametrize("is_gone", [False, True])
def test_resume_provider_session_never_falls_back_silently(project, daemon, is_gone):
    agent = Scripted(project, {"if": ONCE, "fail": "error"}, {})
    first = project.run(work(), spec={"safety": {"side_effect_class": "none"}}, goal="go")
    session = agent.runs[0]["session"]
    if is_gone:
        (daemon.home / ".claude" / "projects" / session).unlink()
    child = resume_session(project, first["task"]["id"])
    if is_gone:
        assert len(agent.runs) == 1 and "restart_from_boundary" in child["task"]["reason"]
    else:
        assert (child["status"], agent.runs[1]["resumed"]) == ("completed", session)


@pytest.mark.parametrize("provider", PROVIDERS)
def test_a_follow_up_continues_each_steps_session(project, provider):
    agent = Scripted(project, provider=provider)
    first = project.run(work("a"), work("b"), goal="go")["task"]["id"]
    done = project.wait(project.call(ContinueTask(task=first, feedback="More."))["task_id"])
    a, b, *again = agent.runs
    assert [run["resumed"][:8] for run in again] == [a["session"][:8], b["session"][:8]]
    assert [each["input_tokens"] for each in events(done, "driver_usage")] == [100, 100]


def test_a_follow_up_keeps_its_sessions_when_the_first_task_is_deleted(project, daemon):
    agent = Scripted(project, provider="gemini")
    first = project.run(work(), goal="go")["task"]["id"]
    second = project.call(ContinueTask(task=first, feedback="More."))["task_id"]
    project.wait(second)
    project.call(DeleteTask(task=first))
    wait_for(lambda: not (daemon.data.path / "agents" / first).exists())
    project.wait(project.call(ContinueTask(task=second, feedback="More."))["task_id"])
    assert [bool(each["resumed"]) for each in agent.runs] == [False, True, True]
