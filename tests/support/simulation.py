"""Driving the engine with no process, database or clock."""

import json

from orchestrator_bus import OrchestratorError
from orchestrator_bus.operations.drivers import DriverEnd, DriverEvent, ProviderSession, Usage
from orchestrator_bus.operations.sandbox import Denial
from orchestrator_bus.operations.workers import Findings, Output, Result, TicketNews
from orchestrator_core.manifests.agent import Agent
from orchestrator_core.manifests.policy import ExecutionProfile, RunnerPolicy
from orchestrator_core.manifests.workflow import Workflow
from orchestrator_core.manifests.workspace import Workspace
from orchestrator_scheduler.engine import advance, inputs
from orchestrator_scheduler.engine.accounts import Account, counted
from orchestrator_scheduler.engine.concerns import DECISIONS, Relief
from orchestrator_scheduler.engine.health import AgentRecord
from orchestrator_scheduler.engine.plan import Plan
from orchestrator_scheduler.engine.selection import Candidate
from orchestrator_scheduler.engine.state import Task
from orchestrator_worker import documents

TASK_ID = "00000000-0000-4000-8000-000000000000"


def agent(name="agent", capabilities=("work", "qa", "fix", "adaptive_plan"), **spec):
    spec = {"command": "agent {prompt}", "capabilities": list(capabilities), **spec}
    return Candidate(name, Agent.model_validate(spec), AgentRecord())


def model_agent(provider="claude", options=None, **spec):
    return agent(command=None, driver={"provider": provider, "options": options or {}}, **spec)


def step(id, on_failure=None, when=None, safe=False, then=(), **fields):
    """A command step, unless `command=None` makes it an agent's. `then` are its post actions."""
    behavior = {"post_actions": list(then), **fields.pop("behavior", {})}
    if on_failure:
        action, _, status = on_failure.partition(":")
        behavior["on_failure"] = {"action": action, "status": status or None}
    if safe:
        behavior["side_effect_class"] = "none"
    prehook = {"when": when} if when else None
    return {"id": id, "command": "true", "behavior": behavior, "prehook": prehook, **fields}


def approval(id="gate", question="Go on?", timeout_secs=None, **fields):
    asked = {"question": question, "timeout_secs": timeout_secs}
    return step(id, command=None, builtin="approval", approval=asked, **fields)


def capturing(id, var, source="stdout", **fields):
    return step(id, behavior={"captures": [{"var": var, "source": source}]}, **fields)


class World:
    """What answers the engine's errands. A test sets `errors` to have some of them fail."""

    def __init__(self):
        self.tickets, self.digests, self.front_matter, self.errors = {}, {}, {}, {}
        self.errands = []
        self.set_up = {}  # By the path of each worktree, whether it is.

    def answer(self, number, errand):
        self.errands.append(errand)
        kind = type(errand).__name__
        try:
            if kind not in self.errors:
                return inputs.Answer(number, self.reply(kind, errand))
        except OrchestratorError as error:
            return inputs.Answer(number, error=error.message)
        return inputs.Answer(number, error=self.errors[kind])

    def reply(self, kind, errand):
        match kind:
            case "ReadTickets":
                return dict(self.tickets)
            case "ReadElements":
                return documents.elements(errand)
            case "ReadFrontMatter":
                return self.front_matter.get(errand.path, {"is_safe": True, "scenarios": []})
            case "DigestFiles":
                return dict(self.digests)
            case "TakeCheckpoint":
                return {"ref": f"checkpoints/{errand.cycle}", "tag": None}
            case "RollBack":
                return "rescue/1"
            case "PrepareWorktree":
                return self.worktree(f"/trees/{errand.item}", errand)
            case "OpenTaskWorktree":
                is_new = "/trees/task" not in self.set_up
                return {"worktree": self.worktree("/trees/task", errand), "is_new": is_new}
            case "NoteSetup" if not errand.has_failed:
                self.set_up[errand.worktree.path] = True
            case "FindItems":
                return []
            case "Spawn":
                return f"child {len(self.asked('Spawn'))}"
        return None

    def worktree(self, path, errand):
        needs_setup = not self.set_up.setdefault(path, not errand.furnishing.has_setup)
        return {"path": path, "branch": errand.branch, "base": "abc", "needs_setup": needs_setup}

    def asked(self, kind):
        return [errand for errand in self.errands if type(errand).__name__ == kind]

    def keep_tickets(self, duty, exit_code, has_reported):
        news = TicketNews(self.tickets.get(duty.document, []))
        is_due = duty.calls_for_one(has_failed=exit_code != 0, has_reported=has_reported)
        if duty.calls_for_closing(has_failed=exit_code != 0, has_reported=has_reported):
            own = [path for path in news.active if path.startswith("auto")]
            news = TicketNews([path for path in news.active if path not in own], closed=own)
        elif is_due and not news.active:
            news.active = news.written = [f"auto_{duty.document}.md"]
        self.tickets[duty.document] = news.active
        return news


