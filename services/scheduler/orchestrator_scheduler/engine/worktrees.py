"""`item_isolation: git_worktree`: a worktree and a branch for each item."""

from orchestrator_bus.operations.workspaces import (
    CommitWorktree,
    PrepareWorktree,
    RemoveWorktrees,
    RequireClean,
    Worktree,
)
from orchestrator_scheduler.engine import (
    invariants,
    lifecycle,
    marks,
    task_worktree,
    worktree_setup,
)
from orchestrator_scheduler.engine.effects import Turn
from orchestrator_scheduler.engine.inputs import Answer
from orchestrator_scheduler.engine.state import ENDED, Job, Lane, Task

STRATEGY = "git_worktree"

# The names of the marks that these jobs leave. No step can have them as its id.
_PREPARE, _COMMIT = "worktree:prepare", "worktree:commit"


def require_clean(turn: Turn, lane: Lane) -> None:
    workspace = turn.task.plan.workspace
    turn.ask(lane, RequireClean(work_dir=workspace.work_dir, spared=workspace.spared))


def note_clean(turn: Turn, lane: Lane, answer: Answer) -> None:
    lane.done()
    if answer.error:
        lifecycle.fail(turn, answer.error)


def prepare(turn: Turn, lane: Lane) -> None:
    task, item, plan = turn.task, lane.item, turn.task.plan
    assert item
    task.position.has_worktrees = True
    request = PrepareWorktree(
        work_dir=task.work_dir,
        git_dir=task.git_dir,
        furnishing=plan.furnishing,
        artifacts_dir=plan.workspace.artifacts,
        task=task.id,
        item=item.id,
        branch=f"{plan.workflow.item_isolation.branch_prefix}/{task.id}/{item.id}",
    )
    turn.ask(lane, request)


def note_prepared(turn: Turn, lane: Lane, answer: Answer) -> None:
    item = lane.item
    assert item
    if answer.error:  # Its steps must not run in the workspace instead.
        marks.leave_as(turn.task, lane, _PREPARE, f"it has no worktree: {answer.error}")
        item.sheet.halted_by = _PREPARE
        lane.done()
        return
    item.sheet.marks.pop(_PREPARE, None)
    is_first, worktree = not item.worktree, Worktree(**answer.reply)
    item.worktree = worktree
    if is_first:
        about = {"branch": worktree.branch, "worktree_path": worktree.path}
        turn.emit("item_isolation_prepared", item, strategy=STRATEGY, **about)
    is_due = turn.task.plan.workflow.safety.takes_checkpoints
    is_due = is_due and turn.task.position.cycle not in item.checkpoints
    setup = worktree_setup.jobs_for(turn.task, worktree)
    lane.done(*setup, *[Job("checkpoint")] * is_due, *invariants.baselines(turn.task, item))


def commit(turn: Turn, lane: Lane) -> None:
    item = lane.item
    assert item
    if item.worktree and item.sheet.halted_by != _PREPARE:
        message = f"Work on {item.label or item.path} in task {turn.task.id}"
        turn.ask(lane, CommitWorktree(worktree=item.worktree, message=message))
    else:
        lane.done()


def note_committed(turn: Turn, lane: Lane, answer: Answer) -> None:
    lane.done()
    turn.task.sheet(lane.item).marks.pop(_COMMIT, None)
    if answer.error:
        marks.leave_as(turn.task, lane, _COMMIT, f"its work was not committed: {answer.error}")


def are_cleaned_up(task: Task) -> bool:
    plan = task.plan
    return plan.isolates_items and plan.workflow.item_isolation.cleanup == "after_workflow"


def needs_tidying(task: Task) -> bool:
    if not task.position.has_worktrees or task.status not in ENDED:
        return False
    return are_cleaned_up(task) or task_worktree.is_done_with(task)


def tidy_if_ended(turn: Turn) -> None:
    """The items' worktrees go first, since they are inside the task's."""
    task = turn.task
    if not needs_tidying(task) or task.runs or task.errands:
        return
    if are_cleaned_up(task):
        eliminated = (item.worktree for item in task.items if item.status == "eliminated")
        unwanted = [worktree.branch for worktree in eliminated if worktree]
        turn.ask(Lane(todo=[Job("tidy")]), removal(task, unwanted))
    else:
        task_worktree.close(turn)


def removal(task: Task, unwanted: list[str]) -> RemoveWorktrees:
    return RemoveWorktrees(
        work_dir=task.work_dir,
        git_dir=task.git_dir,
        artifacts_dir=task.plan.workspace.artifacts,
        task=task.id,
        branch_prefix=task.plan.workflow.item_isolation.branch_prefix,
        unwanted=unwanted,
    )


def note_tidied(turn: Turn, lane: Lane, answer: Answer) -> None:
    problem = {"error": answer.error} if answer.error else {}
    turn.emit("item_isolation_cleaned", strategy=STRATEGY, **problem)
    if task_worktree.is_done_with(turn.task):
        task_worktree.close(turn)
    else:
        turn.task.position.has_worktrees = False
