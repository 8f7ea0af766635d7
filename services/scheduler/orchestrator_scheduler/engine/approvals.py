"""`builtin: approval`: a step that a person decides.

The question and its decision are kept in the step's job. So they outlive a pause or a restart, and
count for this attempt only.
"""

import math

from orchestrator_bus.operations.workers import Exit, Output, Result
from orchestrator_core.manifests.step import Step
from orchestrator_scheduler.engine import attention, gates, outcomes, runs, step_events, traffic
from orchestrator_scheduler.engine.concerns import DECISIONS, Relief
from orchestrator_scheduler.engine.effects import Turn
from orchestrator_scheduler.engine.inputs import Decide
from orchestrator_scheduler.engine.standing import Standing
from orchestrator_scheduler.engine.state import Lane
from orchestrator_scheduler.engine.variables import Variables


def begin(turn: Turn, lane: Lane, step: Step) -> None:
    if lane.job.data.get("is_cleared"):
        _end(turn, lane, step)
    else:
        _ask(turn, lane, step)


def decide(turn: Turn, given: Decide) -> None:
    lane = _release(turn, given.attention_id)
    lane.job.data["decision"] = given.decision
    step_events.decided(turn, lane, given, delivered=True)


def expire(turn: Turn) -> None:
    task = turn.task
    if task.status != "running" or turn.now < task.traffic.decide_by:
        return
    task.traffic.decide_by = math.inf
    for attention_id, lane in list(task.traffic.deciding.items()):
        if turn.now < lane.job.data.get("deadline", math.inf):
            traffic.await_decision(task.traffic, lane)
        else:
            _release(turn, attention_id)
            turn.concern(Relief(DECISIONS, "timed_out", attention_id=attention_id))
            step = task.step_of(lane.job)
            step_events.emit(turn, "approval_timed_out", lane, step, attention_id=attention_id)


def withdraw(turn: Turn) -> None:
    """The child may redo the work that they are about, so this task would have to ask again."""
    task = turn.task
    for lane in (*task.position.lanes, *(item.lane for item in task.items)):
        if lane.todo and "asked_at" in lane.job.data:
            lane.job.data = {"was_handed_over": True}
            turn.changed(lane.item)
    task.traffic.deciding.clear()
    turn.concern(Relief(DECISIONS))


def set_alarm(turn: Turn) -> None:
    if turn.task.status == "running" and turn.task.traffic.decide_by < math.inf:
        turn.wake(turn.task.traffic.decide_by)


def _ask(turn: Turn, lane: Lane, step: Step) -> None:
    task, data = turn.task, lane.job.data
    happened = "waits for approval"
    if any(not mark.is_veto for mark in Standing(task, lane.item or task.first).marks):
        happened += ", and an earlier step has failed"
    if data.get("was_handed_over"):
        happened += ". A child task has since worked in its directory, so check its files first"
    question = Variables(task, lane.item, step.id).render(step.approval.question)
    concern = attention.about_step(turn, "approval_required", lane.item, step.id, happened)
    concern = concern._replace(question=question, own_key=str(task.tick()))
    attention_id = concern.attention_id(task.project, task.id)
    data |= {"is_cleared": True, "awaits": attention_id, "asked_at": turn.now}
    if secs := step.approval.timeout_secs:
        data["deadline"] = turn.now + secs
    traffic.await_decision(task.traffic, lane)
    gates.note(task.sheet(lane.item), step, is_open=False)
    runs.note_begun(turn, lane, step)
    step_events.asked(turn, "approval_requested", lane, step, concern)


def _release(turn: Turn, attention_id: str) -> Lane:
    lane = turn.task.traffic.deciding.pop(attention_id)
    del lane.job.data["awaits"]
    lane.is_held = False
    turn.task.traffic.moving.append(lane)
    turn.changed(lane.item)
    return lane


def _end(turn: Turn, lane: Lane, step: Step) -> None:
    data = lane.job.data
    result = Result("", "exited", 0, duration_ms=int(1000 * (turn.now - data["asked_at"])))
    if decision := data.get("decision"):
        result.output = Output(decision["answer"])
        if not decision["approved"]:
            result.exit_code, result.error = 1, f"it was rejected by {decision['actor']}"
    else:
        secs = round(data["deadline"] - data["asked_at"])
        result.exit_code, result.error = int(Exit.TIMED_OUT), f"nobody decided within {secs} s"
    is_open = result.exit_code == 0 or step.tolerates_failure
    gates.note(turn.task.sheet(lane.item), step, is_open=is_open)
    result.run = runs.note_instant(turn, lane, result.exit_code, data["asked_at"])
    outcomes.record(turn, lane, result)
