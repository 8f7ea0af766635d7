"""Random workflows, failures, pauses and losses, with the task reloaded from its rows at random."""

import os
import random
import uuid
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from types import SimpleNamespace

import pytest
from sqlalchemy import select

from orchestrator_bus import OrchestratorError
from orchestrator_bus.data_dir import DataDir
from orchestrator_bus.operations.drivers import LIMITS, LOGIN_FAILURES
from orchestrator_bus.operations.workspaces import ANCHOR
from orchestrator_core.storage.database import Database
from orchestrator_core.storage.writer import Batch
from orchestrator_scheduler import main, tables
from orchestrator_scheduler.engine import budgets, inputs
from orchestrator_scheduler.engine.concerns import FAILURES, OUTLASTING
from orchestrator_scheduler.engine.cuts import cut_at, segment_of
from orchestrator_scheduler.engine.plan import SETUP
from orchestrator_scheduler.engine.state import ENDED, RETIRED, UNFINISHED
from orchestrator_scheduler.tasks import records
from orchestrator_scheduler.tasks.ledger import Ledger
from support import simulation as simulations
from support.random_workflows import random_workflow
from support.simulation import Simulation

HISTORIES = int(os.environ.get("HISTORIES", 500))


class StoredSimulation(Simulation):
    """It stores every turn, and takes its time over errands."""

    def __init__(self, rng, ledger, connection, *steps, **options):
        self.rng, self.ledger, self.connection, self.is_stored = rng, ledger, connection, False
        self.sessions = {}  # By run id: the provider session that it began, or was given.
        self.owners = {}  # By session: its agent and its item. None once it is gone.
        self.is_locked_out = False
        super().__init__(*steps, **options)

    def answers_now(self):
        return self.rng.random() < 0.7

    def note(self, effects):
        super().note(effects)
        self.ledger.note(self.task, effects, self.now, None)
        self.is_locked_out |= bool(effects.locked_out)
        for assignment in effects.start:
            if assignment.agent and assignment.agent.driver:
                self.check_start(self.task.runs[assignment.run], assignment.agent.driver.session)

    def check_start(self, run, session):
        assert not self.agent_of(run).record.health.is_limited(self.now), "its agent is to rest"
        if session:
            assert self.owners[session.id] == owner_of(run), "the session is not its own"
            assert session.id not in map(self.sessions.get, self.task.runs), "it is in use"
            self.sessions[run.id] = session.id

    def restart(self):
        batch = Batch(self.connection)
        if not self.is_stored:
            self.ledger.add_task(batch, self.task, "name", None)
            self.is_stored = True
        self.ledger.write(batch)
        row = self.connection.execute(select(tables.tasks).filter_by(id=self.task.id)).one()
        before, self.task = self.task, records.load_task(self.connection, row)
        self.connection.commit()
        assert readable(self.task) == readable(before)
        self.task.accounts = [replace(each, caps={}) for each in before.accounts]
        for run in self.task.runs.values():
            budgets.promise(self.task, run)
        self.unanswered, self.wake_at = [], None
        self.feed(inputs.Tick())


def owner_of(run):
    return run.agent, run.item.id if run.item and run.item.path != ANCHOR else None


def readable(task):
    def lane(it):
        return vars(it) | {"item": None, "is_held": None}

    position = vars(task.position) | {"lanes": [lane(each) for each in task.position.lanes]}
    return (
        (task.status, task.reason, task.values, task.finished_items, task.failed_items),
        position | {"branches": task.position.branches.strip(".")},
        [vars(item) | {"lane": lane(item.lane)} for item in task.items],
        {run.id: (run.state, run.step.id, lane(run.lane)) for run in task.runs.values()},
    )


def check_limits(task):
    runs = task.runs.values()
    assert len(runs) <= task.segment.max_parallel
    assert sum(run.agent is not None for run in runs) <= 2
    for step_id, count in Counter(run.step.id for run in runs).items():
        assert count <= (task.plan.step_by_id[step_id].max_parallel or 3)
    assert task.finished_items == sum(item.status not in UNFINISHED for item in task.items)
    assert task.failed_items == sum(item.failing for item in task.items)


