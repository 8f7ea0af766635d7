import os
import shutil
import signal
import sys

import psutil
import pytest

from orchestrator_bus.operations.tasks import CancelTask
from support.install import Project, events, is_alive, resource, wait_for
from support.sandboxes import PROBE, READ_ONLY, able, caged, denial, printed, writable
from support.sessions import Session, set_flags

FILL = f"{sys.executable} -c 'import time; x = b\"x\" * (40 << 20); time.sleep(600)'"


@pytest.mark.parametrize(
    ("command", "limit", "reason"),
    [
        (f"{PROBE} open-files --count 256", {"max_open_files": 16}, "open_files"),
        (f"{PROBE} cpu-burn", {"max_cpu_seconds": 1}, "cpu"),
        (f"{PROBE} alloc-memory --chunk-mb 16 --total-mb 1024", {"max_memory_mb": 128}, "memory"),
        (f"{FILL} & {FILL} & {FILL} & wait", {"max_memory_mb": 100}, "memory"),
        ("head -c 60M /dev/zero > /tmp/a; sleep 600", {"max_memory_mb": 50}, "memory"),
        (f"{PROBE} spawn-children --count 8 --sleep-secs 600", {"max_processes": 1}, "processes"),
    ],
)
def test_limits(project, command, limit, reason):
    details = project.run(caged(project, command, **limit, **READ_ONLY))

    assert denial(details) == ("sandbox_resource_exceeded", f"{reason}_limit_exceeded")
    assert events(details, "sandbox_resource_exceeded")[0]["resource_kind"] == reason


def test_a_step_within_its_limits_is_left_alone(project):
    limits = {"max_memory_mb": 64, "max_processes": 3, "max_cpu_seconds": 9, "max_open_files": 64}
    step = caged(project, "sleep 0.3 | cat; ulimit -n", **limits)

    assert printed(project.run(step)) == ["64"]


def test_words_alone_are_no_denial(project):
    step = caged(project, "echo Connection refused, MemoryError >&2; exit 3", **READ_ONLY)
    [finished] = events(project.run(step), "step_finished")

    assert (finished["exit_code"], finished["sandbox_denied"]) == (3, False)
    assert finished["execution_mode"] == "sandbox"


def test_its_token_reaches_the_store_and_its_own_task_only(project):
    other = project.run("true")["task"]["id"]
    command = able(
        "orchestrator store put notes key 1",
        "orchestrator task info {task_id}",
        f"orchestrator task info {other}",
        f"orchestrator task list -o json | grep {other}",
        "orchestrator task create",
        "orchestrator task start {task_id} 2>&1 | grep 'in a sandbox may not'",
    )
    step = caged(project, command, network_mode="deny", **READ_ONLY)

    assert printed(project.run(step)) == ["yes", "yes", "no", "no", "no", "yes"]


def test_it_can_ask_a_person(project):
    project.workflow(caged(project, "orchestrator attention ask Which?", **READ_ONLY))
    task = project.create()
    project.act(project.next_item(task), "approve_decision", answer="This")

    assert printed(project.wait(task)) == ["This"]


def test_a_stop_reaches_each_process_and_gives_it_time(project):
    inner = "trap 'sleep 0.2; echo said > out/bye; exit' TERM; touch out/ready; sleep 600 & wait"
    project.workflow(caged(project, f'sh -c "{inner}"; echo never', **writable("out")))
    task = project.create()
    wait_for((project.path / "out/ready").exists)

    project.call(CancelTask(task=task))

    assert (project.wait(task)["status"], project.lines("out/bye")) == ("cancelled", ["said"])


def sleepers(install, secs):
    everyone = psutil.Process(install.daemon.pid).children(recursive=True)
    return [p.pid for p in everyone if p.as_dict(["cmdline"])["cmdline"] == ["sleep", secs]]


