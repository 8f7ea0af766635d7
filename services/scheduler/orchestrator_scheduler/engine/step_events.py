"""The events of a step. Those of a task-scoped step are attached to the first live item."""

from typing import Any

from orchestrator_bus.operations.workers import Result
from orchestrator_core.manifests.step import Step
from orchestrator_scheduler.engine.concerns import Concern
from orchestrator_scheduler.engine.effects import Turn
from orchestrator_scheduler.engine.inputs import Decide
from orchestrator_scheduler.engine.plan import ExtraStep
from orchestrator_scheduler.engine.state import Lane


def emit(turn: Turn, event: str, lane: Lane, step: Step, /, **payload: Any) -> None:
    task, item = turn.task, lane.item
    about = {
        "step": step.id,
        "step_id": step.id,
        "step_scope": "item" if item else "task",
        "cycle": task.position.cycle,
        "item": item.path if item else None,
    }
    _, *chains = task.plan.lineage(step)
    if chains:
        about["parent_step"] = chains[0].id
    if event in ("step_started", "step_finished"):
        purpose = step.purpose if isinstance(step, ExtraStep) else None
        if purpose == "invariant":  # It has events of its own.
            return
        event = (
            f"chain_{event}" if chains else f"dynamic_{event}" if purpose == "dynamic" else event
        )
    turn.record(event, (item or task.first).id, about | payload, of_one_item=item is not None)


def started(turn: Turn, lane: Lane, step: Step, run_id: str | None = None) -> None:
    emit(turn, "step_started", lane, step, run_id=run_id)


def finished(turn: Turn, lane: Lane, step: Step, result: Result, **details: Any) -> None:
    findings, profile = result.findings, turn.task.plan.profile_of(step)
    is_sandboxed = turn.task.plan.sandbox_of(step) is not None
    emit(
        turn,
        "step_finished",
        lane,
        step,
        agent_id=lane.job.agent or "builtin",
        run_id=result.run or None,
        exit_code=result.exit_code,
        success=result.exit_code == 0,
        timed_out=result.ending == "timed_out",
        duration_ms=result.duration_ms,
        confidence=findings.confidence,
        quality_score=findings.quality_score,
        validation_status="failed" if findings.invalid else "passed",
        build_errors=findings.build_errors,
        test_failures=findings.test_failures,
        execution_profile=profile,
        execution_mode="sandbox" if is_sandboxed else "host",
        sandbox_denied=findings.denial is not None,
        **findings.notes,
        **details,
    )


def asked(turn: Turn, event: str, lane: Lane, step: Step, concern: Concern, **details: Any) -> None:
    attention_id = concern.attention_id(turn.task.project, turn.task.id)
    emit(turn, event, lane, step, attention_id=attention_id, question=concern.question, **details)
    turn.concern(concern)


def decided(turn: Turn, lane: Lane, given: Decide, *, delivered: bool) -> None:
    emit(
        turn,
        "approval_decided",
        lane,
        turn.task.step_of(lane.job),
        attention_id=given.attention_id,
        decision="approved" if given.decision["approved"] else "rejected",
        answer=given.decision["answer"] or None,
        delivered=delivered,
    )


def causes(turn: Turn, lane: Lane, step: Step, result: Result) -> None:
    """What ended a run, if it did not end well by itself."""
    if result.ending == "timed_out":
        emit(turn, "step_timeout", lane, step, pid=result.pid, timeout_secs=result.timeout_secs)
    elif result.ending == "stalled":
        secs = result.duration_ms // 1000
        emit(turn, "step_stall_killed", lane, step, pid=result.pid, elapsed_secs=secs)
    if error := result.findings.invalid:
        subject = lane.item or turn.task.first
        turn.emit(
            "output_validation_failed", subject, phase=step.id, run_id=result.run, error=error
        )


def cause_of(result: Result) -> str:
    return result.error or result.findings.invalid or f"exit code {result.exit_code}"
