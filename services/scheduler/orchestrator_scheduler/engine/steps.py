"""From a step's turn to its start: whether it runs, and as what."""

from orchestrator_bus.operations.workers import Exit
from orchestrator_core.expressions import ExpressionError, compile_expression
from orchestrator_core.manifests.step import Step
from orchestrator_core.templates import names_in
from orchestrator_scheduler.engine import (
    approvals,
    branches,
    chains,
    gates,
    invariants,
    loops,
    marks,
    outcomes,
    ranking,
    self_reference,
    step_events,
    task_worktree,
    tickets,
    traffic,
)
from orchestrator_scheduler.engine.conditions import Facts
from orchestrator_scheduler.engine.effects import Turn
from orchestrator_scheduler.engine.plan import ExtraStep
from orchestrator_scheduler.engine.standing import Standing
from orchestrator_scheduler.engine.state import Job, Lane, RoleResult, Task


def take_next(turn: Turn, lane: Lane) -> None:
    steps, position = turn.task.segment.steps, turn.task.position
    if lane.next_step < len(steps) and not position.stop:
        lane.first(Job("step", steps[lane.next_step].id))
        lane.next_step, lane.failed = lane.next_step + 1, False
    else:
        lane.done()


def begin(turn: Turn, lane: Lane) -> None:
    task, job = turn.task, lane.job
    step = task.step_of(job)
    is_spent = not step.repeatable and not task.is_first_pass(lane.item)
    if is_spent and gates.are_open(task, lane.item, step):
        lane.done()
        return
    # A step that was interrupted, or is being retried, has had its prehook's blessing.
    if not job.attempts and not job.data.get("is_cleared"):
        if reason := _obstacle(task, lane, step):
            _skip(turn, lane, step, reason)
            return
        if _must_read_tickets(task, lane, step) or not _clear(turn, lane, step):
            return
    match step.mode:
        case "chain":
            chains.begin(turn, lane, step)
        case "approval":
            approvals.begin(turn, lane, step)
        case "ticket_scan":
            step_events.started(turn, lane, step)
            lane.done(*tickets.scan_jobs(), Job("end_scan", step.id))
        case "item_select":
            ranking.begin(turn, lane, step)
        case "loop_guard":
            step_events.started(turn, lane, step)
            outcomes.record_builtin(turn, lane, stop_reason=loops.builtin_verdict(task))
        case "self_restart" if not job.data.get("is_cleared"):
            job.data["is_cleared"] = True
            lane.first(*invariants.due_at(task, "before_restart"))
        case "self_restart" if not step.command:
            _skip(turn, lane, step, "no_restart_command")
        case _ if task.position.worktree and task_worktree.commit_before(task, lane, step):
            pass
        case _:
            if step.mode == "self_test" and not job.attempts:
                _warn_if_nothing_changed(turn, lane, step)
            traffic.queue_for_slot(turn, lane)


def end_ticket_scan(turn: Turn, lane: Lane) -> None:
    outcomes.record_builtin(turn, lane)


def _obstacle(task: Task, lane: Lane, step: Step) -> str | None:
    item, sheet, stage = lane.item, task.sheet(lane.item), task.segment.stage
    if lane.failed and len(task.plan.lineage(step)) > 1:
        return "chain_ended"
    if stage == "closing":  # Guards decide whatever has happened in the cycle.
        return None
    if item and task.position.sheet.halted_by:
        return "upstream_task_segment_terminated"
    if sheet.halted_by or (stage == "setup" and sheet.marks):
        return "item_terminated"
    if step.id in sheet.carried and task.position.cycle <= 1:
        return "already_done"
    if item and self_reference.must_skip(item):
        return "self_referential_unsafe"
    if branches.names_failure(task, lane, step):
        lane.failed = True
        return "dependency_failed"
    return "failure_stands" if marks.hold_back(task, lane, step) else None


def _must_read_tickets(task: Task, lane: Lane, step: Step) -> bool:
    if not task.plan.uses_tickets:
        return False
    if step.role in ("qa", "retest") and not task.traffic.has_read_tickets:
        return tickets.refresh(task, lane)  # So that we can tell which ones it raises.
    names = names_in(step.command or "")
    if step.prehook:
        names |= compile_expression(step.prehook.when).names
    # An agent's command and rules are not known until the agent is chosen.
    reads = step.mode == "agent" or not names.isdisjoint(tickets.NAMES)
    return reads and tickets.refresh(task, lane)


def _clear(turn: Turn, lane: Lane, step: Step) -> bool:
    """Ask the prehook. Unless it lets the step run, the step is ended here."""
    if not step.prehook:
        return True
    when = step.prehook.when
    try:
        wanted = Facts(turn, lane.item, step.id).hold(when, "prehook")
    except ExpressionError as error:
        step_events.started(turn, lane, step)
        outcomes.record_builtin(turn, lane, int(Exit.PREHOOK_ERROR), f"[prehook_error] {error}")
        return False
    decision, reason = "run" if wanted else "skip", step.prehook.reason or when
    step_events.emit(
        turn, "step_prehook_evaluated", lane, step, when=when, decision=decision, reason=reason
    )
    if not wanted:
        _skip(turn, lane, step, "prehook_false", step.prehook.reason)
    return wanted


def _skip(turn: Turn, lane: Lane, step: Step, reason: str, detail: str | None = None) -> None:
    about = {"detail": detail} if detail else {}
    step_events.emit(turn, "step_skipped", lane, step, reason=reason, **about)
    gates.note_skip(turn.task, lane.item, step, reason)
    # What stopped the task may have been the invariant that follows this step.
    lane.done(*invariants.due_within(turn.task, step) if reason == "already_done" else ())
    if reason == "failure_stands":
        chains.note_held_back(lane)
    is_by_choice = reason in ("prehook_false", "self_referential_unsafe")
    if step.role and is_by_choice and not isinstance(step, ExtraStep):
        turn.task.sheet(lane.item).roles.setdefault(step.role, RoleResult(at=turn.task.tick()))


def _warn_if_nothing_changed(turn: Turn, lane: Lane, step: Step) -> None:
    standing = Standing(turn.task, lane.item or turn.task.first)
    if standing.role("implement").changed_code is False:
        step_events.emit(turn, "empty_change_check", lane, step)
