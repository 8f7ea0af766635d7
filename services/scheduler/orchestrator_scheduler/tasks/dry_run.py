"""`run --dry-run`: the real engine, with make-believe workers and a clock that skips ahead."""

import asyncio
import time
from collections import deque
from dataclasses import replace
from itertools import count
from typing import Any

from orchestrator_bus.errors import Code, OrchestratorError
from orchestrator_bus.operations.documents import ReadElements, ReadFrontMatter
from orchestrator_bus.operations.resources import ValidateManifest
from orchestrator_bus.operations.tasks import Rehearsal, RehearseTask
from orchestrator_bus.operations.workers import Assignment, Findings, Output, Result, TicketNews
from orchestrator_bus.operations.workspaces import (
    DigestFiles,
    PrepareWorktree,
    ReadTickets,
    TakeCheckpoint,
    Tickets,
)
from orchestrator_core.manifests.agent import Agent
from orchestrator_core.manifests.policy import RuntimePolicy, combine
from orchestrator_core.manifests.report import warnings_or_refusal
from orchestrator_core.runtime.call import Call
from orchestrator_core.runtime.service import handles
from orchestrator_scheduler.engine import advance, inputs
from orchestrator_scheduler.engine.effects import Effects, Errand, PutEntry, Spawn
from orchestrator_scheduler.engine.plan import Plan, probe_id
from orchestrator_scheduler.engine.selection import Candidate
from orchestrator_scheduler.engine.state import Task
from orchestrator_scheduler.resources import manifest as manifests
from orchestrator_scheduler.resources.view import ProjectView
from orchestrator_scheduler.scheduler import Scheduler
from orchestrator_scheduler.tasks import planning
from orchestrator_scheduler.tasks.dry_run_story import Story
from orchestrator_scheduler.tasks.finding import find_items
from orchestrator_scheduler.workers.fleet import NoWorker


@handles(RehearseTask)
async def rehearse(scheduler: Scheduler, call: Call, request: RehearseTask) -> Rehearsal:
    documents = []
    if request.manifest is not None:
        given = ValidateManifest(
            manifest=request.manifest, project=request.manifest_project, directory=request.directory
        )
        manifest = await manifests.read(scheduler, given)
        warnings_or_refusal(manifest.diagnostics)
        documents = manifest.documents
    view = ProjectView(scheduler.catalog, call.subject.project, documents)
    draft = await scheduler.look(lambda _: planning.draft(view, request))
    draft.plan = _without_assertions(draft.plan)
    if unknown := request.stubs.keys() - draft.plan.step_by_id.keys():
        message = f"unknown step id '{min(unknown)}' in --stub"
        raise OrchestratorError(
            Code.INVALID_ARGUMENT, message, f"Use: {', '.join(draft.plan.order)}"
        )
    try:
        paths = await find_items(scheduler.fleet, draft.plan)
        return await _Walk(scheduler, view, draft.to_task(), request.stubs).go(paths)
    except NoWorker:
        message = "a dry run needs a worker, to look at the workspace"
        raise OrchestratorError(Code.STALE_STATE, message, "Start one, and try again.") from None


def _without_assertions(plan: Plan) -> Plan:
    """No made-up output could satisfy every `assert_expr`."""
    safety = plan.workflow.safety
    invariants = [each.model_copy(update={"assert_expr": None}) for each in safety.invariants]
    safety = safety.model_copy(update={"invariants": invariants})
    return replace(plan, workflow=plan.workflow.model_copy(update={"safety": safety}))


class _Walk:
    def __init__(
        self, scheduler: Scheduler, view: ProjectView, task: Task, stubs: dict[str, int]
    ) -> None:
        self._fleet, self._task, self._stubs = scheduler.fleet, task, stubs
        own = [each.spec for each in view.documents if isinstance(each.spec, RuntimePolicy)]
        self._runner = combine([scheduler.catalog.policy(task.project)], own).runner
        roster = scheduler.dispatcher.roster
        self._agents = {
            name: Candidate(name, agent, roster.record(task.project, name))
            for name, agent in view.specs(Agent).items()
        }
        self._turns = count(1)
        self._tickets: Tickets | None = None
        secrets = scheduler.catalog.secret_values(task.project)
        self._story = Story(self._runner.redaction_patterns, secrets)

    async def go(self, paths: list[str]) -> Rehearsal:
        task, now, wake_at = self._task, time.time(), None
        due: deque[inputs.Input] = deque([inputs.Create(True, paths), inputs.Admit()])
        while not self._story.is_full:
            if due:
                given = due.popleft()
            elif task.wants_worker:
                given = inputs.Offer("dry run", "", [*self._agents.values()], self._runner)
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
        waiting = task.waiting_for and f"it would wait for {task.waiting_for}"
        return Rehearsal(
            status=task.status,
            reason=task.reason or waiting,
            total_items=len(task.items),
            steps=self._story.entries,
            is_cut=self._story.is_full,
        )

    async def _play(self, effects: Effects) -> list[inputs.Input]:
        self._story.tell(effects)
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
        self._story.tell_run(run, assignment, exit_code)
        output = Output(stdout, extracted={e.variable: stdout for e in assignment.extractions})
        findings = Findings(metrics=dict.fromkeys(plan.metrics, 0))
        news = self._keep_tickets(assignment, exit_code)
        return Result(run.id, "exited", exit_code, output=output, findings=findings, tickets=news)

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
            case ReadTickets():
                if self._tickets is None:
                    self._tickets = await self._fleet.find_out(replace(errand, document=None))
                return self._tickets
            case ReadFrontMatter():
                return await self._fleet.find_out(errand)
            case ReadElements():
                element = {name: f"<{name.lstrip('$')}>" for name in errand.fields}
                return {"total": 1, "elements": [element]}
            case PrepareWorktree():
                return {"path": f"<worktree of {errand.item}>", "branch": errand.branch, "base": ""}
            case TakeCheckpoint():
                return {"ref": None, "tag": None}
            case DigestFiles():
                return {}
            case Spawn():
                self._story.add("note", detail=f"spawn a task with the goal: {errand.goal}")
            case PutEntry():
                self._story.add("note", detail=f"store the key {errand.key} in {errand.store}")
        return None
