"""A chain: a step whose children run in order, and fail or succeed together."""

from orchestrator_bus.operations.workers import Output, Result
from orchestrator_core.manifests.step import Step, walk
from orchestrator_scheduler.engine import outcomes, retries, step_events
from orchestrator_scheduler.engine.effects import Turn
from orchestrator_scheduler.engine.state import Job, Lane
from orchestrator_scheduler.engine.variables import Variables


def begin(turn: Turn, lane: Lane, step: Step) -> None:
    step_events.started(turn, lane, step)
    # Its children's marks say what is still wrong, and its own would hold them all back.
    turn.task.sheet(lane.item).marks.pop(step.id, None)
    since = {"at": turn.task.tick(), "time": turn.now}
    children = (Job("step", child.id) for child in step.chain_steps if child.enabled)
    lane.done(*children, Job("end_chain", step.id, since, failures=lane.job.failures))


def note_held_back(lane: Lane) -> None:
    for job in lane.todo:
        if job.kind == "end_chain":
            job.data["is_held_back"] = True


def end(turn: Turn, lane: Lane) -> None:
    task, job, sheet = turn.task, lane.job, turn.task.sheet(lane.item)
    step = task.step_of(job)
    if job.data.get("is_held_back") and not lane.failed:  # It has not failed, nor succeeded.
        step_events.emit(turn, "step_skipped", lane, step, reason="failure_stands")
        lane.done()
        return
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
        job.data["is_explained"] = bool(left)
        halter = task.plan.step_by_id[sheet.halted_by] if sheet.halted_by in ids else None
        has_returned = bool(halter and halter.returns_early)
        job.data["is_final"] = has_returned  # A retry would run nothing.
        will_retry = retries.has_attempts_left(step, job)
        if step.tolerates_failure or will_retry:
            lane.failed = False
            for name, mark in left.items():
                if not mark.is_veto:  # Only the approval's own `on_failure` can excuse that.
                    del sheet.marks[name]
            if halter and not has_returned:
                sheet.halted_by = None
            if will_retry and sheet.status_at > job.data["at"]:
                sheet.status, sheet.status_at = None, 0
    outcomes.record(turn, lane, result)
