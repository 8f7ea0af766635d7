import json
import stat

from support.history import LONG_OUTPUT
from support.install import until, wait_for


def test_event_cleanup_takes_only_tasks_that_ended_long_enough_ago(history):
    install, project = history.start().install, history.project
    nothing = {"total_rows": 0, "earliest": None, "latest": None, "by_task_status": []}
    assert install.json("event", "stats") == nothing
    old, recent = history.task(days_ago=31), history.task("false", days_ago=29)
    project.workflow({"id": "a", "command": f"touch began; {until('go')}"})
    running = project.create()
    wait_for((project.path / "began").exists)
    install.ok("task", "pause", running)
    project.wait(running)
    before = {task: project.info(task)["events"] for task in (old, recent, running)}

    stats = install.json("event", "stats")
    assert stats == {
        "total_rows": sum(map(len, before.values())),
        "earliest": before[old][0]["created_at"],
        "latest": before[running][-1]["created_at"],
        "by_task_status": [
            {"status": status, "count": len(before[task])}
            for status, task in (("completed", old), ("failed", recent), ("paused", running))
        ],
    }
    preview = install.json("event", "cleanup", "--dry-run", "--archive")
    assert (preview["affected_count"], preview["dry_run"]) == (len(before[old]), True)
    assert install.json("event", "stats") == stats

    done = install.json("event", "cleanup")
    assert list(done) == ["affected_count", "dry_run", "archived", "message", "request_id"]
    assert [*done.values()][:3] == [len(before[old]), False, False]
    assert {task: project.info(task)["events"] for task in before} == before | {old: []}
    assert install.json("event", "cleanup", "--older-than", 0)["affected_count"] == len(
        before[recent]
    )
    assert project.info(running)["events"] == before[running]
    assert install.ok("task", "logs", old) == "short\n"
    assert not (install.data.path / "archive").exists()
    records = install.json("audit", "list", "-p", "_system")
    assert [(r["action"], r["target_type"]) for r in records] == [("event.cleanup", "daemon")] * 2


def test_the_archive_holds_each_event_once_across_a_resume(history):
    install, project = history.start().install, history.project
    task = history.task("test -e 修好")
    history.sql("UPDATE events SET created_at = 0 WHERE type = 'task_created'")
    listed = install.json("event", "list", "--task", task)[::-1]
    assert install.json("event", "cleanup", "--older-than", 0, "--archive")["archived"]
    (project.path / "修好").touch()
    install.ok("task", "resume", task)
    listed += project.wait(task)["events"]

    install.ok("event", "cleanup", "--older-than", 0, "--archive")

    files = sorted((install.data.path / "archive/events" / task).iterdir())
    assert [file.stem for file in files] == sorted({each["created_at"][:10] for each in listed})
    assert [json.loads(line) for f in files for line in f.read_text().splitlines()] == listed
    assert {stat.S_IMODE(file.stat().st_mode) for file in files} == {0o600}
    assert install.json("db", "status")["archive_size_bytes"] == sum(
        f.stat().st_size for f in files
    )


def test_events_that_cannot_be_archived_stay_and_are_archived_once_later(history, tmp_path):
    install = history.start(f"--event-archive-dir={tmp_path}/far").install
    first, second = history.task(), history.task()
    events = history.project.info(first)["events"]
    (tmp_path / "far").mkdir()
    (tmp_path / "far" / second).touch()

    assert "so they are kept" in install.fails("event", "cleanup", "--older-than", 0, "--archive")
    assert history.project.info(first)["events"] == events

    (tmp_path / "far" / second).unlink()
    install.ok("event", "cleanup", "--older-than", 0, "--archive")
    lines = [
        line for f in (tmp_path / "far" / first).iterdir() for line in f.read_text().splitlines()
    ]
    assert len(lines) == len(events)


def test_db_cleanup_takes_files_and_inline_logs_and_reading_says_so(history):
    install = history.start().install
    old = history.task(LONG_OUTPUT, *["echo short"] * 5, days_ago=31)
    recent = history.task(LONG_OUTPUT)
    printed = install.ok("task", "logs", old, "--all")
    files = len([*(install.data.logs / old).iterdir()])
    assert files < 6, "some output is meant to be inline"

    done = install.json("db", "cleanup")

    assert (done["files_deleted"], done["bytes_freed"]) == (files, len(printed))
    assert [each.name for each in install.data.logs.iterdir()] == [recent]
    assert history.count("logs", old) == 0
    for flags in ([], ["--all"], ["--follow"]):
        read = install.cli("task", "logs", old, *flags)
        assert (read.returncode, read.stdout, read.stderr.count("log has expired")) == (0, "", 1)
    assert len(history.project.info(old)["runs"]) == 6
    assert install.ok("task", "logs", recent, "-n", 1) == "5000\n"
    assert install.json("db", "cleanup")["bytes_freed"] == 0


def test_a_resumed_task_shows_its_new_output_after_the_notice(history):
    install = history.start().install
    task = history.task("test -e fixed && echo new || { echo old; false; }")
    install.ok("db", "cleanup", "--older-than", 0)
    (history.project.path / "fixed").touch()
    install.ok("task", "resume", task)

    read = install.cli("task", "logs", task, "--follow")

    assert (read.stdout, read.stderr.count("log has expired")) == ("new\n", 1)


def test_a_reader_may_look_but_not_clean(install):
    install.start("--uds-max-role=read-only")

    for line in ("event stats", "db status", "db migrations ls"):
        install.ok(*line.split())
    for line in ("event cleanup", "db cleanup", "db vacuum", "db backup b", "debug"):
        assert "needs the role operator" in install.fails(*line.split())
    assert install.cli("db", "cleanup", "--older-than", -1).returncode == 2
