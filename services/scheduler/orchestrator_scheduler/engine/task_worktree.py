"""`isolation: git_worktree`: a worktree and a branch for the task.

The worktree is opened each time that the task is admitted, since it may have gone meanwhile. Its
work is committed before the verdict, and whenever something is about to read the branch.
"""

from orchestrator_bus.errors import Code
from orchestrator_bus.operations.branches import CloseTaskWorktree, OpenTaskWorktree
from orchestrator_bus.operations.workspaces import CommitWorktree, Worktree
from orchestrator_core.manifests.step import Step
from orchestrator_core.templates import names_in
from orchestrator_scheduler.engine import lifecycle
from orchestrator_scheduler.engine.concerns import Concern
from orchestrator_scheduler.engine.effects import Turn
from orchestrator_scheduler.engine.inputs import Answer
from orchestrator_scheduler.engine.state import Item, Job, Lane, Task

_SUBJECT_CHARACTERS = 72


def admit(turn: Turn) -> None:
    task, plan = turn.task, turn.task.plan
    if task.is_worktree_open or not plan.workspace.is_isolated:
        lifecycle.admit(turn)
        return
    task.position.has_worktrees = True
    own = f"orchestrator/{task.id}"
    request = OpenTaskWorktree(
        work_dir=plan.workspace.work_dir,
        line=task.line,
        branch=task.branch or own,
        spare_branch=own,
        base=plan.base or "HEAD",
        furnishing=plan.furnishing,
    )
    turn.ask(Lane(todo=[Job("open_worktree")]), request)


def note_opened(turn: Turn, lane: Lane, answer: Answer) -> None:
    task = turn.task
    if answer.error:
        lifecycle.fail(turn, f"the task has no worktree: {answer.error}")
        return
    worktree = task.position.worktree = Worktree(**answer.reply["worktree"])
    task.is_worktree_open = True
    about = {"branch": worktree.branch, "base_commit": worktree.base}
    turn.emit("worktree_opened", worktree_path=worktree.path, **about)
    if answer.reply["is_new"] and task.segment.stage != "setup":
        gone = "was removed while the task was stopped, by hand or as a later task there ended"
        again = "A resume begins again from what its branch has"
        lifecycle.fail(turn, f"the worktree {worktree.path} {gone}. {again}")


def commit_jobs(task: Task, item: Item | None = None) -> list[Job]:
    """Not from an item's own worktree: its branch could no longer be fast-forwarded to."""
    return [Job("commit_task")] if task.position.worktree and not (item and item.worktree) else []


def commit_before(task: Task, lane: Lane, step: Step) -> bool:
    """Have the work committed for a step that names the branch, and say whether that was needed."""
    data, names = lane.job.data, names_in(step.command or task.plan.prompt_of(step))
    if "task_branch" not in names or data.get("is_committed"):
        return False
    data["is_committed"] = data["is_cleared"] = True
    lane.first(*commit_jobs(task, lane.item))
    return True


def commit(turn: Turn, lane: Lane) -> None:
    task = turn.task
    assert task.position.worktree
    if task.segment.stage == "ending" and task.failed_items:  # It stays as its steps left it.
        lane.done()
    else:
        turn.ask(lane, CommitWorktree(worktree=task.position.worktree, message=_message(task)))


def note_committed(turn: Turn, lane: Lane, answer: Answer) -> None:
    lane.done()
    if answer.error:
        lifecycle.fail(turn, f"the task's work was not committed: {answer.error}", "commit_failed")


def is_done_with(task: Task) -> bool:
    return task.plan.workspace.is_isolated and task.status in ("completed", "cancelled")


def close(turn: Turn) -> None:
    turn.ask(Lane(todo=[Job("close_worktree")]), closing(turn.task))


def closing(task: Task) -> CloseTaskWorktree:
    return CloseTaskWorktree(work_dir=task.plan.workspace.work_dir, line=task.line)


def note_closed(turn: Turn, lane: Lane, answer: Answer) -> None:
    turn.task.position.has_worktrees = False
    if answer.error:
        turn.emit("worktree_kept", error=answer.error)
        if not answer.error.startswith(f"[{Code.RESOURCE_IN_USE}] task "):  # A successor has it.
            turn.concern(Concern("worktree_kept", "The task has ended, and its worktree was kept"))
    else:
        turn.emit("worktree_removed")


def _message(task: Task) -> str:
    plan = task.plan
    subject = (plan.feedback or plan.goal).strip().partition("\n")[0] or f"Run {task.workflow}"
    if len(subject) > _SUBJECT_CHARACTERS:
        subject = f"{subject[: _SUBJECT_CHARACTERS - 3]}..."
    return f"{subject}\n\nOrchestrator-Task: {task.id}\n"
