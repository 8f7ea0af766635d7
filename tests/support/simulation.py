"""Driving the engine with no process, database or clock."""

from orchestrator_bus.operations.workers import Findings, Output, Result
from orchestrator_core.manifests.agent import Agent
from orchestrator_core.manifests.policy import RunnerPolicy
from orchestrator_core.manifests.workflow import Workflow
from orchestrator_core.manifests.workspace import Workspace
from orchestrator_scheduler.engine import advance, inputs
from orchestrator_scheduler.engine.plan import Plan
from orchestrator_scheduler.engine.selection import Candidate
from orchestrator_scheduler.engine.state import Task

TASK_ID = "00000000-0000-4000-8000-000000000000"
AGENT = Candidate("agent", Agent(command="agent {prompt}"))


def step(id, on_failure=None, when=None, safe=False, **fields):
    """A command step, unless `command=None` makes it an agent's."""
    behavior = fields.pop("behavior", {})
    if on_failure:
        action, _, status = on_failure.partition(":")
        behavior["on_failure"] = {"action": action, "status": status or None}
    if safe:
        behavior["side_effect_class"] = "none"
    prehook = {"when": when} if when else None
    return {"id": id, "command": "true", "behavior": behavior, "prehook": prehook, **fields}


class Simulation:
    def __init__(self, *steps, paths=(), slots=100, agents=(AGENT,), variables=None, **spec):
        workflow = Workflow.model_validate({"steps": list(steps), **spec})
        plan = Plan(
            workflow, Workspace(work_dir="/work"), "the goal", {}, variables or {}, list(paths)
        )
        self.task = Task(TASK_ID, "project", "workspace", "workflow", plan)
        self.slots, self.agents, self.now = slots, agents, 0.0
        self.events, self.started, self.killed = [], [], []
        self.assignments = {}
        self.wake_at = None
        self.feed(inputs.Create(start=True, paths=list(paths)))

    def feed(self, given):
        """Give an input, and then all the slots and turns that the task can use."""
        task = self.task
        while given:
            effects = advance(task, given, self.now)
            self.note(effects)
            if effects.wake_at is not None:
                self.wake_at = effects.wake_at
            if self.wake_at is not None and self.wake_at <= self.now:
                given, self.wake_at = inputs.Tick(), None
            elif task.wants_worker and task.status == "pending":
                given = inputs.Admit()
            elif task.wants_worker and len(task.runs) < self.slots:
                given = inputs.Offer("worker", "first", self.agents, RunnerPolicy())
            else:
                given = None

    def note(self, effects):
        self.events += effects.events
        self.killed += [name(run) for run in effects.kill]
        for assignment in effects.start:
            self.started.append(name(self.task.runs[assignment.run]))
            self.assignments[self.started[-1]] = assignment

    @property
    def running(self):
        return [name(run) for run in self.task.runs.values()]

    def run_id(self, which):
        return next(run.id for run in self.task.runs.values() if name(run) == which)

    def finish(self, which, exit_code=0, stdout="", extracted=None, **findings):
        ending = "interrupted" if exit_code == -5 else "exited"
        output = Output(stdout, extracted=extracted or {})
        result = Result(
            self.run_id(which), ending, exit_code, output=output, findings=Findings(**findings)
        )
        self.feed(inputs.RunEnded(result))

    def play(self, **exit_codes):
        """Finish every run in turn. Steps exit with 0 unless they are named."""
        while self.running:
            self.finish(self.running[0], exit_codes.get(self.running[0].split()[0], 0))
        return self

    @property
    def outcome(self):
        return self.task.status, [item.status for item in self.task.items]

    def payloads(self, kind):
        return [event.payload for event in self.events if event.type == kind]

    @property
    def skipped(self):
        return {each["step"]: each["reason"] for each in self.payloads("step_skipped")}


def name(run):
    return f"{run.step.id} {run.item.path}" if run.item and run.item.path[0] != "_" else run.step.id
