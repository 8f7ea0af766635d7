import os
import signal
import time

import pytest

from orchestrator_bus import OrchestratorError
from orchestrator_bus.operations.tasks import PauseTask
from support.install import events, resource, until, wait_for

GATE = {"id": "gate", "builtin": "approval", "approval": {"question": "Ship {plan_output}?"}}
ASK = 'echo "$(orchestrator attention ask "Red or blue?")/$?" >> answers'
AWKWARD = "it's `touch pwned` $(touch pwned) {goal} 好 \x1b[31m"


def waiting_for(project, task):
    return str(project.info(task)["task"]["waiting_for"])


def test_an_approval_outlives_the_daemon_and_its_answer_stays_text(own_project, database_flags):
    project = own_project("--slots=1", "--workers=1", *database_flags)
    install = project.install
    project.apply(resource("SecretStore", "keys", data={"KEY": "s3cr3t-value"}))
    project.write("plan", "v2 with token=abc123 and s3cr3t-value")
    ship = {"id": "ship", "command": "printf %s {gate_output} > shipped"}
    project.workflow({"id": "plan", "command": "cat plan"}, GATE, ship)
    task = project.create()
    item = project.next_item()
    assert item["requested_decision"] == "Ship v2 with token=[REDACTED] and [REDACTED]?"

    install.ok("daemon", "stop")
    install.start(*database_flags)
    assert project.attention() == [item]
    install.ok(
        *("attention", "action", item["id"], "approve_decision", "--expected-version", 1),
        *("--answer", AWKWARD),
    )

    details = project.wait(task)
    assert (details["status"], project.lines("shipped")) == ("completed", [AWKWARD])
    assert "abc123" not in str(details["events"]) and not (project.path / "pwned").exists()
    (decided,) = events(details, "approval_decided")
    assert (decided["decision"], decided["delivered"]) == ("approved", True)


@pytest.mark.parametrize(
    "verb", [["action", "reject_decision"], ["action", "acknowledge"], ["resolve", "--reason=no"]]
)
def test_closing_an_approval_in_any_other_way_rejects_it(project, verb):
    project.workflow(GATE, {"id": "ship", "command": "touch shipped"})
    task = project.create()
    item = project.next_item()

    said = project.install.ok("attention", verb[0], item["id"], verb[1], "--expected-version=1")

    assert "rejected by uid:" in project.wait(task)["task"]["reason"] and "rejected" in said
    assert not (project.path / "shipped").exists() and project.attention() == []


def test_an_approval_times_out(project):
    details = project.run(GATE | {"approval": {"timeout_secs": 1}}, "touch shipped")

    assert details["task"]["reason"] == "step 'gate' failed: nobody decided within 1 s"
    found = {each["kind"]: each["state"] for each in project.attention(state="all")}
    assert found == {"stalled": "open", "approval_required": "resolved"}


@pytest.mark.parametrize("step", [GATE, {"id": "ask", "command": ASK}], ids=["approval", "ask"])
def test_a_waiting_task_lends_its_slot_and_its_directory_and_waits_to_get_it_back(
    own_project, step
):
    project = own_project("--slots=1", "--workers=1")
    project.workflow(step, {"id": "after", "command": "echo first >> answers"})
    first = project.create()
    project.next_item()
    project.workflow({"id": "b", "command": f"touch began; {until('go')}; echo second >> answers"})
    project.create()
    wait_for((project.path / "began").exists)

    project.act(project.next_item(), "approve_decision", answer="red")
    project.install.kill("scheduler")
    assert "another task to leave" in waiting_for(project, first)
    project.write("go", "")

    assert project.wait(first)["status"] == "completed"
    assert project.lines("answers") == ["second", *["red/0"] * (step is not GATE), "first"]


def test_an_answer_reaches_its_step_across_restarts_and_the_wait_is_not_timed(own_project):
    project = own_project()
    project.workflow(
        {"id": "a", "command": f"{ASK}; {ASK}", "timeout_secs": 10, "stall_timeout_secs": 10}
    )
    task = project.create()
    item, asked_at = project.next_item(kind="agent_question"), time.monotonic()
    assert item["requested_decision"] == "Red or blue?"

    for victim in ("scheduler", "broker"):
        project.install.kill(victim)
    wait_for(lambda: time.monotonic() - asked_at > 11)
    project.act(item, "approve_decision", answer=AWKWARD)
    second = project.next_item()
    project.act(second, "reject_decision", answer="neither")

    assert (project.wait(task)["status"], second["id"] != item["id"]) == ("completed", True)
    assert project.lines("answers") == [f"{AWKWARD}/0", "neither/1"]


def test_the_timeout_runs_on_after_the_answer(project):
    project.workflow({"id": "a", "command": f"{ASK}; sleep 600", "timeout_secs": 7})
    task = project.create()

    project.act(project.next_item(), "approve_decision")

    assert "timed out" in project.wait(task)["task"]["reason"]


def test_a_step_that_stops_waiting_has_its_directory_back(project):
    command = f"orchestrator attention ask Well? & echo $! > pid; {until('go')}"
    project.workflow({"id": "a", "command": command})
    task = project.create()
    item = project.next_item()
    assert item["id"] in waiting_for(project, task)

    os.kill(int(wait_for(lambda: project.lines("pid"))[0]), signal.SIGKILL)
    wait_for(lambda: waiting_for(project, task) == "None")
    other = project.create(start=True)
    assert "another task to leave" in waiting_for(project, other)
    project.act(item, "approve_decision")
    project.call(PauseTask(task=other))
    project.write("go", "")

    assert events(project.wait(task), "approval_decided")[0]["delivered"] is False


def test_a_pause_withdraws_a_question(project):
    project.workflow({"id": "a", "command": ASK})
    task = project.create()
    project.next_item()

    project.call(PauseTask(task=task))

    assert (project.wait(task)["status"], project.attention()) == ("paused", [])


def test_only_a_step_asks_and_no_step_decides(project):
    project.allow_tasks(2)
    project.workflow(GATE)
    project.create()
    item = project.next_item()

    details = project.run(
        f"orchestrator attention action {item['id']} approve_decision --expected-version 1"
    )

    assert b"a step may not call attention.execute" in details["stderr"]
    assert project.attention(kind="approval_required") == [item]
    assert "only a step that is running" in project.install.fails("attention", "ask", "Well?")


def test_nobody_approves_unaware_that_another_task_has_used_the_directory(project):
    project.workflow({"id": "plan", "command": "echo {goal} | tee plan"}, GATE)
    first = project.create(goal="harmless")
    seen = project.next_item(first)
    project.next_item(project.create(goal="drastic"))

    with pytest.raises(OrchestratorError, match="at version 2, not 1"):
        project.act(seen, "approve_decision")
    assert "Another task has since worked" in project.next_item(first)["summary"]


def test_a_task_that_can_roll_back_keeps_its_directory(project):
    project.commit_all()
    project.workflow(GATE, safety={"checkpoint_strategy": "git_tag", "auto_rollback": True})
    project.next_item(project.create())

    assert "another task to leave" in waiting_for(project, project.create())


def test_check_warns_of_an_approval_that_no_step_waits_for(project):
    free = {"id": "lint", "command": "true", "depends_on": []}
    project.workflow(GATE, free, {"id": "ship", "command": "true"})
    assert "none of the steps after it: lint, ship" in project.cli("check").stdout

    project.workflow(GATE, free, {"id": "ship", "command": "true", "depends_on": ["gate", "lint"]})
    assert "approval_not_awaited" not in project.cli("check").stdout
