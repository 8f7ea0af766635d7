import time

import pytest

from orchestrator_bus.operations.tasks import DeleteTask, PauseTask, ResumeTask
from orchestrator_scheduler.attention.tables import changes, items
from orchestrator_scheduler.history.tables import handoffs
from orchestrator_scheduler.metrics.tables import marks
from orchestrator_scheduler.resume.tables import attempts
from support.install import resource, until, wait_for

HOUR = 3600


def test_an_idle_project_has_every_unlabelled_metric(project, daemon):
    found = daemon.json(
        "metrics", "process", "-p", project.name, "--window", "7d", "--bucket", "1d"
    )

    assert list(found) == [
        *("schema_version", "project_id", "window_start", "window_end", "bucket_seconds"),
        *("generated_at", "coverage_start", "partial", "collection_enabled", "metrics"),
        "projector_health",
    ]
    assert (found["bucket_seconds"], found["partial"]) == (86_400, False)
    assert {each["name"]: each["value"] for each in found["metrics"]} == dict.fromkeys(
        [
            *("attention_time_to_claim_seconds", "attention_time_to_resolution_seconds"),
            *("handoff_generation_seconds", "handoff_to_productive_action_seconds"),
            *("process_autonomous_completion_ratio", "process_degenerate_loop_rate"),
            *("process_human_attention_seconds", "process_repeated_failure_rate"),
            *("timeline_projection_seconds", "timeline_response_bytes"),
        ],
        0,
    )
    assert "0 of 0" in project.cli("metrics", "process").stdout
    assert "project not found" in daemon.fails("metrics", "process", "-p", "misspelt")


def test_the_policy_limits_the_window(project):
    assert "at most 30d" in project.cli("metrics", "process", "--window", "31d").stderr

    settings = {"process_metrics": {"max_window_days": 365, "enabled": False}}
    project.apply(resource("RuntimePolicy", "p", observability=settings))
    done = project.cli("metrics", "process", "--window", "365d")

    assert done.returncode == 0 and "not being collected" in done.stderr


def test_a_task_that_needed_a_person_is_not_autonomous(history):
    project = history.project
    history.task("true")
    child = history.task("true")
    history.sql("UPDATE tasks SET spawn_reason = 'resume_boundary:b' WHERE id = :t", child)
    history.task("false")
    history.task("true", days_ago=2)
    repaired = history.task("test -e fixed")
    project.write("fixed", "")
    project.call(ResumeTask(task=repaired))
    assert project.wait(repaired)["status"] == "completed"

    assert history.ratio("autonomous_completion_ratio") == (1, 3)
    assert history.ratio("autonomous_completion_ratio", window="3d") == (2, 4)


def test_failures_in_a_row_are_counted_as_the_task_goes_on(history):
    project = history.project
    project.items(2)
    steps = ({"id": "a", "scope": "item", "command": "test {rel_path} = items/0000.md"},)
    task = project.run(*steps)["task"]["id"]
    seen = []
    for _ in range(3):
        seen += [(history.ratio("repeated_failure_rate"), history.ratio("degenerate_loop_rate"))]
        project.call(ResumeTask(task=task))
        project.wait(task)

    assert seen == [((0, 2), (0, 2)), ((1, 3), (0, 2)), ((2, 4), (1, 2))]

    history.sql(
        "UPDATE runs SET started_at = started_at - :n"
        " WHERE number < (SELECT max(number) FROM runs)",
        number=2 * HOUR,
    )
    history.sql("UPDATE tasks SET updated_at = updated_at + 0.001")
    assert history.ratio("repeated_failure_rate") == (3, 5)
    assert history.ratio("repeated_failure_rate", window="1h") == (1, 1)
    assert history.ratio("degenerate_loop_rate", window="1h") == (1, 1)
    [health] = history.snapshot()["projector_health"]
    assert (health["lag_count"], health["failure_count"]) == (0, 0)

    project.call(DeleteTask(task=task))
    assert history.ratio("repeated_failure_rate") == (0, 0)
    assert history.count("metric_marks", task) == history.count("metric_tallies", task) == 0


def test_a_pause_is_no_failure(history):
    project = history.project
    project.workflow({"id": "a", "command": f"echo >> began; {until('go')}"})
    task = project.create()
    for count in (1, 2, 3):
        wait_for(lambda: len(project.lines("began")) == count)  # noqa: B023
        project.call(PauseTask(task=task))
        project.wait(task)
        project.call(ResumeTask(task=task))
    wait_for(lambda: len(project.lines("began")) == 4)

    assert history.ratio("repeated_failure_rate") == (0, 4)


