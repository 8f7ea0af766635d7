import json
import os
import signal

import psutil
import pytest
import yaml

from orchestrator_bus import locks
from support.install import ROOT, Project, is_alive, until, wait_for

HELLO = ROOT / "examples/hello.yaml"


def test_it_starts_in_the_background_is_ready_on_return_and_stops_whole(install):
    assert install.cli("daemon", "status").returncode == 1
    started = install.run("orchestratord", "--workers", "2")
    pid = int(install.data.pid_file.read_text())
    assert f"started (pid {pid})" in started.stdout

    services = install.json("service", "list")
    assert [each["name"] for each in services] == [
        "broker",
        "auditd",
        "scheduler",
        "sessiond",
        "worker",
        "worker",
    ]
    assert {psutil.Process(each["pid"]).ppid() for each in services} == {pid}
    assert install.json("daemon", "status") == {"running": True, "pid": pid}
    readiness = install.ok("daemon", "status", "--wait-ready")
    assert "workers=ready (2/2 started)" in readiness
    assert "keyring=ready (active key primary)" in readiness
    assert f"already running (pid {pid})" in install.run("orchestratord").stderr

    install.ok("daemon", "stop")

    assert not any(is_alive(each["pid"]) for each in services)
    assert not install.data.client_socket.exists()


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("mysql://x", "not a PostgreSQL URL"),
        ("postgresql://u:hunter2@/d?host=/nonexistent", "not usable"),
    ],
)
def test_a_daemon_that_cannot_start_says_why_and_leaves_nothing(install, url, message):
    done = install.run("orchestratord", "--database-url", url)

    assert done.returncode == 1
    assert message in done.stderr
    assert "Traceback" not in done.stderr and "hunter2" not in done.stderr
    assert install.cli("daemon", "status").returncode == 1


def test_a_stop_lets_a_quick_step_finish_and_counts_a_slow_one_as_lost(own_project):
    project = own_project("--drain-secs=2")
    install = project.install
    project.items(2)
    wait = "case {rel_path} in *0.md) " + until("go") + ";; *) sleep 300;; esac"
    project.workflow(
        {"id": "a", "scope": "item", "command": f"echo a >> ledger; {wait}"},
        {"id": "b", "scope": "item", "command": "echo b >> ledger"},
        max_parallel=2,
    )
    task = project.create()
    wait_for(lambda: len(project.lines("ledger")) == 2)

    install.daemon.terminate()
    wait_for(lambda: project.info(task)["task"]["waiting_for"] == "a worker")
    (project.path / "go").touch()
    assert install.daemon.wait(30) == 0
    install.start()
    done = project.wait(task)

    assert project.lines("ledger") == ["a", "a"]
    assert (done["status"], [run["exit_code"] for run in done["runs"]]) == ("paused", [0, -5])


def test_when_the_supervisor_is_killed_its_services_stop_in_order(own_project):
    project = own_project("--drain-secs=20")
    project.workflow({"id": "a", "command": f"echo a >> ledger; {until('go')}"})
    task = project.create()
    wait_for(lambda: project.lines("ledger"))
    services = [each["pid"] for each in project.install.json("service", "list")]

    project.install.daemon.kill()
    project.install.daemon.wait()
    assert "its supervisor was killed" in project.install.ok("daemon", "status")
    (project.path / "go").touch()
    wait_for(lambda: not any(map(is_alive, services)))
    project.install.start()

    assert (project.wait(task)["status"], project.lines("ledger")) == ("completed", ["a"])


def test_the_compose_file_s_services_run_alone_in_any_order(install, tmp_path):
    services = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"]
    for name in ("auditd", "sessiond", "scheduler", "broker"):
        install.spawn(*services[name]["command"])
    waiting = wait_for(
        lambda: (
            "migrations=ready"
            in (text := install.cli("daemon", "status", "--wait-ready", "--timeout=0").stdout)
            and text
        )
    )
    assert "workers=not ready (0/1 started)" in waiting

    project = Project(install, "default", tmp_path / "work")
    project.items(2)
    project.workflow({"id": "qa", "command": "echo {rel_path}"})
    task = project.create()
    assert project.info(task)["task"]["waiting_for"] == "a worker"
    install.spawn(*services["worker"]["command"])

    assert project.wait(task)["stdout"] == b"items/0000.md\nitems/0001.md\n"
    assert install.json("daemon", "status") == {"running": True, "pid": None}
    assert "service manager" in install.fails("daemon", "stop")
    assert "scheduler is already running" in install.run("orchestratord", "scheduler").stderr
    assert "a broker is already running" in install.run("orchestratord").stderr


def test_run_with_a_file_starts_a_daemon_that_leaves_and_comes_back(install):
    assert install.ok("run", "-f", HELLO, "--goal", "world") == "Hello, world\n"

    wait_for(lambda: not locks.running_pid(install.data.pid_file))
    assert install.cli("daemon", "status").returncode == 1
    assert install.json("task", "list")[0]["status"] == "completed"

    install.ok("daemon", "stop")
    assert install.run("orchestratord").returncode == 0
    install.ok("daemon", "stop")
    assert "daemon socket not found" in install.fails("task", "list")


def test_several_runs_at_once_share_one_daemon_on_demand(install):
    runs = [install.spawn("orchestrator", "run", "-f", HELLO) for _ in range(3)]

    assert [run.wait(60) for run in runs] == [0, 0, 0], install.log
    assert install.data.log_file.read_text().count("daemon_started") == 1


def test_the_log_carries_request_and_task_ids(own_project):
    project = own_project("--log-format=json")
    project.workflow({"id": "a", "command": "true"})
    created = project.install.json("task", "create")
    project.wait(created["task_id"])
    os.kill(project.install.daemon.pid, signal.SIGINT)
    project.install.daemon.wait(30)

    about = [
        e
        for e in map(json.loads, project.install.log.splitlines())
        if e.get("task_id") == created["task_id"]
    ]
    assert [(each["event"], each.get("request_id")) for each in about] == [
        ("mutation_succeeded", created["request_id"]),
        ("task_running", None),
        ("task_completed", None),
    ]


def test_on_demand_each_task_gets_the_path_of_the_command_that_made_it(install):
    manifest = HELLO.read_text().replace("echo Hello, {goal}", "echo $PATH")

    for extra in ("/first", "/second"):
        path = f"{install.env['PATH']}:{extra}"
        assert install.ok("run", "-f", "-", stdin=manifest, env={"PATH": path}).endswith(
            f"{path}\n"
        )
