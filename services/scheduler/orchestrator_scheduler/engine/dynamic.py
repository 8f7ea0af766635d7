"""Dynamic steps: extra agent steps for an item, each run when its trigger is true."""

from orchestrator_scheduler.engine.effects import Turn
from orchestrator_scheduler.engine.state import Job, Lane


def add_steps(turn: Turn, lane: Lane) -> None:
    """A trigger is asked when its step's turn comes, as a prehook is."""
    plan, runs = turn.task.plan, turn.task.sheet(lane.item).dynamic_runs
    limits = {each.id: each.max_runs for each in plan.workflow.dynamic_steps}
    lane.done(
        *(
            Job("step", step.id, {"is_dynamic": True})
            for step in plan.dynamic_steps
            if (limit := limits[step.id]) is None or runs.get(step.id, 0) < limit
        )
    )
