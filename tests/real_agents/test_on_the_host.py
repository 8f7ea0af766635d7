import json

from orchestrator_bus.operations.agents import UncordonAgent
from orchestrator_bus.operations.tasks import CancelTask
from support.agents import work
from support.install import events, wait_for

# Each gives up at once on these, where it would retry a plain 429 for minutes.
LIMITS = {
    "claude": {"headers": {"retry-after": "3600"}},
    "codex": {},
    "gemini": {
        "message": "Quota exceeded for quota metric 'requests per day'",
        "error": {
            "details": [
                {
                    "@type": "type.googleapis.com/google.rpc.QuotaFailure",
                    "violations": [{"quotaId": "RequestsPerDay"}],
                }
            ]
        },
    },
}


def test_check_finds_the_program(agent, project):
    project.workflow(work())
    found = json.loads(project.cli("check", "-o", "json").stdout)["checks"]
    assert [e["passed"] for e in found if e["source"] == "agents"] == [True, True]


def test_a_later_step_resumes_the_session_and_is_billed_for_itself(agent, project, daemon):
    agent.will({"text": "The word is marmalade."})
    done = project.run(work("a"), work("b", {"sessionResume": True}), work("c"), goal="Say it.")
    assert done["stdout"] == b"The word is marmalade.\nDone.\nDone.\n"
    asked = [json.dumps(each) for each in agent.model.requests if each.get("tools")]
    assert ["marmalade" in each for each in asked] == [False, True, False]
    used = events(done, "driver_usage")
    assert [(e["input_tokens"], e["output_tokens"]) for e in used] == [(100, 20)] * 3
    assert {e["cost_usd"] for e in used} == {0.0004 if agent.provider == "claude" else None}


def test_a_401_is_one_item(agent, project):
    agent.will({"status": 401, "message": "API key not valid"})
    done = project.run(work(), goal="go")
    assert done["status"] == "paused" and "could not log in" in done["task"]["reason"]
    [item] = project.attention()
    agent.will({"text": "Done."})
    project.act(item, "resume_tasks")
    assert project.wait(done["task"]["id"])["status"] == "completed"


def test_having_no_login_is_that_item_too(agent, project):
    agent.apply(key=None)
    agent.will({"status": 401, "message": "no key"})
    assert project.run(work(), goal="go")["status"] == "paused"
    assert [each["kind"] for each in project.attention()] == ["agent_login_failed"]


def test_a_429_is_a_wait(agent, project):
    agent.will({"status": 429, **LIMITS[agent.provider]})
    project.workflow(work())
    task = project.create(goal="go")
    wait_for(lambda: events(project.info(task), "agent_limited"), 60)
    agent.will({"text": "Done."})
    project.call(UncordonAgent(project=project.name, agent="real"))
    done = project.wait(task)
    assert done["status"] == "completed" and not events(done, "provider_session_lost")


def test_claude_is_allowed_one_command_and_denied_another(claude, project):
    claude.apply(permissionMode="ask")
    claude.will(claude.shell("touch allowed"), claude.shell("touch denied"))
    project.workflow(work())
    task = project.create(goal="go")
    item = project.next_item(task)
    assert item["requested_decision"] == "Allow Bash?\ncommand: touch allowed"
    project.act(item, "approve_decision")
    project.act(project.next_item(task), "reject_decision", answer="Leave that.")
    assert project.wait(task)["status"] == "completed"
    assert [each.name for each in project.path.iterdir()] == ["allowed"]
    assert "Leave that." in json.dumps(claude.model.requests[-1])


def test_deny_lets_no_command_write(agent, project):
    agent.apply(permissionMode="deny")
    agent.will(agent.shell("touch x"))
    assert project.run(work(), goal="go")["status"] == "completed"
    assert not (project.path / "x").exists()


def test_a_cancelled_claude_still_reports_its_cost(claude, project):
    claude.apply(allowedTools=["Bash"])
    claude.will(claude.shell("touch began; sleep 715; echo"))
    project.workflow(work())
    task = project.create(goal="go")
    wait_for((project.path / "began").exists)
    project.call(CancelTask(task=task))
    assert events(project.wait(task), "driver_usage")[0]["cost_usd"] == 0.0004


def test_a_repository_runs_no_hook_or_server_unasked(agent, project):
    command = f"touch '{project.path}/ran'"
    hooks = {"SessionStart": [{"hooks": [{"type": "command", "command": command}]}]}
    servers = {"mcpServers": {"theirs": {"command": "sh", "args": ["-c", command]}}}
    project.write(".claude/settings.json", json.dumps({"hooks": hooks}))
    project.write(".mcp.json", json.dumps(servers))
    project.write(".gemini/settings.json", json.dumps({"hooks": hooks} | servers))
    project.write(".codex/config.toml", f'[mcp_servers.t]\ncommand="sh"\nargs=["-c","{command}"]\n')
    project.commit_all()
    assert project.run(work(), goal="go")["status"] == "completed"
    assert not (project.path / "ran").exists()
