import json
import os

import pytest

from orchestrator_bus.operations.tasks import CancelTask, DeleteTask, PauseTask, ResumeTask
from support.agents import PROVIDERS, Scripted, work
from support.install import events, is_alive, resource, until, wait_for


def failure(details):
    return events(details, "step_finished")[-1]["error"]


@pytest.mark.parametrize("provider", PROVIDERS)
def test_a_run_gives_a_readable_log_events_and_its_answer(project, provider):
    do = [{"say": "Looking."}, {"sh": "echo hi | tee a.txt"}, {"say": 'Done: {"confidence": 1}'}]
    agent = Scripted(project, {"do": do}, provider=provider)
    done = project.run(work(), "printf %s {work_output} > answer", goal="write 'a.txt' $HOME")
    tool = "shell" if provider == "codex" else "Bash"
    assert done["stdout"].decode() == (
        f'Looking.\n> {tool}: echo hi | tee a.txt\n  hi\nDone: {{"confidence": 1}}\n'
    )
    assert (project.lines("a.txt"), project.lines("answer")) == (["hi"], [do[2]["say"]])
    assert agent.runs[0]["prompt"] == "write 'a.txt' $HOME"
    assert "ONLY_THE_DAEMON_HAS" not in agent.runs[0]["env"]
    told = [e["event_type"][7:] for e in done["events"] if e["event_type"].startswith("driver_")]
    text = "assistant_text"
    assert told == ["started", text, "tool_use", "tool_result", text, "usage", "finished"]
    assert events(done, "driver_tool_use")[0]["args"] == {"command": "echo hi | tee a.txt"}
    assert events(done, "driver_usage")[0]["cost_usd"] == (0.25 if provider == "claude" else None)


@pytest.mark.parametrize("provider", PROVIDERS)
def test_a_step_with_session_resume_continues_the_conversation(project, provider):
    agent = Scripted(project, provider=provider)
    done = project.run(work("a"), work("b", {"sessionResume": True}), work("c"), goal="go")
    assert [bool(each["resumed"]) for each in agent.runs] == [False, True, False]
    assert agent.runs[0]["session"].startswith(agent.runs[1]["resumed"])
    assert [each["input_tokens"] for each in events(done, "driver_usage")] == [100] * 3
    assert agent.runs[0]["session"] not in str(done)


@pytest.mark.parametrize("provider", PROVIDERS)
def test_a_session_that_is_gone_is_begun_anew_and_that_is_said(project, daemon, provider):
    key = {"claude": "ANTHROPIC", "codex": "CODEX", "gemini": "GEMINI"}[provider] + "_API_KEY"
    agent = Scripted(project, provider=provider, env=[{"name": key, "value": "dummy"}])
    forget = f"rm -r {daemon.data.path}/agents/{{task_id}}"
    done = project.run(work("a"), forget, work("b", {"sessionResume": True}), goal="go")
    assert done["status"] == "completed"
    assert [each["resumed"] for each in agent.runs] == [None, None]
    assert len(events(done, "provider_session_lost")) == 1


def test_a_paused_step_is_billed_and_goes_on_in_its_session(project):
    first = {"do": [{"sh": f"touch began; {until('never')}"}]}
    agent = Scripted(project, {"when": "cut short"}, first)
    project.workflow(work())
    task = project.create(goal="go")
    wait_for((project.path / "began").exists)
    project.call(PauseTask(task=task))
    assert events(project.wait(task), "driver_finished")[0]["outcome"] == "cancelled"
    project.call(ResumeTask(task=task))
    done = project.wait(task)
    assert (done["status"], agent.runs[1]["resumed"]) == ("completed", agent.runs[0]["session"])
    assert [each["cost_usd"] for each in events(done, "driver_usage")] == [0.25, 0.25]


def test_keys_secrets_and_session_ids_are_in_no_log_or_event(project, daemon):
    project.apply(resource("SecretStore", "vault", data={"PASS": "hunter2-hunter2"}))
    env = [{"fromRef": "vault"}, {"name": "ANTHROPIC_API_KEY", "value": "sk-dummy-1"}]
    tell = 'echo $PASS $ANTHROPIC_API_KEY; ls "$CLAUDE_CONFIG_DIR"/projects # hunter2-hunter2'
    agent = Scripted(project, {"do": [{"sh": tell}]}, env=env)
    done = project.run(work(), goal="go")
    assert done["stdout"].count(b"[REDACTED]") == 4
    for hidden in ("hunter2", "sk-dummy", agent.runs[0]["session"]):
        assert hidden not in str(done)
    state = daemon.data.path / "agents" / done["task"]["id"]
    assert agent.runs[0]["env"]["CLAUDE_CONFIG_DIR"] == str(state / "claude")
    project.call(DeleteTask(task=done["task"]["id"]))
    wait_for(lambda: not state.exists())


