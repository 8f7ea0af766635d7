"""Pages that are read from a database must say what the whole history says."""

import random
from functools import partial
from types import SimpleNamespace
from typing import get_args

import pytest
from sqlalchemy import create_engine

from orchestrator_bus.envelope import pack
from orchestrator_bus.operations.history import Category, FollowTimeline, GetTimeline, TraceTask
from orchestrator_cli.commands.trace import joined
from orchestrator_scheduler import tables
from orchestrator_scheduler.history import reader, trace
from orchestrator_scheduler.history.cycles import cycles_of
from orchestrator_scheduler.history.past import pair
from orchestrator_scheduler.history.timeline import build_changes, build_page
from orchestrator_scheduler.tasks import records
from support.past import Recording
from support.random_workflows import random_workflow
from support.simulation import TASK_ID, step


@pytest.fixture
def connection(database_url):
    engine = create_engine((database_url or "sqlite://").replace("ql:", "ql+psycopg:"))
    with engine.connect() as connection:
        tables.metadata.create_all(connection, [tables.plans, tables.events, tables.runs])
        yield connection
    engine.dispose()


def stored(connection, task):
    events = [
        {"task_id": TASK_ID, "id": id, "item_id": item, "type": kind, "created_at": at}
        | {"routine": id in task.routine, "payload": pack(payload)}
        for id, kind, item, at, payload in task.past
    ]
    runs = [records.run_row(task.task, run) for run in task.kept_runs.values()]
    plans = [records.plan_row(task.task)]
    for table, rows in ((tables.events, events), (tables.runs, runs), (tables.plans, plans)):
        connection.execute(table.delete())
        if rows:
            connection.execute(table.insert(), rows)
    state = {"status": task.task.status, "at_rest": task.task.at_rest, "events_pruned_at": None}
    return reader.Reader(connection, SimpleNamespace(id=TASK_ID, created_at=0, **state), str)


def follow(past, request, seen):
    while True:
        changes = build_changes(past, request)
        seen |= {each["id"]: each for each in changes["entries"]}
        if changes["cursor"] == request.cursor:
            return changes["done"]
        request.cursor = changes["cursor"]


def only(wanted, entries):
    return [each for each in entries if not wanted or each["category"] in wanted]


def test_pages_and_followers_see_every_entry_once(connection, database_url, monkeypatch):
    monkeypatch.setattr(reader, "_NEAR_IDS", 7)  # So that most ends are far from their starts.
    monkeypatch.setattr(trace, "_EVENTS_IN_A_PAGE", 5)
    monkeypatch.setattr("orchestrator_scheduler.history.timeline.MOST_ENTRIES", 4)
    for seed in range(20 if database_url else 60):
        print("seed", seed)
        rng = random.Random(seed)
        steps, options = random_workflow(rng)
        task, followed = Recording(*steps, **options), {}
        wanted = rng.choice(
            [[], ["step"], ["failure"], ["test"], rng.sample(get_args(Category), 5)]
        )
        following = FollowTimeline(task=TASK_ID, categories=wanted)
        paging = GetTimeline(task=TASK_ID, categories=wanted, limit=rng.randint(1, 9))
        for _ in range(rng.randint(0, 6)):
            task.stumble(rng)
        pinned, pages = task.timeline(), [build_page(stored(connection, task), paging)]
        while task.stumble(rng):
            task.now -= 2 * (rng.random() < 0.05)  # The clock is set back.
            if rng.random() < 0.2:
                assert follow(stored(connection, task), following, followed) == task.has_ended

        past = stored(connection, task)
        while pages[-1]["has_more"]:
            paging.cursor = pages[-1]["next_cursor"]
            pages.append(build_page(past, paging))
        assert [each for page in pages for each in page["entries"]] == only(wanted, pinned)
        assert follow(past, following, followed)
        assert [*followed.values()] == only(wanted, task.timeline())
        traced = [trace.build_page(past, TraceTask(task=TASK_ID))]
        while not traced[-1]["done"]:
            traced.append(
                trace.build_page(past, TraceTask(task=TASK_ID, cursor=traced[-1]["cursor"]))
            )
        assert joined(traced) == joined([{"cycles": cycles_of(task.past, pair(task.past), str)}])


@pytest.mark.parametrize("database_url", [None])
@pytest.mark.parametrize("has_ended", [False, True])
def test_a_step_that_outlasts_the_others_costs_a_page_little(connection, has_ended):
    def work(count):
        """In the instructions that SQLite runs for the first page."""
        task = Recording(step("a", scope="item"), paths=[*map(str, range(count))], max_parallel=2)
        while len(task.running) > (not has_ended):
            task.now += 1
            task.finish(task.running[-1])
        past, done = stored(connection, task), []
        database = connection.connection.driver_connection
        database.set_progress_handler(partial(done.append, 0), 100)
        page = build_page(past, GetTimeline(task=TASK_ID))
        database.set_progress_handler(None, 0)
        first = next(each for each in page["entries"] if each["title"] == "a (0)")
        assert first["status"] == ("completed" if has_ended else "running")
        return len(done)

    assert work(3000) < 1.5 * work(300)
