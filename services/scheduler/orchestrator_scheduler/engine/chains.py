"""A chain: a step whose children run in order, and fail or succeed together."""

from orchestrator_bus.operations.workers import Output, Result
from orchestrator_core.manifests.step import Step, walk
from orchestrator_scheduler.engine import outcomes, retries, step_events
from orchestrator_scheduler.engine.effects import Turn
from orchestrator_scheduler.engine.state import Job, Lane
from orchestrator_scheduler.engine.variables import Variables


def begin(turn: Turn, lane: Lane, step: Step) -> None:
    step_events.started(turn, lane, step)
    since = {"at": turn.task.tick(), "time": turn.now}
    children = (Job("step", child.id) for child in step.chain_steps if child.enabled)
    lane.done(*children, Job("end_chain", step.id, since, failures=lane.job.failures))


def end(turn: Turn, lane: Lane) -> None:
    task, job, sheet = turn.task, lane.job, turn.task.sheet(lane.item)
    step = task.step_of(job)
    known = Variables(task, lane.item, step.id)
    result = Result(
        run="",
        ending="exited",
        exit_code=int(lane.failed),
        duration_ms=int(1000 * (turn.now - job.data["time"])),
        output=Output(known.text("prev_stdout") or "", known.text("prev_stderr") or ""),
    )
    if lane.failed:
        ids = [child.id for _, child in walk(step.chain_steps)]
        left = {i: mark for i in ids if (mark := sheet.marks.get(i)) and mark.at > job.data["at"]}
        result.error = next((mark.error for mark in left.values()), "one of its steps failed")
        # A fix that repairs the children must not leave the chain's own mark behind.
        job.data["is_repairable"] = bool(left) and all(mark.repairable for mark in left.values())
        if step.tolerates_failure or retries.has_attempts_left(step, job):
            lane.failed = False
            if sheet.halted_by in left and not task.plan.step_by_id[sheet.halted_by].returns_early:
                sheet.halted_by = None
            for name in left:
                del sheet.marks[name]
    outcomes.record(turn, lane, result)
