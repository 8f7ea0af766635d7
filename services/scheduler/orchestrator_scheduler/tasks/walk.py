"""Walking a task that is not stored: the real engine, make-believe workers, a skipping clock."""

import asyncio
import time
from collections import deque
from collections.abc import Iterable, Mapping
from dataclasses import replace
from itertools import count
from typing import Any, Protocol

from orchestrator_bus.operations.attention import Decision
from orchestrator_bus.operations.branches import OpenTaskWorktree
from orchestrator_bus.operations.documents import ReadElements, ReadFrontMatter
from orchestrator_bus.operations.workers import Assignment, Findings, Output, Result, TicketNews
from orchestrator_bus.operations.workspaces import (
    DigestFiles,
    PrepareWorktree,
    ReadTickets,
    TakeCheckpoint,
    Tickets,
    Worktree,
)
from orchestrator_core.manifests.policy import RunnerPolicy
from orchestrator_scheduler.engine import advance, inputs
from orchestrator_scheduler.engine.effects import Effects, Errand, FindItems
from orchestrator_scheduler.engine.plan import Plan, probe_id
from orchestrator_scheduler.engine.selection import Candidate
from orchestrator_scheduler.engine.state import Run, Task
from orchestrator_scheduler.tasks.finding import find_items
from orchestrator_scheduler.workers.fleet import Fleet


class Listener(Protocol):
    @property
    def is_full(self) -> bool:
        """Whether it has heard enough."""

    def tell(self, effects: Effects) -> None: ...

    def tell_run(self, run: Run, assignment: Assignment, exit_code: int) -> None: ...


class Walk:
    """Every step succeeds, unless `stubs` has an exit code for it. `fleet` only reads files."""

    def __init__(
        self,
        task: Task,
        fleet: Fleet,
        agents: Iterable[Candidate],
        runner: RunnerPolicy,
        listener: Listener,
        stubs: Mapping[str, int] = {},
    ) -> None:
        task.plan, task.position.lacks_seat = _without_assertions(task.plan), False
        task.accounts = []  # It shows what would run, given the money.
        self._task, self._fleet, self._runner = task, fleet, runner
        self._listener, self._stubs = listener, stubs
        self._agents = {each.name: each for each in agents}
        self._real_directory = task.work_dir  # A make-believe worktree cannot be read.
        self._turns = count(1)
        self._tickets: Tickets | None = None

    async def go(self, *first: inputs.Input) -> None:
        """Until the task is at rest, or the listener is full. It may raise NoWorker."""
        task, now, wake_at = self._task, time.time(), None
        due = deque(first)
        while not self._listener.is_full:
            if due:
                given = due.popleft()
            elif task.wants_worker and task.status == "pending":
                given = inputs.Admit()
            elif task.wants_worker:
                given = inputs.Offer("dry run", "", [*self._agents.values()], self._runner)
            elif task.traffic.deciding and task.status == "running":
                given = self._decide()
            elif wake_at is not None:
                given, now, wake_at = inputs.Tick(), max(now, wake_at), None
            else:
                break
            effects = advance(task, given, now)
            wake_at = wake_at if effects.wake_at is None else effects.wake_at
            due += await self._play(effects)
            # Steps are taken to last, or every endless loop would be paused for its speed.
            now += task.plan.workflow.safety.min_cycle_interval_secs * len(effects.start)
            await asyncio.sleep(0)

    async def _play(self, effects: Effects) -> list[inputs.Input]:
        self._listener.tell(effects)
        following: list[inputs.Input] = [inputs.RunEnded(self._run(e)) for e in effects.start]
        for number, errand in effects.errands:
            following.append(inputs.Answer(number, await self._answer(errand)))
        return following

    def _run(self, assignment: Assignment) -> Result:
        plan, run = self._task.plan, self._task.runs[assignment.run]
        step_id, stdout, exit_code = run.step.id, f"<output of {run.step.id}>", 0
        if any(capture.var in plan.metrics for capture in run.step.behavior.captures):
            stdout = "0"
        for invariant in plan.workflow.safety.invariants:
            if probe_id(invariant) == step_id:
                stdout, exit_code = invariant.probe.expect or "", invariant.expected_exit
        stubbed = (
            self._stubs[each.id] for each in plan.lineage(run.step) if each.id in self._stubs
        )
        exit_code = next(stubbed, exit_code)
        if run.agent:
            self._agents[run.agent] = self._agents[run.agent]._replace(
                last_chosen=next(self._turns)
            )
        self._listener.tell_run(run, assignment, exit_code)
        output = Output(stdout, extracted={e.variable: stdout for e in assignment.extractions})
        findings = Findings(metrics=dict.fromkeys(plan.metrics, 0))
        news = self._keep_tickets(assignment, exit_code)
        return Result(run.id, "exited", exit_code, output=output, findings=findings, tickets=news)

    def _decide(self) -> inputs.Decide:
        attention_id, lane = next(iter(self._task.traffic.deciding.items()))
        step_id = lane.job.subject
        approved, answer = not self._stubs.get(step_id), f"<output of {step_id}>"
        return inputs.Decide(attention_id, Decision(approved=approved, answer=answer, actor="you"))

    def _keep_tickets(self, assignment: Assignment, exit_code: int) -> TicketNews | None:
        if not (duty := assignment.tickets) or self._tickets is None:
            return None
        news = TicketNews(self._tickets.get(duty.document, []))
        if duty.calls_for_closing(has_failed=exit_code != 0, has_reported=False):
            news = TicketNews(closed=news.active)
        elif not news.active and duty.calls_for_one(has_failed=exit_code != 0, has_reported=False):
            news.active = news.written = [f"{duty.directory}/<ticket>.md"]
        self._tickets[duty.document] = news.active
        return news

    async def _answer(self, errand: Errand) -> Any:
        """What only reads the workspace is really done."""
        match errand:
            case FindItems():
                return await find_items(self._fleet, self._task.plan, self._real_directory)
            case ReadTickets():
                if self._tickets is None:
                    self._tickets = await self._fleet.find_out(
                        replace(errand, work_dir=self._real_directory, document=None)
                    )
                return self._tickets
            case ReadFrontMatter():
                return await self._fleet.find_out(replace(errand, work_dir=self._real_directory))
            case ReadElements():
                element = {name: f"<{name.lstrip('$')}>" for name in errand.fields}
                return {"total": 1, "elements": [element]}
            case PrepareWorktree():
                return _worktree(f"<worktree of {errand.item}>", errand)
            case OpenTaskWorktree():
                real = self._task.position.worktree
                opened = vars(real) if real else _worktree("<worktree>", errand, errand.base)
                return {"worktree": opened, "is_new": False}
            case TakeCheckpoint():
                return {"ref": None, "tag": None}
            case DigestFiles():
                return {}
        return None


def _worktree(
    path: str, asked: PrepareWorktree | OpenTaskWorktree, base: str = ""
) -> dict[str, Any]:
    return vars(Worktree(path, asked.branch, base, needs_setup=asked.furnishing.has_setup))


def _without_assertions(plan: Plan) -> Plan:
    """No made-up output could satisfy every `assert_expr`."""
    safety = plan.workflow.safety
    invariants = [each.model_copy(update={"assert_expr": None}) for each in safety.invariants]
    safety = safety.model_copy(update={"invariants": invariants})
    return replace(plan, workflow=plan.workflow.model_copy(update={"safety": safety}))
