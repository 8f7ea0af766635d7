"""Faults in mid-run. Steps append to a ledger outside the product, which is the judge."""

import os
import signal
import sqlite3

import psutil
import psycopg
import pytest

from orchestrator_bus import OrchestratorError
from orchestrator_bus.operations.tasks import ResumeTask
from support.install import events, frozen, is_alive, resource, until, wait_for

# Leaves a shell, a child in a session of its own, and a double-forked one with no environment.
FAMILY = (
    "setsid sleep 300 & a=$!; b=$(env -i sleep 300 >/dev/null & echo $!); echo $$ $a $b >> pids"
)
SAFE = {"side_effect_class": "workspace_only"}


def start_family(project, **behavior):
    project.workflow({"id": "a", "command": f"{FAMILY}; {until('go')}", "behavior": behavior})
    task = project.create()
    return task, [int(pid) for pid in wait_for(lambda: project.lines("pids"))[0].split()]


@pytest.mark.parametrize("victim", ["broker", "scheduler", "auditd"])
def test_killing_a_service_loses_nothing_and_repeats_no_step(own_project, database_flags, victim):
    project = own_project(*database_flags)
    install, paths = project.install, project.items(300)
    gates = {paths[n]: f"gate{n}" for n in (50, 150, 250)}
    wait = "".join(f"[ {{rel_path}} != {path} ] || {until(gate)}; " for path, gate in gates.items())
    capture = {"captures": [{"var": "said", "source": "stdout"}]}
    project.workflow(
        {
            "id": "a",
            "scope": "item",
            "command": "echo a {rel_path} | tee -a ledger",
            "behavior": capture,
        },
        {"id": "b", "scope": "item", "command": wait + "sleep 0.02; echo b {said} | tee -a ledger"},
        max_parallel=8,
    )
    with open(install.home / "out", "wb") as out:
        run = install.spawn("orchestrator", "run", stdout=out)

    for path, gate in gates.items():
        wait_for(lambda path=path: f"a {path}" in project.lines("ledger"))
        install.kill(victim)
        install.ok("init")
        (project.path / gate).touch()

    assert run.wait(60) == 0
    expected = sorted([f"a {path}" for path in paths] + [f"b a {path}" for path in paths])
    assert sorted(project.lines("ledger")) == expected
    assert sorted((install.home / "out").read_text().splitlines()) == expected
    task = install.json("task", "list")[0]["id"]
    assert (
        len(install.json("event", "list", "--task", task, "--type", "step_", "-l", "9999")) == 1200
    )
    assert install.json("audit", "verify")["records"] == 6
    assert "Traceback" not in install.log


@pytest.mark.parametrize("victim", ["broker", "scheduler"])
def test_a_step_that_prints_and_ends_during_an_outage_is_kept_whole(own_project, victim):
    project = own_project()
    command = f"echo before; echo > began; {until('go')}; seq 2000000; echo > ended"
    project.workflow({"id": "a", "command": command}, {"id": "b", "command": "echo after"})
    task = project.create()
    wait_for(lambda: project.lines("began"))
    pid = project.install.pid(victim)

    os.kill(pid, signal.SIGSTOP)
    (project.path / "go").touch()
    wait_for(lambda: project.lines("ended"))
    os.kill(pid, signal.SIGKILL)

    numbers = "".join(f"{number + 1}\n" for number in range(2_000_000))
    assert project.wait(task)["stdout"] == f"before\n{numbers}after\n".encode()


def test_a_killed_worker_leaves_no_descendant_and_its_task_pauses(own_project):
    project = own_project()
    task, family = start_family(project)

    project.install.kill("local-1")
    paused = project.wait(task)

    assert [is_alive(pid) for pid in family] == [False] * 3
    assert (paused["status"], events(paused, "task_paused")) == ("paused", [{"reason": "recovery"}])
    assert len(project.lines("pids")) == 1
    (project.path / "go").touch()
    (item,) = project.attention()
    assert item["kind"] == "worker_lost" and "step 'a'" in item["summary"].lower()
    project.act(item, "resume_task")
    assert project.wait(task)["status"] == "completed"


def test_a_replay_safe_step_runs_again_after_its_worker_is_killed(own_project):
    project = own_project()
    task, _ = start_family(project, **SAFE)

    project.install.kill("local-1")
    (project.path / "go").touch()
    done = project.wait(task)

    assert [(run["attempt"], run["exit_code"]) for run in done["runs"]] == [(1, -5), (2, 0)]
    assert (done["status"], project.attention(state="all")) == ("completed", [])


def test_the_next_worker_cleans_up_when_the_slots_were_killed_too(own_project):
    project = own_project()
    task, (shell, own_session, no_environment) = start_family(project)
    worker, slot = project.install.pid("local-1"), psutil.Process(shell).ppid()

    for number in (signal.SIGSTOP, signal.SIGKILL):
        os.kill(worker, number)
        os.kill(slot, number)

    assert project.wait(task)["status"] == "paused"
    assert [is_alive(pid) for pid in (shell, own_session, no_environment)] == [False] * 3