def check_budget(simulation):
    for account in simulation.task.accounts:
        caps = simulation.caps.values()
        assert None not in caps and sum(caps) <= account.limit.max_cost_usd + 1e-9
        assert account.free_usd() == pytest.approx(
            account.limit.max_cost_usd - account.cost_usd - sum(caps), abs=1e-6
        )


def start(simulation, **fields):
    """With twice what is spent, if the budget is used up."""
    for account in simulation.task.accounts:
        fields["budget_usd"] = 2 * account.cost_usd if account.lacks_dollars else None
        fields["budget_tokens"] = 2 * account.tokens if account.lacks_tokens else None
    return inputs.Start(**fields)


def check_attention(simulation):
    task, unresolved = simulation.task, simulation.unresolved.values()
    waiting = [*task.traffic.deciding, *(q for run in task.runs.values() for q in run.questions)]
    assert sorted(simulation.awaited) == ([] if task.status in ENDED else sorted(waiting))
    if task.status == "completed":
        assert all(each.kind in OUTLASTING for each in unresolved)
    elif task.status == "failed":
        sheets = [task.sheet(item) for item in (None, *task.items)]
        marks = [mark for sheet in sheets for mark in sheet.marks.values()]
        is_rejected = any(mark.error.endswith("rejected by uid:1") for mark in marks)
        assert unresolved or is_rejected, "a task failed, and nobody is told"
    elif task.status == "paused" and task.position.paused_by == "login":
        assert simulation.is_locked_out, "a login failed, and nobody is told"
    elif task.status == "paused" and task.position.paused_by != "user":
        assert unresolved, "a task paused itself, and nobody is told"


class Referee:
    """Knows from the outside what has finished, and which failures nothing has made good."""

    def __init__(self):
        self.finished, self.failures, self.epoch, self.events_seen = set(), {}, 0, 0
        self.given = set()  # Each an item's id or None, and an approval step.

    def key(self, task, run):
        return self.epoch, task.position.cycle, run.item and run.item.id, run.step.id

    def note(self, task, run, exit_code):
        if run.lane.job.kind != "step":
            return
        lineage, owner = task.plan.lineage(run.step), run.item and run.item.id
        if not any(each.retry for each in lineage[not exit_code :]):
            self.finished.add(self.key(task, run))
        if not exit_code:
            self.failures.pop((owner, run.step.id), None)
        elif not any(each.tolerates_failure for each in lineage):
            self.failures[owner, run.step.id] = run.item, lineage, self.epoch
        if not exit_code and run.step.role in ("fix", "qa", "retest"):
            repaired = ("qa", "test") if run.step.role == "fix" else ("fix", "retest")
            self.drop(owner, lambda lineage, _: lineage[0].role in repaired)

    def drop(self, owner, applies):
        for key, (_, lineage, epoch) in list(self.failures.items()):
            if (key[0] == owner or None in (owner, key[0])) and applies(lineage, epoch):
                del self.failures[key]

    def watch_approvals(self, task, event):
        plan, about = task.plan, event.payload
        if not (step := plan.step_by_id.get(about.get("step"))):
            return
        owner = event.item_id if about.get("item") else None
        within = {(owner, gate.id) for gate in plan.gates_in(step)}
        if step.chain_steps and about.get("reason") == "failure_stands":
            return  # The end of a chain, whose steps have each told what became of them.
        is_waived = about.get("reason") in ("prehook_false", "already_done")
        if is_waived or about.get("decision") == "approved":
            self.given |= within
        elif event.type in ("approval_requested", "step_skipped"):
            self.given -= within
        elif event.type.endswith("step_started") and not step.guards and step.id != SETUP:
            first = [item.id for item in task.items if not item.label and is_counted(task, item)]
            for gate in gates_before(plan, step):
                owners = [each for each in first if owner in (None, each)]
                for each in owners if gate in plan.item_steps else [None]:
                    assert (each, gate.id) in self.given, f"{step.id} ran without {gate.id}"

    def check(self, task, events):
        for event in events[self.events_seen :]:
            self.watch_approvals(task, event)
            if (
                event.payload.get("rule_id") == "set_by_agent"
                and event.payload["status"] != "qa_failed"
            ):
                # After a resume, a step that failed before it may have yet to run again.
                excused = [
                    key
                    for key, (*_, epoch) in self.failures.items()
                    if key[0] in (None, event.item_id) and epoch == self.epoch
                ]
                assert not excused, "an agent marked a failure away"
            # A fresh start or a retry may find that the step is not wanted after all.
            if event.type == "step_skipped" and event.payload["reason"] != "already_done":
                self.drop(
                    event.item_id if event.payload["item"] else None,
                    lambda lineage, epoch, skipped=event.payload["step"]: (
                        skipped in (each.id for each in lineage)
                        and (epoch < self.epoch or any(each.retry for each in lineage))
                    ),
                )
        self.events_seen = len(events)
        for run in task.runs.values():
            assert self.key(task, run) not in self.finished, "a finished step ran again"
        if task.status == "completed":
            standing = [
                key
                for key, (item, *_) in self.failures.items()
                if not item or is_counted(task, item)
            ]
            assert not standing, "an untolerated failure ended as completed"


