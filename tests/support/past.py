"""Simulated tasks, with their events and runs kept as the history's projections read them."""

from contextlib import suppress

from orchestrator_bus import OrchestratorError
from orchestrator_scheduler.engine import inputs
from orchestrator_scheduler.engine.state import ENDED
from orchestrator_scheduler.history import categories
from orchestrator_scheduler.history.entries import Entries
from orchestrator_scheduler.history.past import PastEvent, PastRun, outline_of, pair
from support.simulation import TASK_ID, Simulation, name


class Recording(Simulation):
    def __init__(self, *steps, **options):
        self.past, self.routine, self.kept_runs = [], set(), {}
        super().__init__(*steps, **options)
        plan = self.task.plan
        self.outline = outline_of(TASK_ID, plan.goal, plan.workflow.stored())

    def note(self, effects):
        super().note(effects)
        for event in effects.events:
            self.add(event.type, event.item_id, **event.payload)
            if event.routine:
                self.routine.add(self.past[-1].id)
        self.kept_runs |= {run.id: run for run in effects.runs}

    def add(self, kind, item_id=None, /, **payload):
        """Ids have gaps, as they do where other tasks and logs take theirs."""
        self.past.append(PastEvent(3 * len(self.past) + 3, kind, item_id, self.now, payload))
        return self

    @property
    def runs(self):
        return {
            run.id: PastRun(
                *(run.number, run.item.order_no if run.item else 0, run.item_id, run.step.id),
                *(run.agent, run.worker, run.exit_code, run.started_at, run.ended_at),
                *(run.template, run.shown or ""),
            )
            for run in sorted(self.kept_runs.values(), key=lambda run: run.number)
        }

    @property
    def has_ended(self):
        return self.task.status in ENDED and self.task.at_rest

    def timeline(self, redact=str):
        """Every entry, from the whole history at once."""
        make, ends = Entries(self.outline, redact, self.runs, self.has_ended), pair(self.past)
        makers = (each for each in self.past if categories.of_event(each, self.outline))
        return [make.goal(0), *(make.of(each, ends.get(each.id)) for each in makers)]

    def stumble(self, rng):
        """Do one random thing that can happen to a task, and say whether there may be more."""
        task, roll = self.task, rng.random()
        self.now += 0.25
        if self.has_ended:
            if task.status != "failed" or roll < 0.6:
                return False
            self.feed(inputs.Start(reset_blocked=True))
        elif task.status != "failed" and (
            roll < 0.06 or (task.status == "paused" and not task.runs)
        ):
            with suppress(OrchestratorError):
                self.feed(inputs.Start() if task.status == "paused" else inputs.Pause())
        elif task.runs:
            run = rng.choice(list(task.runs.values()))
            if roll > 0.97:
                self.feed(inputs.RunLost(run.id, True, True))
            else:
                code = -5 if run.state == "stopping" else rng.choice([0] * 8 + [1, -4])
                found = [f"g{rng.getrandbits(32)}"] * (len(task.items) < 8)
                self.finish(name(run), code, found, metrics={"size": roll})
            self.feed(inputs.Tick())
        elif self.awaited and (self.wake_at is None or rng.random() < 0.7):
            self.decide(rng.random() < 0.7)
        else:
            self.wake_at = max(self.wake_at, self.now)
            self.wait()
        return True