def test_a_silent_worker_pauses_its_task_and_its_late_result_counts(own_project):
    project = own_project("--lease-secs=1")
    task, _ = start_family(project, **SAFE)
    worker = project.install.pid("local-1")

    with frozen(worker):
        assert "may still be running" in project.wait(task)["task"]["reason"]
        assert "may still be running" in project.next_item()["summary"]
        (project.path / "go").touch()

    wait_for(lambda: project.info(task)["task"]["status"] == "completed")
    assert (len(project.lines("pids")), project.attention()) == (1, [])


def test_a_silent_worker_s_run_is_killed_once_a_later_attempt_exists(own_project):
    project = own_project("--lease-secs=1", "--workers=2")
    task, family = start_family(project)
    worker = project.install.pid(project.info(task)["runs"][0]["worker"])

    with frozen(worker):
        project.wait(task)
        project.call(ResumeTask(task=task))
        wait_for(lambda: len(project.lines("pids")) == 2)

    wait_for(lambda: not any(map(is_alive, family)))
    (project.path / "go").touch()
    assert [run["exit_code"] for run in project.wait(task)["runs"]] == [-5, 0]


@pytest.mark.parametrize("victim", ["broker", "scheduler"])
def test_our_own_freeze_does_not_use_up_a_lease(own_project, victim):
    project = own_project("--lease-secs=2")
    project.workflow({"id": "a", "command": f"echo > began; {until('go')}; sleep 3; echo > ended"})
    task = project.create()
    wait_for(lambda: project.lines("began"))
    pid = project.install.pid(victim)

    with frozen(pid):
        (project.path / "go").touch()
        wait_for(lambda: project.lines("ended"))

    done = project.wait(task)
    assert (done["status"], events(done, "worker_lost")) == ("completed", [])


def test_while_the_database_is_down_nothing_is_acknowledged_and_nothing_is_lost(
    own_project, postgres
):
    project = own_project(f"--database-url={postgres.new_database()}", "--lease-secs=6")
    project.workflow(
        {"id": "a", "command": f"echo a >> ledger; {until('go')}; echo ended >> ledger"},
        {"id": "b", "command": "echo b >> ledger"},
    )
    task = project.create()
    wait_for(lambda: project.lines("ledger"))

    postgres.stop()
    try:
        (project.path / "go").touch()
        wait_for(lambda: "ended" in project.lines("ledger"))
        assert "the database is not usable" in project.install.fails("task", "create")
        assert project.lines("ledger") == ["a", "ended"]
    finally:
        postgres.start()

    assert project.wait(task)["status"] == "completed"
    assert project.lines("ledger") == ["a", "ended", "b"]
    assert len(project.install.json("task", "list")) == 1


def test_while_the_disk_refuses_writes_nothing_is_acknowledged_and_nothing_is_lost(own_project):
    project = own_project("--lease-secs=6")
    project.workflow(
        {"id": "a", "command": f"echo a >> ledger; {until('go')}; seq 9999; echo ended >> ledger"},
        {"id": "b", "command": "echo b >> ledger"},
    )
    task = project.create()
    wait_for(lambda: project.lines("ledger"))
    scheduler = psutil.Process(project.install.pid("scheduler"))
    usual = scheduler.rlimit(psutil.RLIMIT_FSIZE)

    scheduler.rlimit(psutil.RLIMIT_FSIZE, (0, usual[1]))
    (project.path / "go").touch()
    wait_for(lambda: "ended" in project.lines("ledger"))
    assert "the database is not usable" in project.install.fails("task", "create")
    assert project.lines("ledger") == ["a", "ended"]
    scheduler.rlimit(psutil.RLIMIT_FSIZE, usual)

    done = project.wait(task)
    assert (done["status"], len(done["stdout"].split())) == ("completed", 9999)
    assert project.lines("ledger") == ["a", "ended", "b"]
    assert len(project.install.json("task", "list")) == 1


def test_deleting_a_task_whose_worker_is_silent_starts_nothing(own_project):
    project = own_project("--lease-secs=1", "--workers=2")
    task, family = start_family(project)
    worker = project.install.pid(project.info(task)["runs"][0]["worker"])

    with frozen(worker):
        project.wait(task)
        project.install.ok("task", "delete", task, "--force")

    wait_for(lambda: not any(map(is_alive, family)))
    assert project.run("true")["status"] == "completed"
    assert len(project.lines("pids")) == 1


def test_a_task_whose_rows_cannot_be_written_fails_alone(own_project):
    project = own_project()
    project.workflow({"id": "a", "command": f"echo >> began; {until('go')}"})
    project.allow_tasks(2)
    bad, good = project.create(), project.create()
    wait_for(lambda: len(project.lines("began")) == 2)
    with sqlite3.connect(project.install.data.databases / "scheduler.db") as database:
        database.execute(
            f"CREATE TRIGGER spoil BEFORE UPDATE ON tasks "
            f"WHEN new.id = '{bad}' AND new.status = 'completed' "
            "BEGIN SELECT RAISE(ABORT, 'spoiled'); END"
        )

    (project.path / "go").touch()

    assert project.wait(good)["status"] == "completed"
    assert "internal error" in project.wait(bad)["task"]["reason"]