def test_what_a_step_leaves_running_is_ended(project):
    assert printed(project.run(caged(project, "(setsid sleep 601 &); echo done"))) == ["done"]
    assert sleepers(project.install, "601") == []


def test_a_dead_worker_leaves_no_process_and_no_armed_repository(own_project):
    project = own_project("--workers=1")
    plant = "git init -q a; git -C a config core.fsmonitor planted"
    command = f"[ -e a ] && exit; {plant}; (setsid sleep 602 &); sleep 602"
    project.workflow(caged(project, command, network_mode="deny", **writable(".")))
    task = project.create()
    pids = wait_for(lambda: len(found := sleepers(project.install, "602")) == 2 and found)
    worker = next(e for e in project.install.json("service", "list") if e["name"] == "worker")
    slots = psutil.Process(worker["pid"]).children()

    for pid in (worker["pid"], *(slot.pid for slot in slots)):
        os.kill(pid, signal.SIGKILL)

    assert project.wait(task)["status"] == "completed"  # It could change only its workspace.
    assert not any(map(is_alive, pids))
    assert "planted" not in (project.path / "a/.git/config").read_text()


def test_a_terminal_has_job_control_and_ctrl_c(install):
    project = Project(install.start("--uds-max-role=admin"), "default", install.home / "work")
    set_flags(install, session_control_enabled=True)
    caged(project, "", max_open_files=256, **READ_ONLY)
    session = Session.open(project, "bash --norc -i", execution_profile="caged").attach()

    for key, said in (("\x1a", "Stopped"), ("\x03", "^C")):
        before = sleepers(install, "603")
        session.send("sleep 603\n")
        wait_for(lambda: sleepers(install, "603") != before)  # noqa: B023
        session.send(key)
        session.shows(said)
    session.send("""echo '{"confidence": 0.75}' > $ORCH_OUTPUT_JSON_PATH; kill -9 %1; wait\n""")
    wait_for(lambda: not sleepers(install, "603"))
    session.send("exec true\n")  # `exit` would object until the shell has heard of that death.
    status, finished = session.finish()

    assert (status, finished["confidence"]) == ("completed", 0.75)


@pytest.mark.parametrize("stand_in", [None, "echo bwrap: No permissions to make one >&2; exit 1"])
def test_without_a_working_bubblewrap_nothing_runs(install, stand_in):
    (programs := install.home / "bin").mkdir()
    (programs / "touch").symlink_to(shutil.which("touch"))
    if stand_in:
        (programs / "bwrap").write_text(f"#!/bin/sh\n{stand_in}\n")
        (programs / "bwrap").chmod(0o755)
    install.env["PATH"] = f"{os.path.dirname(sys.executable)}:{programs}"
    project = Project(install.start("--workers=1"), "default", install.home / "work")
    chain = caged(project, None, {"chain_steps": [{"id": "inner", "command": "touch ran"}]})

    details = project.run(chain)

    [event] = events(details, "sandbox_denied")
    assert event["reason_code"] == "sandbox_backend_unavailable"
    assert events(details, "chain_step_finished")[0]["exit_code"] == -7
    assert not (project.path / "ran").exists()
    assert "will fail its steps: [sandbox_backend_unavailable]" in project.cli("check").stdout


def test_check_passes_a_profile_that_can_be_enforced(project):
    project.items(1)
    project.workflow(caged(project, "true", network_mode="deny", max_processes=9, **READ_ONLY))
    checks = project.install.json("check", "-p", project.name)["checks"]

    assert {each["passed"] for each in checks} == {True}
    assert "execution_profile_backend_support" in [each["rule"] for each in checks]


def test_a_profile_is_frozen_with_its_task(project):
    project.workflow(caged(project, "touch a", **READ_ONLY))
    task = project.create(start=False)
    project.apply(resource("ExecutionProfile", "caged", mode="host"))
    project.install.ok("task", "start", task)

    assert denial(project.wait(task)) == ("sandbox_denied", "file_write_denied")