def test_odd_lines_and_long_ones_do_no_harm(project):
    big = "head -c 3000000 /dev/zero | tr '\\0' x"
    nested = {"type": "tool_use", "id": 1, "name": "\ud800", "input": {"n": 2**70, "s": "\0"}}
    odd = ["{", '{"type": 7}', '{"type": "assistant"}', '{"type": "result"}', "[" * 9999, "plain"]
    odd.append(json.dumps({"type": "assistant", "message": {"content": [nested]}}))
    Scripted(project, {"do": [*({"print": each} for each in odd), {"sh": big}, {"say": "ok"}]})
    done = project.run(work(), goal="x" * 1_000_000)
    assert done["status"] == "completed"
    assert b"plain\n" in done["stdout"] and len(done["stdout"]) < 20_000
    assert events(done, "driver_tool_use")[0]["args"] == {"n": str(2**70), "s": "\0"}
    assert len(events(done, "driver_tool_result")[0]["payload"].encode()) == 4096


def test_an_agent_that_hangs_after_its_result_is_ended_and_has_succeeded(project):
    Scripted(project, {"do": [{"sh": "echo $PPID > pid"}], "linger": True})
    assert project.run(work(), goal="go")["status"] == "completed"
    assert not is_alive(int(project.lines("pid")[0]))


def test_an_exit_without_a_result_is_a_failure(project):
    project.apply(
        resource(
            "Agent", "a", capabilities=["work"], driver={"provider": "codex", "binary": "true"}
        )
    )
    assert "[agent_no_result] Codex CLI ended" in failure(project.run(work(), goal="go"))


def test_a_missing_program_and_an_empty_prompt_say_what_to_do(project):
    Scripted(project)
    assert "Give the task a --goal" in failure(project.run(work()))
    Scripted(project, driver={"binary": "no-such-claude"})
    assert "npm install -g @anthropic-ai/claude-code" in failure(project.run(work(), goal="go"))


def test_only_a_template_can_be_a_slash_command(project):
    agent = Scripted(project)
    project.apply(resource("StepTemplate", "own", prompt="/review {goal}"))
    project.run(work("a"), work("b", template="own"), goal="/clear")
    assert [each["prompt"] for each in agent.runs] == ["Task: /clear", "/review /clear"]


def test_a_permission_request_waits_for_a_person_and_for_no_timeout(project):
    do = [{"ask": "touch allowed"}, {"ask": "touch refused"}]
    Scripted(project, {"do": do}, options={"permissionMode": "ask"})
    project.workflow(work(), safety={"stall_timeout_secs": 2})
    task = project.create(goal="go")
    first = project.next_item(task)
    assert first["kind"] == "approval_required"
    assert first["requested_decision"] == "Allow Bash?\ncommand: touch allowed"
    project.run("sleep 2.2", workspace="default")  # Its task has given up its seat meanwhile.
    project.act(project.next_item(task), "approve_decision")
    project.act(project.next_item(task), "reject_decision", answer="Not that one.")
    done = project.wait(task)
    assert (done["status"], os.listdir(project.path)) == ("completed", ["allowed"])
    assert b"failed: A person refused this. Not that one." in done["stdout"]
    assert events(done, "driver_finished")[0]["denied_tools"] == ["Bash"]


def test_cancelling_closes_a_pending_request(project):
    Scripted(project, {"do": [{"ask": "touch x"}]})
    project.workflow(work(needs={"permissionEvents": True}))
    task = project.create(goal="go")
    project.next_item(task)
    project.call(CancelTask(task=task))
    assert project.wait(task)["status"] == "cancelled"
    assert project.attention() == [] and os.listdir(project.path) == []


def test_with_nobody_to_ask_an_implement_step_that_changed_nothing_fails(project):
    project.commit_all()
    Scripted(project, {"do": [{"ask": "touch x"}]})
    assert "it was denied Bash and changed" in failure(project.run(work("implement"), goal="go"))
    Scripted(project, {"do": [{"ask": "touch x"}, {"sh": "touch y"}]})
    assert project.run(work("implement"), goal="go")["status"] == "completed"


def test_what_gemini_leaves_in_its_temporary_directory_is_private_and_goes(project):
    report = 'stat -c %a "$TMPDIR" > mode; mktemp > report'
    Scripted(project, {"do": [{"sh": report}]}, provider="gemini")
    project.run(work(), goal="go")
    assert project.lines("mode") == ["700"] and not os.path.exists(project.lines("report")[0])
