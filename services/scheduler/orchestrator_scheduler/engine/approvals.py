"""`builtin: approval`: a step that a person decides.

The question and its decision are kept in the step's job. So they outlive a pause or a restart, and
count for this attempt only.
"""

from orchestrator_bus.operations.workers import Exit, Output, Result
from orchestrator_core.manifests.step import Step
from orchestrator_scheduler.engine import attention, outcomes, runs, step_events
from orchestrator_scheduler.engine.concerns import DECISIONS, Relief
from orchestrator_scheduler.engine.effects import Turn
from orchestrator_scheduler.engine.inputs import Decide
from orchestrator_scheduler.engine.standing import Standing
from orchestrator_scheduler.engine.state import Lane
from orchestrator_scheduler.engine.variables import Variables


def begin(turn: Turn, lane: Lane, step: Step) -> None:
    if lane.job.data.get("is_cleared"):
        _end(turn, lane)
    else:
        _ask(turn, lane, step)


def decide(turn: Turn, given: Decide) -> None:
    lane = _release(turn, given.attention_id)
    lane.job.data["decision"] = given.decision
    step_events.decided(turn, lane, given, delivered=True)


def expire(turn: Turn) -> None:
    task = turn.task
    for attention_id, lane in list(task.traffic.deciding.items()):
        if task.status == "running" and turn.now >= lane.job.data.get("deadline", float("inf")):
            _release(turn, attention_id)
            turn.concern(Relief(DECISIONS, "timed_out", attention_id=attention_id))
            step = task.step_of(lane.job)
            step_events.emit(turn, "approval_timed_out", lane, step, attention_id=attention_id)


def set_alarm(turn: Turn) -> None:
    for lane in turn.task.traffic.deciding.values() if turn.task.status == "running" else ():
        if "deadline" in lane.job.data:
            turn.wake(lane.job.data["deadline"])


def _ask(turn: Turn, lane: Lane, step: Step) -> None:
    task, traffic, data = turn.task, turn.task.traffic, lane.job.data
    happened = "waits for approval"
    if any(not mark.is_veto for mark in Standing(task, lane.item or task.first).marks):
        happened += ", and an earlier step has failed"
    question = Variables(task, lane.item, step.id).render(step.approval.question)
    concern = attention.about_step(turn, "approval_required", lane.item, step.id, happened)
    concern = concern._replace(question=question, own_key=str(task.tick()))
    attention_id = concern.attention_id(task.project, task.id)
    data |= {"is_cleared": True, "awaits": attention_id, "asked_at": turn.now}
    if secs := step.approval.timeout_secs:
        data["deadline"] = turn.now + secs
    traffic.deciding[attention_id], lane.is_held = lane, True
    if traffic.newest is lane:
        traffic.newest = None
    runs.note_begun(turn, lane, step)
    step_events.asked(turn, "approval_requested", lane, step, concern)


def _release(turn: Turn, attention_id: str) -> Lane:
    lane = turn.task.traffic.deciding.pop(attention_id)
    del lane.job.data["awaits"]
    lane.is_held = False
    turn.task.traffic.moving.append(lane)
    turn.changed(lane.item)
    return lane


def _end(turn: Turn, lane: Lane) -> None:
    data = lane.job.data
    result = Result("", "exited", 0, duration_ms=int(1000 * (turn.now - data["asked_at"])))
    if decision := data.get("decision"):
        result.output = Output(decision["answer"])
        if not decision["approved"]:
            result.exit_code, result.error = 1, f"it was rejected by {decision['actor']}"
    else:
        secs = round(data["deadline"] - data["asked_at"])
        result.exit_code, result.error = int(Exit.TIMED_OUT), f"nobody decided within {secs} s"
    result.run = runs.note_instant(turn, lane, result.exit_code, data["asked_at"])
    outcomes.record(turn, lane, result)