def test_a_commit_whose_answer_is_lost_is_retried_under_its_key(own_project, postgres):
    url = postgres.new_database()
    project = own_project(f"--database-url={url}")
    project.workflow({"id": "a", "command": "echo a >> ledger"})
    cut_off = """SELECT pg_terminate_backend(pid) FROM pg_stat_activity JOIN pg_locks USING (pid)
        WHERE wait_event = 'SyncRep' AND relation = 'tasks'::regclass"""

    with psycopg.connect(url, autocommit=True) as admin:
        # With a standby that never answers, a commit is made and then waits to be confirmed.
        admin.execute("ALTER SYSTEM SET synchronous_standby_names = 'absent'")
        admin.execute("SELECT pg_reload_conf()")
        try:
            create = project.install.spawn("orchestrator", "task", "create", "--no-start")
            wait_for(lambda: admin.execute(cut_off).fetchall())
        finally:
            admin.execute("ALTER SYSTEM RESET synchronous_standby_names")
            admin.execute("SELECT pg_reload_conf()")

    assert create.wait(30) == 0
    assert len(project.install.json("task", "list")) == 1


def test_a_second_daemon_on_one_database_is_refused(own_project, postgres, tmp_path):
    flag = f"--database-url={postgres.new_database()}"
    install = own_project(flag).install

    done = install.run("orchestratord", flag, "--data-dir", tmp_path / "second")

    assert (done.returncode, "another scheduler is using this database" in done.stderr) == (1, True)


@pytest.mark.parametrize("victim", ["broker", "scheduler"])
def test_kills_between_steps_repeat_no_child_item_or_rollback(own_project, victim):
    project = own_project()
    project.write("guarded", "as it was")
    project.write(".gitignore", "ledger\n")
    project.commit_all()
    project.apply(resource("Workflow", "child", steps=[{"id": "a", "command": "true"}]))
    actions = [
        {"type": "spawn_tasks", "from_var": "plan_output", "workflow": "child"},
        {"type": "generate_items", "from_var": "plan_output", "replace": True},
    ]
    invariant = {"id": "i", "protected_files": ["guarded"], "on_violation": "rollback"}
    project.workflow(
        {
            "id": "plan",
            "command": """echo '["a{cycle}", "b{cycle}"]' """,
            "behavior": {"post_actions": actions},
        },
        {"id": "qa", "command": "echo {rel_path} >>ledger"},
        {"id": "implement", "command": "[ $(({cycle} % 2)) = 0 ] || echo spoiled >guarded"},
        loop={"mode": "fixed", "max_cycles": 12},
        safety={"invariants": [invariant], "max_spawned_tasks": 99},
    )
    task = project.create()
    for count in range(1, 24, 4):
        wait_for(lambda count=count: len(project.lines("ledger")) >= count)
        project.install.kill(victim)

    details = project.wait(task)
    expected = [f"{name}{cycle}" for cycle in range(1, 13) for name in "ab"]
    assert (details["status"], project.lines("ledger")) == ("completed", expected)
    assert [each["goal"] for each in project.install.json("task", "list")][-2::-1] == expected
    assert (len(events(details, "auto_rollback")), project.lines("guarded")) == (6, ["as it was"])


def test_a_task_that_a_child_has_taken_over_does_not_go_on_when_its_worker_returns(own_project):
    project = own_project("--lease-secs=1", "--workers=2")
    build = {"id": "build", "command": f"echo >> began; {until('go')}", "behavior": SAFE}
    project.workflow(build, {"id": "ship", "command": "echo >> shipped"})
    task, cli = project.create(), project.install.json
    wait_for(lambda: project.lines("began"))
    name = project.info(task)["runs"][0]["worker"]

    with frozen(project.install.pid(name)):
        project.wait(task)
        project.write("go", "")
        boundary = cli("resume", "boundaries", task)[0]["id"]
        plan = cli("resume", "plan", task, "--boundary", boundary, "--mode=restart_from_boundary")
        seen = ("--expected-state-version", plan["expected_state_version"])
        done = cli("resume", "execute", plan["id"], *seen, "--reason=safe", "--idempotency-key=k")
        project.wait(done["child_task_id"])

    parent = project.info(task)
    assert (parent["task"]["status"], parent["runs"][0]["interrupted"]) == ("paused", True)
    assert project.lines("shipped") == [""]


def test_retrying_an_item_does_not_slip_in_another_s_lost_step(own_project):
    project = own_project()
    project.items(2)
    command = f"[ {{rel_path}} != items/0000.md ] && echo >> began && {until('never')}"
    project.workflow({"id": "a", "scope": "item", "command": command})
    task = project.create()
    wait_for(lambda: project.lines("began"))
    project.install.kill("local-1")
    project.wait(task)

    with pytest.raises(OrchestratorError, match="has lost a worker"):
        project.act(project.next_item(kind="step_failed"), "retry_failed_item")
