import json
import time

import pytest

from orchestrator_core.times import parse_time
from orchestrator_scheduler.metrics.sheet import band_of
from orchestrator_scheduler.metrics.tables import samples
from support.install import Project, resource, wait_for

DAY = 86_400


def sample(value, secs_ago, project="default"):
    at = time.time() - secs_ago
    when = {"created_at": at, "minute": int(at // 60), "project": project}
    return {"name": "timeline_projection_seconds", "value": value, "band": band_of(value), **when}


def test_samples_are_rolled_up_and_pruned(history):
    install = history.install
    history.insert(samples, *(sample(v, days * DAY) for v, days in ((8, 9), (2, 2), (0.5, 2))))
    history.insert(samples, sample(100, 10 * DAY + 0.01), sample(100, DAY, "other"))

    def timeline():
        found = history.metrics(window="10d", bucket="1d")["timeline_projection_seconds"]
        return found["value"], found["histogram"]["le_5"], [b["sum"] for b in found["buckets"]]

    assert install.json("metrics", "rebuild", "-p", "default")["affected_rows"] == 4
    assert timeline() == (3.5, 2, [8, 2.5])
    assert install.json("metrics", "prune")["affected_rows"] == 0

    pruned = install.json("metrics", "prune", "--retention-days", 3)

    assert (pruned["affected_rows"], timeline()) == (2, (1.25, 2, [2.5]))
    record = install.json("audit", "get", pruned["request_id"], "-p", "_system")
    assert (record["action"], record["target_type"]) == ("metrics.prune", "daemon")
    long, short = history.snapshot(window="10d"), history.snapshot(window="8d")
    assert (long["partial"], short["partial"]) == (True, False)
    assert parse_time(long["coverage_start"]) == pytest.approx(time.time() - 9 * DAY, abs=120)
    assert short["coverage_start"] == short["window_start"]


def test_the_sweep_prunes_and_says_what_it_took_from_the_window(history):
    policy = resource(
        "RuntimePolicy", "p", observability={"process_metrics": {"retention_days": 5}}
    )
    history.install.ok("apply", "-p", "_system", "-f", "-", stdin=json.dumps(policy))
    history.insert(samples, sample(1, 6 * DAY), sample(1, 4 * DAY))
    history.task(days_ago=3)
    Project(history.install, "other", history.install.home / "other")

    history.restart("--task-retention-days=2")

    assert wait_for(history.swept)["removed"]["metrics"] == {"samples": 1}
    assert [history.snapshot(window=each)["partial"] for each in ("2d", "4d")] == [False, True]
    assert not history.snapshot(project="other", window="30d")["partial"]


def test_a_project_takes_its_samples_with_it(history):
    Project(history.install, "other", history.install.home / "other")
    history.insert(samples, sample(1, 60, "other"), sample(1, 60))
    history.install.ok("metrics", "rebuild", "-p", "other")

    history.install.ok("delete", "project/other", "--force")

    assert history.sql("SELECT count(*) FROM metric_samples") == 1
    assert history.sql("SELECT count(*) FROM metric_rollups") == 0
