import os
import signal

import pytest

from orchestrator_bus.operations.tasks import CancelTask
from support.agents import Scripted
from support.install import events, frozen, is_alive, resource, statuses, until, wait_for
from support.tools import Client, answers, hosting, set_targets, tool

HANGS = f"setsid sleep 600 & echo $! > pid; {until('never')}"


def started_pid(project):
    return int(wait_for(lambda: project.lines("pid"))[0])


def test_the_detected_tests_are_run_and_counted(project):
    Scripted(project, {"do": [tool("run_tests")]})
    assert "needs `test_targets`" in answers(project.run(hosting(), goal="go"))[0]
    project.write("pytest.ini", "")
    project.write("test_it.py", "def test_a(): pass\ndef test_b(): assert 1 == 2\n")
    [got] = answers(project.run(hosting(), goal="go"))
    assert [got[key] for key in ("success", "exit_code", "passed", "failed")] == [False, 1, 1, 1]
    assert "assert 1 == 2" in got["stdout_tail"]


def test_only_a_target_runs_with_no_key_and_its_output_masked(project):
    project.apply(resource("SecretStore", "vault", data={"PASS": "hunter2-hunter2"}))
    project.write("leak", "hunter2-hunter2 sk-dummy-1")
    set_targets(project, unit='echo "[$ANTHROPIC_API_KEY$PASS]"; cat leak >&2')
    env = [{"fromRef": "vault"}, {"name": "ANTHROPIC_API_KEY", "value": "sk-dummy-1"}]
    Scripted(project, {"do": [tool("run_tests", target="touch x"), tool("run_tests")]}, env=env)
    refusal, got = answers(project.run(hosting(), goal="go"))
    assert refusal == "there is no target 'touch x'. Use: unit"
    assert (got["stdout_tail"], got["stderr_tail"]) == ("[]\n", "[REDACTED] [REDACTED]")
    assert os.listdir(project.path) == ["leak"]


def test_long_output_is_cut_and_a_signal_is_an_exit_code(project):
    set_targets(project, unit="head -c 20000000 /dev/zero | tr '\\0' x; echo end; kill -9 $$")
    client = Client(project)
    got = client.call("run_tests")
    assert (got["exit_code"], got["stdout_tail"]) == (137, "x" * 7996 + "end\n")
    assert len(str(events(client.finish(), "coordination_tool_completed"))) < 1000


def test_tests_keep_their_step_from_stalling_but_not_from_its_timeout(project):
    set_targets(project, unit=HANGS)
    Scripted(project, {"do": [tool("run_tests")]})
    done = project.run(hosting(timeout_secs=4, stall_timeout_secs=3), goal="go")
    assert events(done, "step_finished")[0]["error"] == "timed out after 4 s"
    assert not is_alive(started_pid(project))


@pytest.mark.parametrize("how", ["call", "connection", "task"])
def test_tests_end_with(project, how):
    set_targets(project, unit=HANGS)
    client = Client(project)
    client.begin("run_tests", id="t")
    pid = started_pid(project)
    assert client.call("scan_tickets") == {"count": 0, "tickets": []}  # It holds up no other.
    if how == "call":
        client.send("notifications/cancelled", requestId="t")
    elif how == "connection":
        client.server.communicate()
        client.server = client.connect()
    else:
        project.call(CancelTask(task=client.task))
    wait_for(lambda: not is_alive(pid))
    assert "cancelled" in events(client.finish(), "coordination_tool_completed")[-1]["error"]


def test_calls_at_once_are_limited(project):
    set_targets(project, unit=HANGS)
    client = Client(project)
    for number in range(32):
        client.begin("run_tests", id=f"t{number}")
    assert "32 at a time" in client.call("mark_done")
    assert len(events(client.finish(), "coordination_tool_completed")) == 32


def test_in_a_worktree_tests_see_its_code_and_leak_nothing_of_its_dotenv(project):
    project.write(".gitignore", ".env\n")
    project.commit_all()
    project.write(".env", "DATABASE=hunter2-hunter2\n")
    spec = {"isolation": "git_worktree", "copy_files": [".env"]}
    targets = {"unit": "cat edited .env"}
    project.apply(resource("Workspace", "default", work_dir=".", test_targets=targets, **spec))
    Scripted(project, {"do": [{"sh": "echo 1 | tee edited"}, tool("run_tests")]})
    assert (
        answers(project.run(hosting(), goal="go"))[1]["stdout_tail"] == "1\nDATABASE=[REDACTED]\n"
    )


