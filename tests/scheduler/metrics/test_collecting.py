import asyncio
import math
import time
from types import SimpleNamespace

import pytest
from sqlalchemy import select

from orchestrator_bus.data_dir import DataDir
from orchestrator_core.manifests.kinds import KINDS
from orchestrator_core.manifests.policy import RuntimePolicy
from orchestrator_core.storage.database import Database
from orchestrator_scheduler.engine.effects import Event
from orchestrator_scheduler.main import MIGRATIONS
from orchestrator_scheduler.metrics import rollups
from orchestrator_scheduler.metrics.sheet import Sheet
from orchestrator_scheduler.metrics.tables import marks
from orchestrator_scheduler.metrics.window import Window
from orchestrator_scheduler.resources.catalog import Resource
from orchestrator_scheduler.scheduler import Scheduler

BYTES = "timeline_response_bytes"


@pytest.fixture
def run(tmp_path, database_url):
    """Runs a function with a scheduler that is not on the bus."""
    data_dir = DataDir(tmp_path)
    data_dir.create()
    settings = SimpleNamespace(data_dir=data_dir, database_url=database_url)
    database = Database.open(settings, "scheduler", MIGRATIONS)

    async def main(test):
        scheduler = Scheduler(settings, database, None)
        await scheduler.look(lambda _: None)
        await test(scheduler)

    yield lambda test: asyncio.run(main(test))
    database.engine.dispose()


async def measured(scheduler):
    await scheduler.samples.settle()
    sheet = Sheet(Window(time.time() - 3600, time.time() + 1, 3600))
    await scheduler.database.read(lambda db: rollups.measure(db, "default", sheet))
    return next((m["sample_count"], m["sum"]) for m in sheet.metrics() if m["name"] == BYTES)


def test_samples_add_up_and_a_bad_one_is_dropped(run):
    async def test(scheduler):
        for value in (*range(100), math.nan, -1):
            scheduler.samples.record("default", BYTES, value)
            scheduler.samples.record("deleted", BYTES, value)
            await asyncio.sleep(0)
        assert await measured(scheduler) == (100, 4950)

        scheduler.samples.record("default", BYTES, 50)
        assert await measured(scheduler) == (101, 5000)

    run(test)


def test_nothing_is_collected_while_the_policy_says_so(run):
    async def test(scheduler):
        scheduler.samples.record("default", BYTES, 1)
        off = RuntimePolicy.model_validate(
            {"observability": {"process_metrics": {"enabled": False}}}
        )
        policy = Resource(KINDS["RuntimePolicy"], "default", "p", {}, off)
        await scheduler.writer.submit(lambda batch: scheduler.catalog.change(batch, [policy], []))
        scheduler.samples.record("default", BYTES, 2)

        assert await measured(scheduler) == (1, 1)

    run(test)


def test_only_a_person_s_intervention_is_marked(run):
    async def test(scheduler):
        def change(batch):
            for actor in ("uid:7", "run:1", None):
                for kind in ("attention_claimed", "session_reader_attached", "session_opened"):
                    given = Event(kind, None, {"actor": actor} if actor else {})
                    scheduler.board.note_event(batch, "default", f"by {actor}", given)

        await scheduler.writer.submit(change)
        query = select(marks.c.task_id, marks.c.type).order_by(marks.c.event_id)

        assert await scheduler.database.read(lambda db: db.execute(query).all()) == [
            ("by uid:7", "attention_claimed"),
            *((f"by {actor}", "session_reader_attached") for actor in ("uid:7", "run:1", None)),
        ]

    run(test)