class Simulation:
    def __init__(
        self,
        *steps,
        paths=(),
        slots=100,
        agents=None,
        variables=None,
        workspace=None,
        world=None,
        depth=0,
        accounts=(),
        sandboxes=None,
        home=None,
        **spec,
    ):
        plan = Plan(
            Workflow.model_validate({"steps": list(steps), **spec}),
            Workspace.model_validate({"work_dir": "/work", **(workspace or {})}),
            goal="the goal",
            variables=variables or {},
            target_files=list(paths),
            depth=depth,
            sandboxes={
                name: ExecutionProfile(mode="sandbox", **fields)
                for name, fields in (sandboxes or {}).items()
            },
            home=home,
        )
        self.task = Task(TASK_ID, "project", "workspace", "workflow", plan)
        own = plan.workflow.safety.budget
        self.task.accounts = [*([Account(TASK_ID, own)] if own else []), *accounts]
        self.agents = [agent()] if agents is None else agents
        self.slots, self.world, self.now = slots, world or World(), 0.0
        self.events, self.started, self.killed, self.unanswered = [], [], [], []
        self.raised, self.unresolved = [], {}  # Concerns; the second by their item's id.
        self.assignments, self.by_run = {}, {}
        self.wake_at = None
        self.feed(inputs.Create(start=True, paths=list(paths)))

    def feed(self, given):
        """Give an input, and then all the answers, slots and turns that the task can use."""
        while given:
            effects = advance(self.task, given, self.now)
            self.note(effects)
            if effects.wake_at is not None:
                self.wake_at = min(effects.wake_at, self.wake_at or effects.wake_at)
            given = self.next_input()

    def next_input(self):
        task = self.task
        if self.unanswered and self.answers_now():
            return self.world.answer(*self.unanswered.pop(0))
        if self.wake_at is not None and self.wake_at <= self.now:
            self.wake_at = None
            return inputs.Tick()
        if task.wants_worker and task.status == "pending":
            return inputs.Admit()
        if task.wants_worker and len(task.runs) < self.slots:
            busy = [run.agent for run in task.runs.values()]
            agents = [each._replace(in_flight=busy.count(each.name)) for each in self.agents]
            return inputs.Offer("worker", "first", agents, RunnerPolicy())
        return None

    def answers_now(self):
        return True

    def note(self, effects):
        self.events += effects.events
        self.unanswered += effects.errands
        self.killed += [name(run) for run in effects.kill]
        for run, report in effects.limited:
            self.agent_of(run).record.health.note_limit(report, self.now)
        for said in effects.concerns:
            self.hear(said)
        for assignment in effects.start:
            self.started.append(name(self.task.runs[assignment.run]))
            self.assignments[self.started[-1]] = self.by_run[assignment.run] = assignment

    def agent_of(self, run):
        return next(each for each in self.agents if each.name == run.agent)

    def hear(self, said):
        if isinstance(said, Relief):
            for key, each in list(self.unresolved.items()):
                if said.covers(key, each.kind, each.step_id, each.item_id):
                    del self.unresolved[key]
        elif not any(each.kind in said.yields_to for each in self.unresolved.values()):
            self.raised.append(said)
            self.unresolved[said.attention_id(self.task.project, self.task.id)] = said

    @property
    def concerns(self):
        return [(each.kind, each.step_id) for each in self.unresolved.values()]

    @property
    def awaited(self):
        return [key for key, each in self.unresolved.items() if each.kind in DECISIONS]

    def decide(self, approved=True, answer="", which=0):
        key = self.awaited[which]
        del self.unresolved[key]
        self.feed(inputs.Decide(key, {"approved": approved, "answer": answer, "actor": "uid:1"}))
        return self

    @property
    def running(self):
        return [name(run) for run in self.task.runs.values()]

    def run_id(self, which):
        return next(run.id for run in self.task.runs.values() if name(run) == which)

    def finish(
        self, which, exit_code=0, stdout="", extracted=None, cost=None, tokens=0, **findings
    ):
        """A `stdout` that is not text is printed as JSON. In a sandbox, to fail is a denial.

        A run fails if it costs its whole cap.
        """
        stdout = stdout if isinstance(stdout, str) else json.dumps(stdout)
        run_id, ending = self.run_id(which), "interrupted" if exit_code == -5 else "exited"
        assignment = self.by_run[run_id]
        output = Output(stdout if assignment.keeps_output else "", extracted=extracted or {})
        result = Result(run_id, ending, exit_code, output=output, findings=Findings(**findings))
        if assignment.sandbox and exit_code > 0:
            result.findings.denial = Denial("file_write_denied")
        if assignment.tickets and exit_code != -5:
            has_reported = "ticket" in result.findings.artifact_kinds
            result.tickets = self.world.keep_tickets(assignment.tickets, exit_code, has_reported)
        if call := assignment.agent and assignment.agent.driver:
            self.charge(result, call.budget_cap_usd, Usage(tokens, 0, cost))
        self.feed(inputs.RunEnded(result))
        return self

    def cut_short(self, which, reason=None, cost=None):
        """Its agent program gives up for a reason, or with none is killed."""
        ending = ("exited", 1) if reason else ("interrupted", -5)
        result = Result(self.run_id(which), *ending)
        self.charge(result, None, Usage(0, 0, cost))
        result.driver.reason = reason
        self.feed(inputs.RunEnded(result))
        return self

    def open_session(self, which, session_id):
        run, event = self.task.runs[self.run_id(which)], DriverEvent("driver_started", {})
        heard = run.lane.job.data["heard"]
        self.feed(inputs.Narrated(run.id, heard, [event], ProviderSession(session_id)))
        return self

    def charge(self, result, cap, usage):
        result.driver = DriverEnd(usage=usage)
        if cap and (usage.cost_usd or 0) >= cap and result.ending == "exited":
            result.driver.reason, result.exit_code = "budget", 1
        for account in self.task.accounts:
            account.add(*counted(result.driver, cap))

    @property
    def caps(self):
        calls = {name(run): self.by_run[run.id].agent for run in self.task.runs.values()}
        return {which: e.driver.budget_cap_usd for which, e in calls.items() if e and e.driver}

    def receipt(self, which, **effect):
        """A run's agent has called a coordination tool."""
        run = self.task.runs[self.run_id(which)]
        event = DriverEvent("coordination_tool_completed", {"effect": effect})
        self.feed(inputs.Narrated(run.id, run.lane.job.data["heard"], [event], None))
        return self

    def wait(self):
        """Let time pass until the task has asked to be woken."""
        self.now, self.wake_at = self.wake_at, None
        self.feed(inputs.Tick())
        return self

    def play(self, secs=0, **exit_codes):
        """Finish every run in turn, each after `secs`, and sit out every wait.

        Steps exit with 0 unless they are named, with a code or a list of one for each run.
        """
        while self.running or (self.wake_at is not None and self.task.status == "running"):
            if not self.running:
                self.wait()
                continue
            code = exit_codes.get(self.running[0].split()[0].replace(":", "_"), 0)
            self.now += secs
            self.finish(self.running[0], code if isinstance(code, int) else (code or [0]).pop(0))
        return self

    @property
    def outcome(self):
        return self.task.status, [item.status for item in self.task.items]

    def payloads(self, kind):
        return [event.payload for event in self.events if event.type == kind]

    def each(self, kind, key):
        return [payload[key] for payload in self.payloads(kind)]

    @property
    def skipped(self):
        return {each["step"]: each["reason"] for each in self.payloads("step_skipped")}


def name(run):
    return f"{run.step.id} {run.item.path}" if run.item and run.item.path[0] != "_" else run.step.id
