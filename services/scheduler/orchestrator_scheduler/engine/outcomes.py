"""What a finished step means: for its sheet, its variables and the jobs that follow it."""

from typing import Any

from orchestrator_bus.operations.attention import Kind
from orchestrator_bus.operations.terminals import session_id
from orchestrator_bus.operations.workers import Exit, Findings, Result
from orchestrator_core.manifests.step import Step
from orchestrator_scheduler.engine import (
    attention,
    invariants,
    marks,
    retries,
    runs,
    sandboxes,
    spawning,
    step_events,
    task_worktree,
    tickets,
    tools,
    variables,
)
from orchestrator_scheduler.engine.effects import Turn
from orchestrator_scheduler.engine.state import SUCCESSFUL, Job, Lane, RoleResult, Task


def record_builtin(
    turn: Turn, lane: Lane, exit_code: int = 0, error: str = "", stop_reason: str | None = None
) -> None:
    """End a step that needed no process."""
    run_id = runs.note_instant(turn, lane, exit_code)
    findings = Findings(stop_reason=stop_reason)
    record(turn, lane, Result(run_id, "exited", exit_code, error or None, findings=findings))


def record(turn: Turn, lane: Lane, result: Result) -> None:
    task, step, sheet = turn.task, turn.task.step_of(lane.job), turn.task.sheet(lane.item)
    step_events.causes(turn, lane, step, result)
    if task.plan.sandboxes:
        sandboxes.note(turn, lane, step, result)
    if result.exit_code and retries.try_again(turn, lane, step, result):
        return
    if step.id in sheet.spent:  # In an earlier cycle. What counts is how it ends now.
        sheet.spent.remove(step.id)
    variables.remember(turn, lane.item, step, result)
    succeeded, at = result.exit_code == 0, task.tick()
    reported = _collect_artifacts(turn, lane, step, result.findings)
    if lane.job.agent:
        reported += tools.has_reported(lane.job)
        tools.settle(turn, lane, step, at, succeeded=succeeded)
    raised = tickets.note(turn, lane, result.tickets) if result.tickets else 0
    _note_result(task, lane, step, result, RoleResult(at, problems=max(reported, raised)), reported)
    action = step.behavior.on_success if succeeded else step.behavior.on_failure
    if action and action.action != "continue":
        sheet.status, sheet.status_at = action.status, at
    details: dict[str, Any] = {}
    if succeeded:
        marks.lift(task, lane, step, is_clean=not reported)
        if step.mode == "init_once":
            sheet.spend(step.id)
        if reported and task.plan.home:  # There is no ticket file to keep its item from passing.
            marks.leave(task, lane, step, "it reported a ticket").repairable = True
    else:
        details = _fail(task, lane, step, result)
    if result.tickets and result.tickets.error:  # A ticket that is lost would hide a failure.
        details["error"] = result.tickets.error
        marks.leave(task, lane, step, result.tickets.error)
    wanted = [capture.var for capture in step.behavior.captures if capture.json_path]
    if missing := [name for name in wanted if name not in result.output.extracted]:
        details["captures_missing"] = missing
    if task.segment.stage == "closing":
        _heed_guard(task, step, result)
    step_events.finished(turn, lane, step, result, **details)
    attention.note_finish(turn, lane, step, result)
    lane.done(*_post_actions(turn, lane, step, succeeded), *invariants.due_after(task, step))


def _fail(task: Task, lane: Lane, step: Step, result: Result) -> dict[str, Any]:
    """Apply `on_failure`, and return what the step's event should say of it."""
    sheet, action = task.sheet(lane.item), step.behavior.on_failure
    cause = step_events.cause_of(result)
    lane.failed = not step.tolerates_failure
    if step.tolerates_failure:
        return {"error": cause, "tolerated": True}
    if not (action and action.status in SUCCESSFUL):
        mark = marks.leave(task, lane, step, cause, result.exit_code)
        mark.repairable = marks.is_repairable(step) or lane.job.data.get("is_repairable", False)
        mark.kind, mark.is_veto = _kind_of(lane, result), step.mode == "approval"
        mark.session_id = session_id(result.run) if step.tty else None
    # After an ordinary failure the lane goes on, so that a fix can follow.
    if step.returns_early or result.exit_code < 0 or result.findings.invalid:
        sheet.halted_by = sheet.halted_by or step.id
    return {"error": cause, "early_return": True} if step.returns_early else {"error": cause}


def _kind_of(lane: Lane, result: Result) -> Kind | None:
    if "decision" in lane.job.data or lane.job.data.get("is_explained"):
        return None
    if result.findings.denial:
        return "sandbox_denied"
    is_late = result.ending == "stalled" or result.exit_code == Exit.TIMED_OUT
    return "stalled" if is_late else "step_failed"


def _note_result(
    task: Task, lane: Lane, step: Step, result: Result, role: RoleResult, reported: int
) -> None:
    sheet, findings = task.sheet(lane.item), result.findings
    sheet.has_run = True
    sheet.metrics |= findings.metrics
    if step.role:
        sheet.roles[step.role] = role
        role.exit_code, role.passed = result.exit_code, result.exit_code == 0 and not reported
        role.confidence, role.quality_score = findings.confidence, findings.quality_score
        role.changed_code = "code_change" in findings.artifact_kinds
        if step.role == "implement":
            role.changed_code = findings.changed_files
        elif step.role in ("build", "test"):
            role.problems = findings.build_errors + findings.test_failures
    if "is_dynamic" in lane.job.data:
        sheet.dynamic_runs[step.id] = sheet.dynamic_runs.get(step.id, 0) + 1
    if (adaptive := task.plan.workflow.adaptive).enabled:
        scores = {"confidence": findings.confidence, "quality_score": findings.quality_score}
        entry = {"step": step.id, "cycle": task.position.cycle, "exit_code": result.exit_code}
        sheet.history.append({"at": role.at, **entry, **scores})
        del sheet.history[: max(len(sheet.history) - adaptive.max_history, 0)]


def _collect_artifacts(turn: Turn, lane: Lane, step: Step, findings: Findings) -> int:
    """Count the artifacts of a step that collects them, and say how many are tickets."""
    kinds = findings.artifact_kinds
    if not kinds or not step.collects_artifacts:
        return 0
    counts = turn.task.sheet(lane.item).artifacts
    for kind in kinds:
        counts[kind] = counts.get(kind, 0) + 1
    turn.emit("artifacts_parsed", lane.item or turn.task.first, step=step.id, count=len(kinds))
    return kinds.count("ticket")


def _heed_guard(task: Task, step: Step, result: Result) -> None:
    if result.findings.stop_reason and result.exit_code == 0:
        task.position.stop = (step.id, result.findings.stop_reason)


def _post_actions(turn: Turn, lane: Lane, step: Step, succeeded: bool) -> list[Job]:
    """The worker has seen to `create_ticket` already."""
    jobs = []
    for index, action in enumerate(step.behavior.post_actions):
        if action.type == "scan_tickets":
            jobs += tickets.scan_jobs()
        elif succeeded and action.type == "generate_items":
            jobs.append(Job("generate", step.id, {"action": index}))
        elif succeeded and action.type != "create_ticket":
            jobs += task_worktree.commit_jobs(turn.task, lane.item)  # A child begins with it.
            jobs += spawning.jobs_for(turn, lane, step, index)
    # One that generates items is spent only once they have joined.
    if succeeded and step.has_action("spawn_task", "spawn_tasks"):
        generates = step.has_action("generate_items") or tools.has_generated(lane.job)
        jobs += [] if generates else [Job("spend", step.id)]
    return jobs
