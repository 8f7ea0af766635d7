"""What a finished step means for its lane."""

from typing import Any

from orchestrator_bus.operations.workers import Result
from orchestrator_core.manifests.step import OnFailure
from orchestrator_scheduler.engine.effects import Turn
from orchestrator_scheduler.engine.state import SUCCESSFUL, Lane, Mark, RoleResult, Run
from orchestrator_scheduler.engine.variables import remember

_REPAIRABLE_ROLES = ("qa", "build", "test")


def record(turn: Turn, run: Run, result: Result) -> None:
    task, step, lane = turn.task, run.step, turn.task.lane(run.item)
    run.output = result.output
    values = run.item.values if run.item else task.values
    remember(values, step, run.number, result.exit_code, result.output)
    _emit_causes(turn, run, result)

    at = task.tick()
    reported_ticket = _collect_artifacts(turn, run, result)
    passed = result.exit_code == 0 and not reported_ticket
    if step.role:
        lane.roles[step.role] = _role_result(at, result, passed)
    action = step.behavior.on_success if result.exit_code == 0 else step.behavior.on_failure
    if action and action.action != "continue":
        lane.status, lane.status_at = action.status, at
    details: dict[str, Any] = {}
    if not passed:
        details = _fail(lane, run, result, at)
    elif step.role == "fix":
        lane.repaired_at = at
    wanted = [capture.var for capture in step.behavior.captures if capture.json_path]
    if missing := [name for name in wanted if name not in result.output.extracted]:
        details["captures_missing"] = missing
    lane.next_step, lane.attempts, lane.losses = lane.next_step + 1, 0, 0
    emit_finished(turn, run, result, **details)


def emit_finished(turn: Turn, run: Run, result: Result, **details: Any) -> None:
    findings = result.findings
    turn.emit_step(
        "step_finished",
        run.item,
        run.step,
        agent_id=run.agent or "builtin",
        run_id=run.id,
        exit_code=result.exit_code,
        success=result.exit_code == 0,
        timed_out=result.ending == "timed_out",
        duration_ms=result.duration_ms,
        confidence=findings.confidence,
        quality_score=findings.quality_score,
        validation_status="failed" if findings.invalid else "passed",
        build_errors=findings.build_errors,
        test_failures=findings.test_failures,
        execution_profile=run.step.execution_profile or "host",
        execution_mode="host",
        sandbox_denied=False,
        **details,
    )


def _fail(lane: Lane, run: Run, result: Result, at: int) -> dict[str, Any]:
    """Apply `on_failure`, and return what the step's event should say of it."""
    step, action = run.step, run.step.behavior.on_failure
    cause = result.error or result.findings.invalid or f"exit code {result.exit_code}"
    if result.exit_code == 0:
        cause = "it reported a ticket"
    if action and action.action == "continue":
        return {"error": cause, "tolerated": True}
    if not _sets_success(action) or result.exit_code == 0:
        error = f"step '{step.id}' failed: {cause}"
        lane.marks[step.id] = Mark(at, step.role in _REPAIRABLE_ROLES, error)
    if action and action.action == "early_return" and result.exit_code != 0:
        lane.halted = True
        return {"error": cause, "early_return": True}
    # After an ordinary failure the lane goes on, so that a fix can follow.
    lane.halted = result.exit_code < 0 or bool(result.findings.invalid)
    return {"error": cause}


def _sets_success(action: OnFailure | None) -> bool:
    return action is not None and action.status in SUCCESSFUL


def _role_result(at: int, result: Result, passed: bool) -> RoleResult:
    findings = result.findings
    return RoleResult(
        at=at,
        exit_code=result.exit_code,
        passed=passed,
        confidence=findings.confidence,
        quality_score=findings.quality_score,
        changed_code="code_change" in findings.artifact_kinds,
        problems=findings.build_errors + findings.test_failures,
    )


def _collect_artifacts(turn: Turn, run: Run, result: Result) -> bool:
    """Count the artifacts of a step that collects them, and say whether one is a ticket."""
    kinds, collects = result.findings.artifact_kinds, run.step.behavior.collect_artifacts
    if not kinds or not (run.step.role in ("qa", "retest") if collects is None else collects):
        return False
    counts = turn.task.lane(run.item).artifacts
    for kind in kinds:
        counts[kind] = counts.get(kind, 0) + 1
    subject = run.item or turn.task.items[0]
    turn.emit("artifacts_parsed", subject, step=run.step.id, count=len(kinds))
    return "ticket" in kinds


def _emit_causes(turn: Turn, run: Run, result: Result) -> None:
    secs = result.duration_ms // 1000
    if result.ending == "timed_out":
        limit = result.timeout_secs
        turn.emit_step("step_timeout", run.item, run.step, pid=result.pid, timeout_secs=limit)
    elif result.ending == "stalled":
        turn.emit_step("step_stall_killed", run.item, run.step, pid=result.pid, elapsed_secs=secs)
    if error := result.findings.invalid:
        subject = run.item or turn.task.items[0]
        turn.emit(
            "output_validation_failed", subject, phase=run.step.id, run_id=run.id, error=error
        )