def test_attention_is_measured_by_episode(history):
    now, ids = time.time(), iter(range(1000, 2000))

    def item(name, state, *story, project="default"):
        resolved_at = now - story[-1][1] * HOUR if state == "resolved" else None
        labels = {"kind": "stalled", "severity": "intervention", "project": project}
        history.insert(items, {"id": name, "state": state, "resolved_at": resolved_at, **labels})
        for change, ago in story:
            row = {"id": next(ids), "item_id": name, "change": change, "project": project}
            history.insert(changes, row | {"created_at": now - ago * HOUR})

    item("old", "resolved", ("opened", 50), ("claimed", 49), ("resolved", 48))
    item("theirs", "open", ("opened", 1), project="other")
    item("early", "resolved", ("opened", 30), ("claimed", 23), ("resolved", 22))
    item(
        *("busy", "open", ("opened", 10), ("claimed", 9.5), ("recurred", 9.2), ("snoozed", 9)),
        *(("woken", 7), ("claimed", 6.5), ("resolved", 6), ("reopened", 1)),
    )
    found = history.metrics()

    assert found["attention_open_total stalled intervention"]["value"] == 2
    assert found["attention_active stalled intervention"]["value"] == 1
    claim, end = (found[f"attention_time_to_{what}_seconds"] for what in ("claim", "resolution"))
    assert (claim["min"], claim["max"], claim["value"]) == pytest.approx((1800, 25_200, 13_500))
    assert list(claim["histogram"].values()) == [0, 0, 0, 0, 0, 0, 0, 1, 1, 2, 2]
    assert (end["sample_count"], end["sum"]) == (2, pytest.approx(12 * HOUR))
    waited = found["process_human_attention_seconds"]
    assert waited["value"] == pytest.approx((2 + 1 + 1 + 1) * HOUR, abs=time.time() - now)
    assert all(
        0 < b["sum"] <= HOUR and b["start"].endswith(":00:00.000Z") for b in waited["buckets"]
    )


def test_handoffs_resumes_and_sessions(history):
    task = history.task("true")
    began = history.sql("SELECT started_at FROM runs WHERE task_id = :t", task)
    history.insert(
        handoffs,
        *(
            {"id": str(n), "task_id": task, "cursor": n, "created_at": began - ago}
            | {"generation_secs": 0.25 * n}
            for n, ago in ((1, 100), (2, 20), (3, -0.001))
        ),
    )
    events = ("session_reader_attached", "session_writer_refused", "session_writer_acquired")
    history.insert(
        marks,
        *(
            {"task_id": task, "event_id": n, "type": event, "created_at": began - 60 + n}
            for n, event in enumerate(events)
        ),
    )
    attempt = {"task_id": task, "mode": "retry_item", "created_at": began}
    history.insert(attempts, *({**attempt, "result": r} for r in ("denied", "denied")))
    found = history.metrics()

    assert found["handoff_generation_seconds"]["value"] == 0.5
    action = found["handoff_to_productive_action_seconds"]
    assert (action["sample_count"], action["min"], action["max"]) == pytest.approx((2, 20, 42))
    assert {name: each["value"] for name, each in found.items() if each["labels"]} == {
        "resume_attempt_total retry_item denied": 2,
        "session_attachment_total reader succeeded": 1,
        "session_attachment_total writer refused": 1,
        "session_attachment_total writer succeeded": 1,
    }


def test_the_doctor_counts_each_ending_and_outlives_the_tasks(history):
    project, install = history.project, history.install
    assert set(install.json("qa", "doctor")["observability"].values()) == {0}
    history.task("true", "true")
    history.sql("UPDATE task_execution_metrics SET created_at = created_at - :n", number=25 * HOUR)
    failed = history.task("false")
    project.call(ResumeTask(task=failed))
    project.wait(failed)
    history.task("true")
    project.workflow({"id": "a", "command": until("never")})
    project.create()

    install.ok("task", "delete", "--all", "--force")

    assert install.json("qa", "doctor")["observability"] == {
        "task_execution_metrics_total": 4,
        "task_execution_metrics_last_24h": 3,
        "task_completion_rate": 0.5,
    }
    assert history.sql("SELECT command_runs FROM task_execution_metrics WHERE id = 1") == 2
