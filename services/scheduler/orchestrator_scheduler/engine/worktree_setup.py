"""A workspace's `setup`: one run in each new worktree, the task's or an item's."""

from orchestrator_bus.operations.workers import Result
from orchestrator_bus.operations.workspaces import NoteSetup, Worktree
from orchestrator_scheduler.engine import lifecycle, step_events
from orchestrator_scheduler.engine.effects import Turn
from orchestrator_scheduler.engine.inputs import Answer
from orchestrator_scheduler.engine.plan import SETUP
from orchestrator_scheduler.engine.state import Job, Lane, Task


def jobs_for(task: Task, worktree: Worktree | None) -> list[Job]:
    is_due = worktree and worktree.needs_setup and task.plan.workspace.setup
    return [Job("set_up", SETUP)] if is_due else []


def weigh(turn: Turn, lane: Lane, result: Result) -> None:
    step, cause = turn.task.step_of(lane.job), step_events.cause_of(result)
    step_events.causes(turn, lane, step, result)
    step_events.finished(turn, lane, step, result, **{"error": cause} if result.exit_code else {})
    lane.done(Job("note_setup", data={"failure": cause} if result.exit_code else {}))


def note(turn: Turn, lane: Lane) -> None:
    has_failed = "failure" in lane.job.data
    turn.ask(lane, NoteSetup(worktree=_worktree(turn.task, lane), has_failed=has_failed))


def end(turn: Turn, lane: Lane, answer: Answer) -> None:
    cause = lane.job.data.get("failure")
    lane.done()
    if cause:
        logs = f"See its output with: orchestrator task logs {turn.task.id}"
        lifecycle.fail(turn, f"the workspace's setup failed: {cause}. {logs}", "setup_failed")
    elif answer.error:
        lifecycle.fail(turn, f"what setup left could not be read: {answer.error}", "setup_failed")
    else:
        _worktree(turn.task, lane).needs_setup = False


def _worktree(task: Task, lane: Lane) -> Worktree:
    worktree = task.worktree_of(lane.item)
    assert worktree
    return worktree
