import pytest

from orchestrator_bus import OrchestratorError
from orchestrator_bus.operations.sessions import ListSessions
from orchestrator_bus.operations.tasks import PauseTask, ResumeTask
from support.install import is_alive, resource, wait_for
from support.sessions import Session


def test_it_leads_a_session_on_its_controlling_terminal(project):
    command = (
        "stty size < /dev/tty; echo $ORCH_SESSION_ID $ORCH_STEP_ID >&2; "
        "trap 'exit 7' INT; echo ready; while :; do sleep 0.02; done"
    )
    session = Session.open(project, command).attach()

    assert session.shows("ready\n") == f"40 120\n{session.id} repl\nready\n"
    session.send("\x03")

    status, step = session.finish()
    assert (status, step["error"], session.info()["exit_code"]) == ("failed", "exit code 7", 7)


def test_it_holds_no_slot_and_does_not_stall(project):
    spec = {"safety": {"stall_timeout_secs": 1}}
    session = Session.open(project, "sleep 2; echo awake; cat", spec=spec)
    session.shows("awake")
    project.allow_tasks(2)

    assert project.run("true")["status"] == "completed"
    assert session.info()["state"] == "detached"


@pytest.mark.parametrize(
    "fields", [{"timeout_secs": 1}, {"spec": {"safety": {"step_timeout_secs": 1}}}]
)
def test_a_timeout_that_is_written_applies(project, fields):
    session = Session.open(project, "cat", **fields)

    assert session.finish()[1]["timed_out"]
    assert session.info()["state"] == "closed"


def test_closing_kills_every_descendant_and_the_exit_code_decides(project):
    stubborn = "(trap '' TERM HUP; setsid sleep 300 & echo $! > pid)"
    session = Session.open(project, f"{stubborn}; trap 'exit 0' TERM; echo ready; cat")
    session.shows("ready")

    assert session.close()["exit_code"] == 0

    assert not is_alive(int(project.lines("pid")[0]))
    assert session.finish()[0] == "completed"


def test_a_pause_ends_it_and_a_resume_opens_another(project):
    session = Session.open(project, "cat").attach()

    project.call(PauseTask(task=session.task))

    assert (session.finish()[0], session.info()["state"]) == ("paused", "closed")
    project.call(ResumeTask(task=session.task))
    wait_for(lambda: project.call(ListSessions(task=session.task, state="detached"))["sessions"])


def test_an_agent_gets_its_prompt_as_an_argument_and_may_write_its_result(project):
    project.apply(resource("StepTemplate", "ask", prompt="Say 'hi' to $HOME"))
    result = """echo '{"confidence": 0.25}' > $ORCH_OUTPUT_JSON_PATH"""
    project.agent(f"[ $ORCH_STEP_ID = qa ] || {result}; echo\n", promptDelivery="stdin")
    agent = {"required_capability": "work", "template": "ask"}

    session = Session.open(project, None, **agent)

    assert session.text(follow=True) == "Say 'hi' to $HOME\n"
    assert (session.finish()[1]["confidence"], session.info()["agent_id"]) == (0.25, "agent")
    assert Session.open(project, None, id="qa", scope="task", **agent).finish()[0] == "completed"


def test_one_that_cannot_start_fails_its_session(project):
    project.agent("cat", driver={"provider": "shell", "options": {"cwd": "missing"}})

    session = Session.open(project, None, required_capability="work")

    assert "work_dir_not_found" in session.finish()[1]["error"]
    assert session.history() == ["failed"]


@pytest.mark.parametrize(
    "step", [{"builtin": "loop_guard"}, {"chain_steps": [{"id": "b", "command": "true"}]}]
)
def test_a_step_with_no_process_cannot_have_a_terminal(project, step):
    with pytest.raises(OrchestratorError) as raised:
        project.workflow({"id": "a", "tty": True, **step})

    assert "runs no process" in raised.value.diagnostics[0]["message"]
