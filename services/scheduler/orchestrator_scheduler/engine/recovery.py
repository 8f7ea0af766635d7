"""Runs whose worker is dead or silent.

| A run that is      | and is then lost                     | or falls silent              |
|--------------------|--------------------------------------|------------------------------|
| running, evicted   | runs again if safe; else a `loss`    | is `silent`                  |
| stopping           | has been interrupted, as was wanted  | is given up                  |
| silent             | as for running                       |                              |

While a task has a loss or a silent run it starts nothing, and it pauses once its other runs have
ended. It goes on by itself if the silent runs turn up; a loss needs a person.
"""

from orchestrator_bus.operations.workers import Exit, Result
from orchestrator_scheduler.engine import drivers, lifecycle, runs, step_events
from orchestrator_scheduler.engine.concerns import Concern, Relief
from orchestrator_scheduler.engine.effects import Turn
from orchestrator_scheduler.engine.inputs import RunLost
from orchestrator_scheduler.engine.state import Run, Task

_MOST_LOSSES = 3


def lose(turn: Turn, run: Run, loss: RunLost) -> None:
    if run.state != "stopping":
        job, position = run.lane.job, turn.task.position
        job.losses += 1
        cause = f"agent {run.agent} was drained"
        if run.state != "evicted":
            cause = f"it lost worker {run.worker}"
            _emit_lost(turn, run, replay_safe=loss.replay_safe)
        if obstacle := _why_not_again(loss, job.losses):
            job.losses = 0
            lost = f"step '{run.step.id}' was cut short when {cause}"
            is_first, position.loss = not position.loss, f"{lost}, and {obstacle}"
            if is_first:
                _doubt(turn, position.loss)
        else:
            turn.emit("orphaned_items_recovered", count=1, item_ids=[run.item_id])
    result = Result(run.id, "lost", int(Exit.INTERRUPTED), driver=loss.report)
    runs.close(turn, run, drivers.end(turn, run, result))


def fall_silent(turn: Turn, run: Run) -> None:
    if run.state == "stopping":
        runs.abandon(turn, run)
    elif run.state != "silent":
        run.state = "silent"
        turn.task.silent_runs += 1
        turn.effects.runs.append(run)
        _emit_lost(turn, run, replay_safe=False, may_be_running=True)
        if not turn.task.position.is_in_doubt:
            _doubt(turn, _silence(turn.task))


def recover(turn: Turn, orphans: list[Run]) -> None:
    """A person has said that these runs may be given up and run again."""
    task = turn.task
    for run in orphans:
        runs.abandon(turn, run)
    if item_ids := list(dict.fromkeys(run.item_id for run in orphans)):
        turn.emit("orphaned_items_recovered", count=len(item_ids), item_ids=item_ids)
    task.position.loss = None


def end_login_pause(task: Task) -> None:
    """A repaired login settles no doubt, so it is for `weigh_losses` to let the task go on."""
    if (task.status, task.position.paused_by) == ("paused", "login"):
        task.position.paused_by = "recovery"


def weigh_losses(turn: Turn) -> None:
    task, position = turn.task, turn.task.position
    in_doubt = position.loss or task.silent_runs
    if in_doubt and task.status == "running" and len(task.runs) == task.silent_runs:
        lifecycle.pause(turn, "recovery", "")
    if position.is_in_doubt and not in_doubt and task.status == "running":
        position.is_in_doubt = False
        turn.concern(Relief(["worker_lost"]))
    if task.status == "paused" and position.paused_by == "recovery":
        if in_doubt:
            task.reason = position.loss or _silence(task)
        else:
            lifecycle.queue(turn)


def _doubt(turn: Turn, reason: str) -> None:
    """A worker takes all of its runs with it, so the concern names no one step."""
    turn.task.position.is_in_doubt = True
    turn.concern(Concern("worker_lost", reason[0].upper() + reason[1:]))


def _why_not_again(loss: RunLost, losses: int) -> str | None:
    if not loss.replay_safe:
        return "its side_effect_class does not say that it is safe to run again"
    if not loss.auto_resume:
        return "the policy's resume.auto is off"
    return f"that has now happened {losses} times" if losses >= _MOST_LOSSES else None


def _silence(task: Task) -> str:
    run = next(run for run in task.runs.values() if run.state == "silent")
    return f"worker {run.worker} fell silent, and step '{run.step.id}' may still be running there"


def _emit_lost(turn: Turn, run: Run, **details: bool) -> None:
    step_events.emit(
        turn, "worker_lost", run.lane, run.step, worker=run.worker, run_id=run.id, **details
    )
