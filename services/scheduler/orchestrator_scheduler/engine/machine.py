"""The engine's one entry point."""

from typing import assert_never

from orchestrator_bus.errors import Code, OrchestratorError
from orchestrator_bus.operations.workers import Exit, Result
from orchestrator_scheduler.engine import (
    approvals,
    budgets,
    drivers,
    inputs,
    items,
    lanes,
    lifecycle,
    questions,
    recovery,
    rewinding,
    runs,
    sandboxes,
    starting,
    task_worktree,
    worktrees,
)
from orchestrator_scheduler.engine.effects import Effects, Turn
from orchestrator_scheduler.engine.jobs import JOBS
from orchestrator_scheduler.engine.state import ENDED, Run, Task


def advance(task: Task, given: inputs.Input, now: float) -> Effects:
    """Move `task` on. An input that its status forbids raises, and changes nothing."""
    turn = Turn(task, now, Effects())
    _take(turn, given)
    recovery.weigh_losses(turn)
    lanes.walk(turn)
    if task.traffic.unfunded:
        budgets.weigh(turn)
    if task.plan.home:
        sandboxes.remove_home_if_done(turn)
    if task.traffic.deciding:
        approvals.set_alarm(turn)
    worktrees.tidy_if_ended(turn)
    return turn.effects


def _take(turn: Turn, given: inputs.Input) -> None:
    task = turn.task
    match given:
        case inputs.Offer():
            if refusal := starting.start(turn, given):
                _end(turn, task.runs[refusal.run], refusal)
        case inputs.RunEnded(result):
            _end(turn, task.runs[result.run], result)
        case inputs.RunProgressed(progress):
            runs.note_progress(turn, task.runs[progress.run], progress)
        case inputs.Narrated():
            drivers.hear(turn, task.runs[given.run], given)
        case inputs.Answer() | inputs.NoAnswer():
            _hear(turn, given)
        case inputs.Tick():
            starting.try_agents_again(task)
            budgets.go_on_if_funded(turn)
            approvals.expire(turn)
        case inputs.RunLost():
            recovery.lose(turn, task.runs[given.run], given)
        case inputs.RunSilent():
            recovery.fall_silent(turn, task.runs[given.run])
        case inputs.Evict():
            runs.stop(turn, task.runs[given.run], "evicted")
        case inputs.Ask():
            questions.ask(turn, task.runs[given.run], given.question)
        case inputs.Decide():
            _decide(turn, given)
        case inputs.Recover():
            recovery.recover(turn, [task.runs[each] for each in given.runs])
        case inputs.Create(start, paths):
            turn.emit("task_created")
            if paths is not None:
                items.make_first_items(turn, paths)
            if start:
                lifecycle.queue(turn)
        case inputs.Start():
            budgets.resume(turn, given)
        case inputs.LoggedIn():
            recovery.end_login_pause(task)
        case inputs.Retry():
            lifecycle.retry(turn, task.items[given.item - 1])
        case inputs.RetryFrom():
            rewinding.retry_from(turn, given)
        case inputs.Inherit():
            rewinding.inherit(turn, given)
        case inputs.Admit():
            task_worktree.admit(turn)
        case inputs.Pause():
            lifecycle.pause(turn)
        case inputs.HandOver():
            lifecycle.pause(turn)  # Or it would go on too, should a silent worker return.
            approvals.withdraw(turn)
        case inputs.Cancel():
            lifecycle.cancel(turn)
        case inputs.Fail(error):
            lifecycle.fail(turn, error)
        case _:
            assert_never(given)


def _end(turn: Turn, run: Run, result: Result) -> None:
    if run.agent:
        result = drivers.end(turn, run, result)
    runs.close(turn, run, result)
    if result.exit_code != Exit.INTERRUPTED:
        JOBS[run.lane.job.kind].ended(turn, run.lane, result)


def _decide(turn: Turn, given: inputs.Decide) -> None:
    task = turn.task
    if task.status not in ENDED and given.attention_id in task.traffic.deciding:
        approvals.decide(turn, given)
    elif run := questions.asker(task, given.attention_id):
        questions.decide(turn, run, given)
    else:
        raise OrchestratorError(
            Code.STALE_STATE,
            f"no step waits on {given.attention_id} any longer",
            f"See what became of it with: orchestrator task timeline {task.id}",
        )


def _hear(turn: Turn, given: inputs.Answer | inputs.NoAnswer) -> None:
    task = turn.task
    lane = task.errands.pop(given.errand, None)
    if lane is None:  # The task has given up on it.
        return
    lane.is_held = False
    task.traffic.moving.append(lane)
    if isinstance(given, inputs.Answer):
        turn.changed(lane.item)
        JOBS[lane.job.kind].answered(turn, lane, given)