def gates_before(plan, step):
    if step.id not in plan.order:  # A dynamic step, which follows the last item-scoped one.
        return [each for each in plan.item_steps if each.mode == "approval"]
    before, segment = cut_at(plan, step.id).before.values(), segment_of(plan, step)
    return [
        each
        for each in before
        if each.mode == "approval"
        and (segment_of(plan, each) is not segment or waits_for(plan, segment, step, each))
    ]


def waits_for(plan, segment, step, other):
    if not segment.needs:
        return True
    at, goal = (segment.steps.index(plan.lineage(each)[-1]) for each in (step, other))
    needed = (segment.steps[each] for each in segment.needs[at])
    return at == goal or any(waits_for(plan, segment, each, other) for each in needed)


def is_counted(task, item):
    return task.items[item.order_no - 1].status not in RETIRED


def use_a_tool(rng, simulation, which, box):
    if "generate_items" not in box.refusals and len(simulation.task.items) < 12:
        items = {f"t{rng.getrandbits(32)}": ["", {}]}
        simulation.receipt(which, items=items, replace=box.may_replace and rng.random() < 0.3)
    elif "mark_item" not in box.refusals:
        status = rng.choice(["verified", "verified", "eliminated", "qa_failed"])
        simulation.receipt(which, mark=[status, ""])


def disturb_a_driver(rng, simulation, run):
    """None of these is a failure of its step."""
    which, job = simulations.name(run), run.lane.job
    session, failures = simulation.sessions.get(run.id), job.failures
    reasons = [*LIMITS, *LOGIN_FAILURES]
    if not session:
        simulation.sessions[run.id], simulation.owners[run.id] = run.id, owner_of(run)
        simulation.open_session(which, run.id)
    elif session != run.id and rng.random() < 0.3:
        simulation.owners[session] = None
        simulation.cut_short(which, "session_not_found")
    elif rng.random() < 0.5:
        simulation.cut_short(which, rng.choice(reasons), simulation.caps[which] and 0.001)
    assert (run.exit_code, job.failures) in ((None, failures), (-5, failures))


def repair_login(simulation):
    task, simulation.is_locked_out = simulation.task, False
    doubts = task.position.loss, task.silent_runs
    simulation.feed(inputs.LoggedIn())
    assert (task.position.loss, task.silent_runs) == doubts, "only a person settles a doubt"


