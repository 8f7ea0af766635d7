"""The stages of a task, as the jobs that a lane is given in each.

setup, once:    checks on the workspace or its worktree's `setup`, and the `init_once` steps
opening:        the breakers, a new cycle, its checkpoint and invariants
work:           the workflow's segments; the last one finalizes the items
closing:        rollback, the guards, and whether to go back to the opening
ending, once:   the last invariants, the commit, and the verdict
"""

from orchestrator_scheduler.engine import (
    generation,
    invariants,
    lifecycle,
    task_worktree,
    traffic,
    worktree_setup,
)
from orchestrator_scheduler.engine.effects import Turn
from orchestrator_scheduler.engine.state import Job, Lane, Task


def jobs_for(task: Task, lane: Lane) -> list[Job]:
    plan, segment, worktree = task.plan, task.segment, task.position.worktree
    match segment.stage:
        case "work" if lane.item:
            return _item_jobs(task)
        case "work" if segment.needs:
            return [Job("step", segment.steps[lane.branch].id)]
        case "work":
            return [Job("steps")]
        case "setup":
            must_be_clean = plan.isolates_items and not (worktree or task.position.is_set_up)
            checks = [Job("require_clean")] * must_be_clean + worktree_setup.jobs_for(
                task, worktree
            )
            return [*checks, *invariants.baselines(task, None), Job("steps"), Job("end_setup")]
        case "opening":
            return [Job("begin_cycle")]
        case "closing":
            return [Job("end_cycle"), Job("steps"), Job("decide")]
        case "ending":
            return [
                *worktree_setup.jobs_for(task, worktree),
                *invariants.due_at(task, "before_complete"),
                *task_worktree.commit_jobs(task),
                Job("verdict"),
            ]


def leave(turn: Turn) -> None:
    """Every lane is through the current segment."""
    generation.add_items(turn)
    traffic.go_to(turn.task, turn.task.position.segment + 1)


def end_setup(turn: Turn, lane: Lane) -> None:
    lane.done()
    position = turn.task.position
    position.is_set_up = True
    if marks := position.sheet.marks:
        lifecycle.fail(turn, next(iter(marks.values())).error, "init_failed")


def _item_jobs(task: Task) -> list[Job]:
    plan, segment = task.plan, task.segment
    jobs = [Job("steps")] if segment.steps else []
    if segment.has_extras:
        jobs.append(Job("planner" if plan.workflow.adaptive.enabled else "dynamic"))
    if jobs and plan.isolates_items:
        jobs = [Job("prepare_worktree"), *jobs, Job("commit_worktree")]
        if task.position.worktree and not any(item.worktree for item in task.items):
            jobs[:0] = task_worktree.commit_jobs(task)  # The items begin with the work so far.
    if jobs and plan.workspace.self_referential:
        jobs.insert(0, Job("vet"))
    if segment.finalizes:
        jobs.append(Job("finalize"))
    return jobs
