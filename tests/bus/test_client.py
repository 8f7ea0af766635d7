import os
import re
import signal
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from orchestrator_bus import Client, Code, OrchestratorError
from orchestrator_bus.operations.tasks import CreateTask, ListTasks
from support.install import ROOT, Install, frozen, wait_for


def test_a_repeat_under_one_key_has_one_effect_and_the_first_reply(project):
    project.workflow({"id": "a", "command": "true"})

    def create(_):
        with Client(project.install.data.client_socket) as client:
            return client.call(CreateTask(project=project.name), idempotency_key="once")

    replies = list(ThreadPoolExecutor(8).map(create, range(8)))

    assert replies == [replies[0]] * 8
    assert len(project.call(ListTasks(project=project.name))["tasks"]) == 1
    with pytest.raises(OrchestratorError) as conflict:
        project.call(CreateTask(project=project.name, goal="other"), idempotency_key="once")
    assert conflict.value.code == Code.IDEMPOTENCY_CONFLICT


def test_a_key_that_only_failed_can_be_used_again(project):
    with pytest.raises(OrchestratorError, match="no workflows"):
        project.call(CreateTask(project=project.name), idempotency_key="again")
    project.workflow({"id": "a", "command": "true"})

    assert project.call(CreateTask(project=project.name), idempotency_key="again")["task_id"]


def test_a_mutation_that_timed_out_gives_its_key_and_is_not_begun_late(own_project):
    project = own_project()
    project.workflow({"id": "a", "command": "true"})
    scheduler = project.install.pid("scheduler")
    with (
        frozen(scheduler),
        Client(project.install.data.client_socket, timeout=0.3) as client,
        pytest.raises(OrchestratorError) as caught,
    ):
        client.call(CreateTask(), idempotency_key="mine")

    assert caught.value.code == Code.OUTCOME_UNKNOWN
    assert "--idempotency-key mine" in caught.value.remedy
    assert project.call(ListTasks())["tasks"] == []


def test_a_call_in_flight_survives_the_death_of_its_service(own_project):
    project = own_project()
    project.workflow({"id": "a", "command": "true"})
    install, scheduler = project.install, project.install.pid("scheduler")
    os.kill(scheduler, signal.SIGSTOP)
    with Client(install.data.client_socket, patience=20) as client, ThreadPoolExecutor() as pool:
        reply = pool.submit(client.call, CreateTask())
        wait_for(reply.running)
        install.kill("scheduler")

        created = reply.result()["task_id"]

    assert [each["id"] for each in project.call(ListTasks())["tasks"]] == [created]


def test_a_service_that_is_down_is_named(install):
    install.spawn("orchestratord", "broker")
    wait_for(install.data.client_socket.exists)

    assert "[service_unavailable] the scheduler is not running" in install.fails("task", "list")


def test_an_oversized_request_is_refused_by_its_sender(daemon):
    with pytest.raises(OrchestratorError, match="32 MiB"):
        daemon.client.call(CreateTask(goal="x" * 33 * 2**20))


def test_no_socket(install):
    message = install.fails("task", "list")

    assert f"daemon socket not found at {install.data.client_socket}" in message
    assert "Start it with: orchestratord --foreground --workers 2" in message


def test_a_stale_socket_is_explained_and_the_next_daemon_clears_it(install):
    install.data.create()
    with socket.socket(socket.AF_UNIX) as stale:
        stale.bind(str(install.data.client_socket))

    message = install.fails("task", "list")

    assert "after 3 attempts.\nThe socket exists but nothing is listening" in message
    assert f"Or remove the stale socket: rm {install.data.client_socket}" in message
    install.start().ok("task", "list")


def test_a_named_socket_wins_and_is_never_passed_over(daemon):
    elsewhere = {
        "ORCHESTRATORD_DATA_DIR": "/nonexistent",
        "ORCHESTRATOR_CONTROL_PLANE_CONFIG": "x.yaml",
    }
    daemon.ok(
        "task", "list", env=elsewhere | {"ORCHESTRATOR_SOCKET": str(daemon.data.client_socket)}
    )

    assert "ORCHESTRATOR_SOCKET chose" in daemon.fails(
        "task", "list", env={"ORCHESTRATOR_SOCKET": "/nonexistent"}
    )
    assert "x.yaml asks for a TCP" in daemon.fails(
        "task", "list", "--control-plane-config", "x.yaml"
    )


def test_a_data_directory_too_long_for_a_socket_address_works(tmp_path):
    install = Install(tmp_path, "数据 " + "long" * 40)
    manifest = (
        (ROOT / "examples/hello.yaml")
        .read_text()
        .replace("echo Hello, {goal}", "orchestrator task list")
    )
    try:
        assert "running" in install.start().ok("run", "-f", "-", stdin=manifest)
    finally:
        install.stop()


def test_the_program_in_the_manual_runs(install):
    program = re.search(r"```python\n(.*?)```", (ROOT / "docs/python-client.md").read_text(), re.S)[
        1
    ]

    done = install.start().run("python", "-c", program, cwd=ROOT)

    assert (done.stdout, done.stderr) == ("Hello, Python\ncompleted\n", "")


def test_a_repeat_may_spell_its_project_and_target_differently(own_project):
    project = own_project()
    project.workflow({"id": "a", "command": "false"})

    def once(*args):
        return project.install.json("task", *args, "--idempotency-key", "k")

    created = once("create")
    assert once("create", "-p", "default") == created
    task = project.wait(created["task_id"])["task"]["id"]
    assert once("resume", task[:6]) == once("resume", task)
    assert once("delete", task[:6], "-f") == once("delete", task[:6], "-f")
