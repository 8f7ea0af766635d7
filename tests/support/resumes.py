"""Previewing and resuming a simulated task, with no process or database."""

import asyncio
from copy import copy, deepcopy
from dataclasses import replace
from types import SimpleNamespace

from orchestrator_scheduler.engine import inputs
from orchestrator_scheduler.engine.state import Task
from orchestrator_scheduler.resume import boundaries
from orchestrator_scheduler.resume.boundaries import Place
from orchestrator_scheduler.resume.past import Past, Ran
from orchestrator_scheduler.resume.preview import child_plan, input_for
from orchestrator_scheduler.resume.review import consequence_of
from orchestrator_scheduler.resume.sampling import take_sample
from orchestrator_scheduler.resume.situation import Situation
from support.simulation import Simulation

CHILD_ID = "11111111-0000-4000-8000-000000000000"


class Resumable(Simulation):
    def __init__(self, *steps, **options):
        self.past, self.applied = Past(), None
        super().__init__(*steps, **options)

    def note(self, effects):
        super().note(effects)
        for run in effects.runs:
            ran, owner = Ran(run.number, run.exit_code, self.task.id), run.item and run.item.path
            self.past.note(owner, run.step.id, ran, worker=run.worker, is_own=True)

    @property
    def situation(self):
        agents = {each.name: each.agent for each in self.agents}
        situation = Situation(replace(self.task, items=[]), self.past, agents, applied=self.applied)
        take_sample(situation, self.task.items, lambda *_: True)
        return situation

    @property
    def places(self):
        return boundaries.places(self.situation)

    def place(self, where):
        """`where` is a step's id, followed by an item's path if it has one."""
        if isinstance(where, Place):
            return where
        return next(each for each in self.places if name_of(each) == where)

    def preview(self, where, mode):
        async def find_out(errand):
            return self.world.reply(type(errand).__name__, errand)

        scheduler = SimpleNamespace(fleet=SimpleNamespace(find_out=find_out))
        return asyncio.run(
            consequence_of(scheduler, self.situation, self.place(where), mode, "plan")
        )

    def resume(self, where, mode):
        """A simulation that goes on from there. This one stays as it is."""
        place, then = self.place(where), copy(self)
        then.task, item = deepcopy((self.task, place.item), {id(self.task.plan): self.task.plan})
        then.past, then.world = deepcopy((self.past, self.world))
        then.events, then.started, then.unanswered, then.wake_at = [], [], [], None
        then.assignments, then.by_run = {}, {}
        then.raised, then.unresolved = [], dict(self.unresolved)
        given = input_for(then.task, Place(place.step_id, item), mode)
        if isinstance(given, inputs.Inherit):
            plan = child_plan(self.task, place, "plan")
            child_id = CHILD_ID if self.task.id != CHILD_ID else CHILD_ID.replace("1", "2")
            then.task = Task(child_id, "project", "workspace", "workflow", plan)
            then.unresolved = {}
        then.feed(given)
        return then


def name_of(place):
    return f"{place.step_id} {place.item.path}" if place.item else place.step_id
