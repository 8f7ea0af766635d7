"""As the templates run them: in a worktree and a sandbox."""

import json
import os
import uuid

import psutil
import pytest

from orchestrator_bus.operations.branches import ContinueTask
from orchestrator_bus.operations.tasks import CancelTask
from support.agents import work
from support.install import events, resource, wait_for
from support.sandboxes import writable

STEP = work(needs={"toolHosting": "stdio"}, execution_profile="caged")


@pytest.fixture
def agent(agent, project):
    project.write("a", "old\n")
    project.commit_all()
    targets = {"unit": "grep new a && echo '1 passed in 0.1s'"}
    project.apply(
        resource(
            "Workspace", "default", work_dir=".", isolation="git_worktree", test_targets=targets
        ),
        resource("ExecutionProfile", "caged", mode="sandbox", **writable(".")),
    )
    agent.apply(allowedTools=["Bash"] * (agent.provider == "claude"))
    return agent


def test_an_edit_reaches_the_branch_and_a_tool_tests_it(agent, project):
    agent.will(agent.shell("echo new > a"), agent.tool("run_tests", target="unit"))
    done = project.run(STEP, goal="Renew it.")
    assert done["status"] == "completed", done["task"]["reason"]
    assert (project.git("show", f"{done['task']['branch']}:a"), project.lines("a")) == (
        "new",
        ["old"],
    )
    assert events(done, "coordination_tool_completed")[0]["result"]["passed"] == 1
    assert "1 passed in" in json.dumps(agent.model.requests[-1])


def test_ask_human_brings_the_answer_to_the_model(agent, project):
    agent.will(agent.tool("ask_human", question="Which fruit?"))
    project.workflow(STEP)
    task = project.create(goal="Ask.")
    project.act(project.next_item(task), "approve_decision", answer="Quince.")
    assert project.wait(task)["status"] == "completed"
    assert "Quince." in json.dumps(agent.model.requests[-1])


def test_a_follow_up_remembers_the_conversation_across_a_restart(agent, project, daemon):
    agent.will({"text": "The word is marmalade."})
    first = project.run(STEP, goal="Say it.")["task"]["id"]
    daemon.ok("daemon", "stop")
    daemon.start("--uds-max-role=admin")
    done = project.wait(project.call(ContinueTask(task=first, feedback="Again."))["task_id"])
    assert done["status"] == "completed" and not events(done, "provider_session_lost")
    assert "marmalade" in json.dumps(agent.model.requests[-1])
    assert done["task"]["input_tokens"] == 100


@pytest.mark.parametrize("profile", ["caged", "host"])
def test_a_cancel_leaves_no_process(agent, project, profile):
    def survivors():
        return [e for e in psutil.process_iter(["cmdline"]) if secs in (e.info["cmdline"] or ())]

    secs = f"715.{uuid.uuid4().int % 10**9}"
    if (agent.provider, profile) == ("gemini", "host"):  # It has no shell there otherwise.
        agent.apply(rawArgs=["--allowed-tools", "run_shell_command"])
    agent.will(agent.shell(f"setsid sleep {secs} & sleep {secs}; echo"))
    project.workflow(STEP | {"execution_profile": profile})
    task = project.create(goal="Sleep.")
    wait_for(lambda: len(survivors()) == 2)
    project.call(CancelTask(task=task))
    assert (project.wait(task)["status"], survivors()) == ("cancelled", [])


def test_it_reaches_its_model_through_an_allowlist(agent, project):
    hosts = {"network_mode": "allowlist", "network_allowlist": [agent.model.url.split("/")[2]]}
    project.apply(resource("ExecutionProfile", "caged", mode="sandbox", **writable("."), **hosts))
    assert project.run(STEP, goal="go")["stdout"] == b"Done.\n"


def test_a_stored_login_works_in_the_sandbox(agent, project, tmp_path):
    key = {"accessToken": "dummy", "expiresAt": 10**13, "scopes": ["user:inference"]}
    by_key = {"selectedType": "gemini-api-key"}
    variable, files = {
        "claude": ("CLAUDE_CONFIG_DIR", {".credentials.json": json.dumps({"claudeAiOauth": key})}),
        "codex": ("CODEX_HOME", {"auth.json": '{"OPENAI_API_KEY": "dummy"}'}),
        "gemini": (
            "GEMINI_CLI_HOME",
            {
                ".gemini/.env": "GEMINI_API_KEY=dummy",
                ".gemini/settings.json": json.dumps({"security": {"auth": by_key}}),
            },
        ),
    }[agent.provider]
    for name, text in files.items():
        (file := tmp_path / "own" / name).parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)
    agent.apply(key=None, env={variable: str(tmp_path / "own")})
    done = project.run(STEP, goal="go")
    assert done["status"] == "completed", done["task"]["reason"]
    assert sum(each.is_file() for each in (tmp_path / "own").rglob("*")) == len(files)


@pytest.mark.parametrize("agent", ["codex"], indirect=True)
def test_codex_has_its_own_sandbox_within_ours_or_says_that_it_cannot(agent, project):
    project.apply(resource("ExecutionProfile", "caged", mode="sandbox"))
    agent.will(agent.shell("echo new > a"))
    task = project.run(STEP, goal="go")["task"]
    if os.geteuid():
        assert project.git("show", f"{task['branch']}:a") == "new"
    else:
        assert "as root, Codex cannot" in task["reason"]
