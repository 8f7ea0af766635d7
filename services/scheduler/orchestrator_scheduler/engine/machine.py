"""The engine's one entry point."""

from typing import assert_never

from orchestrator_scheduler.engine import inputs, items, lanes, lifecycle, runs
from orchestrator_scheduler.engine.effects import Effects, Turn
from orchestrator_scheduler.engine.state import Task


def advance(task: Task, given: inputs.Input, now: float) -> Effects:
    """Move `task` on. An input that its status forbids raises, and changes nothing."""
    turn = Turn(task, now, Effects())
    _take(turn, given)
    lifecycle.weigh_losses(turn)
    if task.may_start_steps and lanes.walk(turn):
        lifecycle.judge(turn)
    return turn.effects


def _take(turn: Turn, given: inputs.Input) -> None:
    task = turn.task
    match given:
        case inputs.Offer():
            runs.start(turn, given)
        case inputs.RunEnded(result):
            runs.end(turn, task.runs[result.run], result)
        case inputs.RunProgressed(progress):
            runs.note_progress(turn, task.runs[progress.run], progress)
        case inputs.RunLost():
            runs.lose(turn, task.runs[given.run], given)
        case inputs.RunSilent():
            runs.fall_silent(turn, task.runs[given.run])
        case inputs.Create(start, paths):
            turn.emit("task_created")
            if paths is not None:
                items.make_items(turn, paths)
            if start:
                lifecycle.queue(turn)
        case inputs.ItemsFound(paths):
            task.finding_items = False
            if paths is not None and not task.items:
                items.make_items(turn, paths)
        case inputs.Start():
            lifecycle.queue(turn, reset_blocked=given.reset_blocked)
        case inputs.Admit():
            lifecycle.admit(turn)
        case inputs.Pause():
            lifecycle.pause(turn)
        case inputs.Cancel():
            lifecycle.cancel(turn)
        case inputs.Fail(error):
            task.finding_items = False
            lifecycle.fail(turn, error)
        case inputs.Tick():
            pass
        case _:
            assert_never(given)
