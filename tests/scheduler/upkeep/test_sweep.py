import json
import os
import signal

import pytest

from orchestrator_bus import locks
from orchestrator_bus.operations.tasks import FollowTask, ResumeTask
from orchestrator_scheduler.tables import OF_A_TASK
from support.history import LONG_OUTPUT, History
from support.install import ROOT, frozen, wait_for

MANY = 150_000


def held(history, task):
    return {table for table in ("tasks", "events", "logs") if history.count(table, task)}


def test_by_default_events_and_logs_last_30_days_and_tasks_for_ever(history):
    history.start()
    old, recent = history.task(days_ago=3000), history.task(days_ago=29)

    wait_for(history.restart().swept)

    assert (held(history, old), held(history, recent)) == ({"tasks"}, {"tasks", "events", "logs"})


def test_each_part_has_its_own_age_and_the_sweep_repeats(history):
    install = history.install
    install.env |= {
        "ORCHESTRATORD_EVENT_RETENTION_DAYS": "0",
        "ORCHESTRATORD_LOG_RETENTION_DAYS": "2",
        "ORCHESTRATORD_EVENT_ARCHIVE_ENABLED": "true",
    }
    history.start("--task-retention-days=50", "--event-cleanup-interval-secs=1")
    fresh, older = history.task(days_ago=1), history.task(days_ago=40)
    oldest = history.task(LONG_OUTPUT, "false")
    history.project.act(history.project.next_item(oldest), "acknowledge")
    events = history.project.info(oldest)["events"]
    unstarted = history.project.create(start=False)
    history.age(oldest, 51)

    wait_for(lambda: not history.count("plans", oldest) and not history.count("logs", older))

    assert held(history, fresh) == {"tasks", "events", "logs"}
    assert held(history, older) == held(history, unstarted) == {"tasks", "events"}
    assert not any(history.count(table.name, oldest) for table in OF_A_TASK)
    assert "not found" in install.fails("task", "info", oldest)
    wait_for(lambda: not (install.data.logs / oldest).exists())
    archive = sorted((install.data.path / "archive/events" / oldest).iterdir())
    assert [json.loads(line) for f in archive for line in f.read_text().splitlines()] == events


def begin_cleanup(history, task):
    """Start to delete many events, and return once some are gone."""
    history.pad(task, MANY)
    history.restart("--event-retention-days=0")
    command = history.install.spawn("orchestrator", "event", "cleanup", "--older-than=0")
    wait_for(lambda: history.count("events", task) < MANY)
    return command


def test_a_crash_leaves_no_part_of_a_history(history):
    install = history.start().install
    task = history.task()
    command = begin_cleanup(history, task)
    scheduler = install.pid("scheduler")
    page = install.client.call(FollowTask(task=task))
    with frozen(scheduler):
        command.kill()  # Its retry must not be what finishes the job.
        assert 0 < history.count("events", task) < MANY
        os.kill(scheduler, signal.SIGKILL)

    assert page["events"] == []
    assert install.json("event", "stats")["total_rows"] == 0
    wait_for(lambda: not history.count("purges", task))
    assert history.count("events", task) == 0


def test_a_task_that_is_resumed_meanwhile_loses_nothing_new(history):
    install = history.start().install
    task = history.task("test -e fixed")
    (history.project.path / "fixed").touch()
    command = begin_cleanup(history, task)

    install.client.call(ResumeTask(task=task))
    assert history.count("purges", task), "the clean-up was meant to be under way"

    assert command.wait() == 0
    kinds = [each["event_type"] for each in history.project.wait(task)["events"]]
    assert (kinds[0], kinds[-1]) == ("task_resumed", "task_completed")
    assert "task_failed" not in kinds


def test_a_purge_of_logs_that_a_crash_left_spares_the_runs_since(history):
    install = history.start().install
    task = history.task(f"{LONG_OUTPUT}; test -e fixed && echo new")
    last_id, last_run = (history.sql(f"SELECT max({c}) FROM logs") for c in ("id", "run_number"))
    (history.project.path / "fixed").touch()
    install.ok("task", "resume", task)
    history.project.wait(task)
    history.sql(f"INSERT INTO purges VALUES (:t, 'logs', {last_id}, {last_run})", task)
    history.sql("UPDATE tasks SET logs_expired_at = 1")
    new = "".join(f"{n + 1}\n" for n in range(5000)) + "new\n"
    assert install.ok("task", "logs", task, "-n", 9000) == new

    wait_for(history.restart().swept)

    assert install.ok("task", "logs", task, "--all") == new
    assert [file.read_text() for file in (install.data.logs / task).iterdir()] == [new]


@pytest.mark.parametrize(
    ("flags", "kept"),
    [([], {"tasks"}), (["--event-retention-days=0"], {"tasks", "events"})],
)
def test_a_daemon_on_demand_sweeps_as_the_users_own_would(install, flags, kept):
    history = History(install, None).start(*flags)
    task = history.task()
    install.ok("daemon", "stop")
    history.age(task, 31)

    install.ok("run", "-f", ROOT / "examples/hello.yaml")

    wait_for(lambda: not locks.running_pid(install.data.pid_file))
    assert held(history, task) == kept
