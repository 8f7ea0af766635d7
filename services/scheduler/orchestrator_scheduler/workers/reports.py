"""What workers report. A worker is believed only about the runs that it was given."""

from dataclasses import replace
from functools import partial

import structlog

from orchestrator_bus.operations.drivers import DriverEnd
from orchestrator_bus.operations.workers import (
    Exit,
    Heartbeat,
    Orders,
    Progress,
    Report,
    Result,
)
from orchestrator_core.manifests.agent import Agent
from orchestrator_core.manifests.workflow import Workflow
from orchestrator_core.runtime.service import receives
from orchestrator_core.secrecy import hide_in
from orchestrator_core.storage.writer import Batch
from orchestrator_scheduler.budgets.charging import charge
from orchestrator_scheduler.engine.assignments import assign
from orchestrator_scheduler.engine.inputs import RunEnded, RunLost, RunProgressed
from orchestrator_scheduler.engine.state import Run, Task
from orchestrator_scheduler.scheduler import Scheduler
from orchestrator_scheduler.workers.fleet import Worker
from orchestrator_scheduler.workers.output import Masking

log = structlog.get_logger()


@receives(Report)
def report(scheduler: Scheduler, sender: str, message: Report) -> None:
    worker = scheduler.fleet.get(sender)
    worker.silent_secs = 0
    if message.heartbeat:
        worker.incarnation, worker.slots = message.incarnation, message.heartbeat.slots
    # Each is a change of its own, so that a bad one cannot hold back the others.
    for result in message.results:
        scheduler.writer.post(partial(_take_result, scheduler, worker, message.incarnation, result))
    for progress in message.progress:
        scheduler.writer.post(partial(_take_progress, scheduler, worker, progress))
    if message.heartbeat:
        scheduler.writer.post(
            partial(_reconcile, scheduler, worker, message.incarnation, message.heartbeat)
        )


def _take_result(
    scheduler: Scheduler, worker: Worker, incarnation: str, result: Result, batch: Batch
) -> None:
    if result.driver:  # Also if it comes too late: it was paid for.
        charge(scheduler, batch, worker.name, result.run, result.driver)
    if task := worker.runs.get(result.run):
        run = task.runs[result.run]
        if secrets := scheduler.catalog.secret_values(task.project):
            log = Masking(secrets, {}, {}).take(result.log, is_last=True)
            hide_in(result.findings, secrets)
            result = replace(result, log=log, output=hide_in(result.output, secrets))
            result.command, result.error = hide_in([result.command, result.error], secrets)
        scheduler.board.note_log(task, run, result.log, inline=True)
        if result.ending == "lost" or (run.state, result.ending) == ("evicted", "interrupted"):
            _lose(scheduler, task, run, result.driver)
        else:
            scheduler.board.advance(task, RunEnded(result))
    elif worker.dying:
        scheduler.dispatcher.bury(worker, [result.run])
    # A repeat, or a result that came too late, is acknowledged too, so that it is dropped.
    scheduler.dispatcher.orders(worker.name, incarnation).stored.append(result.run)


def _take_progress(scheduler: Scheduler, worker: Worker, progress: Progress, _: Batch) -> None:
    if task := worker.runs.get(progress.run):
        progress.command = hide_in(progress.command, scheduler.catalog.secret_values(task.project))
        scheduler.board.advance(task, RunProgressed(progress))


def _reconcile(
    scheduler: Scheduler, worker: Worker, incarnation: str, heartbeat: Heartbeat, _: Batch
) -> None:
    """Repair whatever was lost on the way, in either direction."""
    if incarnation != worker.incarnation:
        return
    orders = partial(scheduler.dispatcher.orders, worker.name, incarnation)
    running, ended = set(heartbeat.running), set(heartbeat.ended)
    scheduler.dispatcher.bury(worker, worker.dying - running)
    for run_id in running - worker.runs.keys():
        orders().kill.append(run_id)
    for run_id in ended - worker.runs.keys():
        orders().repeat.append(run_id)  # It may say what a run that was given up has cost.
    for run_id, task in list(worker.runs.items()):
        run = task.runs.get(run_id)
        if run is None:  # It ended with an earlier one.
            continue
        if run.incarnation != incarnation and run.step.tty and run.state in ("running", "silent"):
            # To start it again unasked would hide that what a person did in it is gone.
            error = f"[worker_lost] its session ended with worker {run.worker}"
            scheduler.board.advance(task, RunEnded(Result(run_id, "exited", Exit.SIGNALLED, error)))
        elif run.incarnation != incarnation:
            _lose(scheduler, task, run)
        elif run_id in ended:
            orders().repeat.append(run_id)
        elif run.state in ("stopping", "evicted"):
            orders().kill.append(run_id)
        elif run_id not in running:
            _assign_again(scheduler, task, run, orders())


def _assign_again(scheduler: Scheduler, task: Task, run: Run, orders: Orders) -> None:
    agent = scheduler.catalog.specs(task.project, Agent).get(run.agent or "")
    chosen = agent and scheduler.dispatcher.roster.candidate(task.project, run.agent or "", agent)
    # Only a shell agent's run has a template, so this tells if the agent has changed its kind.
    is_alike = agent and agent.driver.is_model != bool(run.template)
    if run.agent and (not chosen or chosen.environment.error or not is_alike):
        orders.kill.append(run.id)  # The worker hands it back, and an agent is chosen anew.
    else:
        orders.start.append(
            assign(task, run, chosen or None, scheduler.catalog.policy(task.project).runner)
        )


def _lose(scheduler: Scheduler, task: Task, run: Run, report: DriverEnd | None = None) -> None:
    log.warning("run_lost", task_id=task.id, run_id=run.id, worker=run.worker, step=run.step.id)
    auto_resume = scheduler.catalog.policy(task.project).resume.auto
    is_safe = _replay_safe(scheduler, task, run)
    scheduler.board.advance(task, RunLost(run.id, is_safe, auto_resume, report))


def _replay_safe(scheduler: Scheduler, task: Task, run: Run) -> bool:
    applied = scheduler.catalog.specs(task.project, Workflow).get(task.workflow)
    return task.plan.side_effects(run.step, applied).is_replay_safe