def finish_some_run(rng, simulation, referee):
    task, roll = simulation.task, rng.random()
    run = rng.choice(list(task.runs.values()))
    which = simulations.name(run)
    call = simulation.by_run[run.id].agent
    if call and call.driver and rng.random() < 0.4:
        disturb_a_driver(rng, simulation, run)
    elif call and call.driver and call.driver.tools and rng.random() < 0.5:
        use_a_tool(rng, simulation, which, call.driver.tools)
    elif roll < 0.06:
        simulation.feed(inputs.RunLost(run.id, rng.random() < 0.5, True))
    elif roll < 0.12:
        simulation.feed(inputs.RunSilent(run.id))
    elif roll < 0.15:
        simulation.feed(inputs.Ask(run.id, "Which?"))
    elif run.state == "stopping" and roll < 0.8:
        simulation.finish(which, -5)
    elif (cap := simulation.caps.get(which)) and roll < 0.35:
        simulation.finish(which, cost=cap + 0.05, tokens=100)
    else:
        exit_code = rng.choice([0] * 12 + [1, 1, -4])
        referee.note(task, run, exit_code)
        ids = [f"g{rng.getrandbits(32)}" for _ in range(rng.randint(0, 2) * (len(task.items) < 12))]
        stop = "enough" if rng.random() < 0.2 else None
        used = {"cost": (cap or 0) * 0.9, "tokens": 100}
        simulation.finish(
            which, exit_code, ids, **used, metrics={"size": rng.random()}, stop_reason=stop
        )
    simulation.feed(inputs.Tick())  # An agent may have come free.


def play(rng, simulation):
    referee = Referee()
    for _ in range(20_000):
        task, roll = simulation.task, rng.random()
        check_limits(task)
        check_budget(simulation)
        check_attention(simulation)
        referee.check(task, simulation.events)
        if task.status == "completed" and not referee.epoch:
            assert not any(each.kind in FAILURES for each in simulation.raised), "a false alarm"
        if task.status in ENDED and task.at_rest:
            if task.status != "failed" or referee.epoch > 3 or roll < 0.2:
                return
            referee.epoch += 1
            failing = [inputs.Retry(item.order_no) for item in task.items if item.failing]
            simulation.feed(rng.choice([start(simulation, reset_blocked=roll < 0.8), *failing[:1]]))
            continue
        is_due = task.runs or simulation.unanswered or simulation.wake_at is not None
        is_due = is_due or simulation.awaited
        assert is_due or task.status == "paused", "the task is stuck"
        if roll < 0.1:
            simulation.restart()
        elif task.status == "paused" and task.position.paused_by == "login" and roll > 0.8:
            repair_login(simulation)
        elif task.status != "failed" and (roll < 0.2 or not is_due):
            with suppress(OrchestratorError):
                simulation.feed(rng.choice([inputs.Pause(), inputs.Start(), start(simulation)]))
        elif simulation.awaited and rng.random() < 0.3:
            simulation.decide(rng.random() < 0.7, which=rng.randrange(len(simulation.awaited)))
        elif simulation.unanswered and (roll < 0.6 or not task.runs):
            number, errand = simulation.unanswered.pop(0)
            is_lost = rng.random() < 0.2
            simulation.feed(
                inputs.NoAnswer(number) if is_lost else simulation.world.answer(number, errand)
            )
        elif simulation.wake_at is not None and (roll < 0.5 or not task.runs):
            simulation.wait()
        elif task.runs:
            finish_some_run(rng, simulation, referee)
    raise AssertionError("the task never ended")


@pytest.mark.timeout(600)
def test_no_history_breaks_the_engine_s_promises(tmp_path, database_url, monkeypatch):
    data_dir = DataDir(tmp_path)
    data_dir.create()
    settings = SimpleNamespace(data_dir=data_dir, database_url=database_url)
    database = Database.open(settings, "scheduler", main.MIGRATIONS)
    ledger, endings, seen = Ledger(database), Counter(), set()
    with database.engine.connect() as connection:
        for seed in range(HISTORIES // 10 if database_url else HISTORIES):
            print("seed", seed)
            rng = random.Random(seed)
            monkeypatch.setattr(simulations, "TASK_ID", str(uuid.UUID(int=rng.getrandbits(128))))
            steps, options = random_workflow(rng)
            simulation = StoredSimulation(rng, ledger, connection, *steps, **options)
            play(rng, simulation)
            simulation.restart()
            assert simulation.task.position.children <= 4
            endings[simulation.task.status] += 1
            seen |= {each.type for each in simulation.events}
            seen |= {*simulation.each("driver_finished", "reason")}
    database.engine.dispose()
    assert min(endings["completed"], endings["failed"]) > endings.total() / 10
    wanted = {"budget_exhausted", "provider_session_lost", *LIMITS, *LOGIN_FAILURES}
    assert database_url or seen >= wanted