def test_no_call_is_answered_before_it_is_stored(own_project):
    project = own_project()
    set_targets(project, unit=f"touch testing; {until('go')}; touch tested")
    client = Client(project)
    client.begin("run_tests", id="t")
    wait_for((project.path / "testing").exists)
    with frozen(scheduler := project.install.pid("scheduler")):
        project.write("go", "")
        wait_for((project.path / "tested").exists)
        client.begin("mark_done", id="m")
        assert client.request("ping")["id"] == 0
        os.kill(scheduler, signal.SIGKILL)
    assert {client.read()["id"], client.read()["id"]} == {"t", "m"}
    done = client.finish()
    assert statuses(done) == ("completed", ["verified"])
    assert len(events(done, "coordination_tool_completed")) == 2


@pytest.mark.parametrize("is_mended", [False, True])
def test_a_ticket_follows_failed_tests_once_and_stands_until_they_pass(project, is_mended):
    project.items(1)
    set_targets(project, unit="echo the evidence; test -e ../mended", lint="true")
    last = [tool("run_tests", target="lint"), tool("mark_done")]
    if is_mended:
        last = [{"sh": "touch ../mended; echo 0"}, tool("run_tests"), *last]
    ticket = tool("create_ticket")
    do = [ticket, tool("run_tests"), ticket, ticket, tool("scan_tickets"), *last]
    Scripted(project, {"do": do}, capabilities=["qa"])
    done = project.run(hosting("qa", required_capability="qa"), goal="go")
    early, _, first, second, found, *_ = answers(done)
    path = first["path"]
    assert "after a run_tests that failed" in early
    assert (first["created"], second) == (True, {"created": False, "path": path})
    assert found == {"count": 1, "tickets": [path]}
    assert [each["path"] for each in events(done, "ticket_created")] == [path]
    assert "    the evidence" in project.lines(path)
    assert f"**Status**: {'CLOSED' if is_mended else 'FAILED'}" in project.lines(path)
    assert statuses(done)[1] == ["verified" if is_mended else "unresolved"]


def test_generated_items_are_checked_and_limited(project):
    each = {"id": "each", "scope": "item", "command": "echo {item_label} {how} >> seen"}
    client = Client(project, hosting(scope="task"), each)

    def generate(*items, **more):
        return client.call("generate_items", items=[*items], **more)

    for id in ("", "/a", "a/../b", "-rf", "a\nb", "é" * 257, "__UNASSIGNED__"):
        assert generate({"id": id}).startswith("items.0.id: must be")
    assert "at least 1" in generate()
    assert "id of its own" in generate({"id": "a"}, {"id": "a"})
    assert "its own each_output, goal" in generate(
        {"id": "a", "vars": {"goal": "", "each_output": ""}}
    )
    assert "256 KiB" in generate({"id": "a", "vars": {"how": "x" * 2**18}})
    for hundred in range(10):
        assert generate(*({"id": f"{hundred}/{n}"} for n in range(100))) == {"created": 100}
    assert generate({"id": "0/0"}) == {"created": 0}
    assert "1,000 items" in generate({"id": "more"})
    item = {"id": 7, "label": "Seven", "vars": {"how": "$(touch x)"}}
    assert generate(item, replace=True) == {"created": 1}
    assert statuses(client.finish()) == ("completed", ["replaced", "qa_passed"])
    assert project.lines("seen") == ["Seven $(touch x)"]


def test_a_step_with_many_items_is_told_that_it_has_none(project):
    project.items(2)
    Scripted(project, {"do": [tool("mark_done")]})
    each = {"id": "each", "scope": "item", "command": "true"}
    done = project.run(hosting(scope="task"), each, goal="go")
    assert "the task as a whole" in answers(done)[0]
    assert statuses(done) == ("completed", ["qa_passed"] * 2)


def test_a_question_counts_toward_no_timeout(project):
    Scripted(project, {"do": [tool("ask_human", question=" "), tool("ask_human", question="Red?")]})
    project.workflow(hosting(timeout_secs=3))
    task = project.create(goal="go")
    item = project.next_item(task)
    assert (item["kind"], item["requested_decision"]) == ("agent_question", "Red?")
    project.run("sleep 3.2", workspace="default")  # Its task has given up its seat meanwhile.
    project.act(project.next_item(task), "reject_decision", answer="Blue.")
    refusal = "the question is empty. Write one."
    assert answers(project.wait(task)) == [refusal, {"approved": False, "answer": "Blue."}]
