"""Random workflows, failures, pauses and losses, with the task reloaded from its rows at random."""

import random
import uuid
from collections import Counter
from contextlib import suppress
from types import SimpleNamespace

from sqlalchemy import select

from orchestrator_bus import OrchestratorError
from orchestrator_bus.data_dir import DataDir
from orchestrator_core.storage.database import Database
from orchestrator_core.storage.writer import Batch
from orchestrator_scheduler import main, tables
from orchestrator_scheduler.engine import inputs
from orchestrator_scheduler.tasks import records
from orchestrator_scheduler.tasks.ledger import Ledger
from support import simulation as simulations
from support.simulation import Simulation, step


class StoredSimulation(Simulation):
    def __init__(self, ledger, connection, *steps, **options):
        self.ledger, self.connection, self.is_stored = ledger, connection, False
        super().__init__(*steps, **options)

    def note(self, effects):
        super().note(effects)
        self.ledger.note(self.task, effects, self.now, None)

    def restart(self):
        batch = Batch(self.connection)
        if not self.is_stored:
            self.ledger.add_task(batch, self.task, "name")
            self.is_stored = True
        self.ledger.write(batch)
        row = self.connection.execute(select(tables.tasks).filter_by(id=self.task.id)).one()
        before, self.task = self.task, records.load_task(self.connection, row)
        self.connection.commit()
        assert readable(self.task) == readable(before)
        self.feed(inputs.Tick())


def readable(task):
    items = [
        (i.id, i.status, i.failing, i.lane, i.values if i.status != "qa_passed" else None)
        for i in task.items
    ]
    return (
        task.status,
        task.position,
        task.values if task.status != "completed" else None,
        items,
        {k: run.state for k, run in task.runs.items()},
    )


def random_workflow(rng):
    captures = {"captures": [{"var": "v", "source": "stdout"}]}
    steps = [
        step(
            f"s{number}",
            rng.choice([None, None, "continue", "early_return:unresolved"]),
            rng.choice([None, None, "qa_file_path != 'b'"]),
            scope=rng.choice(["task", "item", "item"]),
            max_parallel=rng.choice([None, None, 1, 2]),
            behavior=dict(captures),
        )
        for number in range(rng.randint(1, 5))
    ]
    return steps, {
        "paths": list("abcde")[: rng.randint(1, 5)],
        "max_parallel": 3,
        "slots": rng.randint(1, 4),
    }


def check_limits(task):
    assert len(task.runs) <= task.segment.max_parallel
    for step_id, count in Counter(run.step.id for run in task.runs.values()).items():
        assert count <= (task.plan.step_by_id[step_id].max_parallel or 3)


def play(rng, simulation):
    finished, untolerated = set(), False
    for _ in range(2000):
        task = simulation.task
        if task.status in ("completed", "failed"):
            break
        check_limits(task)
        assert not finished & set(simulation.running), "a finished step ran again"
        assert task.runs or task.status == "paused", "the task is stuck"
        roll = rng.random()
        if roll < 0.15:
            simulation.restart()
        elif roll < 0.3 or not task.runs:
            with suppress(OrchestratorError):
                simulation.feed(rng.choice([inputs.Pause(), inputs.Start(), inputs.Start()]))
        else:
            run = rng.choice(list(task.runs.values()))
            which = simulations.name(run)
            if roll < 0.35:
                simulation.feed(inputs.RunLost(run.id, rng.random() < 0.5, True))
            elif roll < 0.4:
                simulation.feed(inputs.RunSilent(run.id))
            elif run.state == "stopping" and roll < 0.8:
                simulation.finish(which, -5)
            else:
                exit_code = rng.choice([0] * 8 + [1, -4])
                action = run.step.behavior.on_failure
                untolerated |= exit_code != 0 and not (action and action.action == "continue")
                finished.add(which)
                simulation.finish(which, exit_code, stdout=rng.choice(["", f"{which}\0"]))
    assert simulation.task.status == ("failed" if untolerated else "completed")
    assert simulation.task.finished_items == len(simulation.task.items)


def test_no_history_breaks_the_engine_s_promises(tmp_path, database_url, monkeypatch):
    data_dir = DataDir(tmp_path)
    data_dir.create()
    settings = SimpleNamespace(data_dir=data_dir, database_url=database_url)
    database = Database.open(settings, "scheduler", main.MIGRATIONS)
    ledger = Ledger(database)
    with database.engine.connect() as connection:
        for seed in range(60 if database_url else 300):
            rng = random.Random(seed)
            monkeypatch.setattr(simulations, "TASK_ID", str(uuid.UUID(int=rng.getrandbits(128))))
            steps, options = random_workflow(rng)
            simulation = StoredSimulation(ledger, connection, *steps, **options)
            play(rng, simulation)
            simulation.restart()
    database.engine.dispose()
