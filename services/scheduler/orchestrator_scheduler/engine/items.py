"""Making a task's items, and deciding how each one ends."""

from hashlib import blake2b
from typing import NamedTuple
from uuid import UUID

from orchestrator_core.expressions import ExpressionError
from orchestrator_scheduler.engine.conditions import Facts
from orchestrator_scheduler.engine.effects import Turn
from orchestrator_scheduler.engine.standing import Standing
from orchestrator_scheduler.engine.state import ANCHOR, FAILING, SUCCESSFUL, Item, Lane

_MANY_ITEMS = 50


class Decision(NamedTuple):
    rule: str
    status: str
    reason: str


def make_items(turn: Turn, paths: list[str]) -> None:
    task, plan = turn.task, turn.task.plan
    for order_no, path in enumerate(paths or [ANCHOR], start=1):
        digest = blake2b(f"{task.id}/{order_no}".encode(), digest_size=16).digest()
        task.items.append(Item(str(UUID(bytes=digest, version=4)), order_no, path))
    turn.effects.items += task.items
    if plan.scans_for_items and (step := plan.first_item_step):
        scan = {
            "trigger_step_id": step.id,
            "materialized_count": len(paths),
            "qa_targets": plan.workspace.qa_targets,
        }
        turn.emit("qa_directory_scan_triggered", **scan)
        if len(paths) > _MANY_ITEMS:
            turn.emit("qa_directory_scan_oversize", **scan, threshold=_MANY_ITEMS)


def finalize(turn: Turn, item: Item) -> None:
    standing = Standing(turn.task, item)
    marks = standing.marks
    if turn.task.plan.workflow.finalize.rules:
        decision = _by_custom_rules(turn, item) or _set_by_step(standing)
        decision = decision or Decision("no_rule_matched", "unresolved", "no finalize rule matched")
    else:
        decision = _set_by_step(standing) or _by_builtin_rules(standing)
    if marks and decision.status in SUCCESSFUL:
        decision = Decision("step_failed", "unresolved", marks[0].error)
    turn.emit(
        "item_finalize_evaluated",
        item,
        cycle=turn.task.position.cycle,
        rule_id=decision.rule,
        status=decision.status,
        reason=decision.reason,
    )
    error = marks[0].error if marks else f"{decision.rule}: {decision.reason}"
    finish(turn, item, decision.status, error if marks or decision.status in FAILING else None)


def finish(turn: Turn, item: Item, status: str, error: str | None) -> None:
    item.status, item.failing, item.last_error = status, error is not None, error
    item.completed_at = turn.now
    if not item.failing:
        turn.forget_values(item)
    turn.task.finished_items += 1
    turn.task.failed_items += item.failing
    turn.changed(item)


def reopen(turn: Turn, item: Item) -> None:
    """Give a failing item a fresh start."""
    item.status, item.failing, item.last_error, item.completed_at = "pending", False, None, None
    item.lane = Lane()
    turn.task.finished_items -= 1
    turn.task.failed_items -= 1
    turn.changed(item)


def _by_custom_rules(turn: Turn, item: Item) -> Decision | None:
    facts = Facts(turn.task, item, "finalize")
    for rule in turn.task.plan.workflow.finalize.rules:
        try:
            if facts.hold(rule.when):
                return Decision(rule.id, rule.status, rule.reason or rule.when)
        except ExpressionError as error:
            turn.emit("cel_error", item, context="finalize", expression=rule.when, error=str(error))
            return Decision(rule.id, "unresolved", f"the rule could not be evaluated: {error}")
    return None


def _set_by_step(standing: Standing) -> Decision | None:
    status = standing.status
    return Decision("set_by_step", status, f"a step set the status {status}") if status else None


def _by_builtin_rules(standing: Standing) -> Decision:
    if standing.skipped("qa"):
        return Decision("skip_without_tickets", "skipped", "QA was skipped")
    if standing.role("qa").passed:
        return Decision("qa_passed_without_tickets", "qa_passed", "QA passed")
    if standing.failed("fix"):
        return Decision("fix_failed", "unresolved", "the fix failed")
    if standing.role("retest").passed:
        return Decision("verified_after_retest", "verified", "the retest passed")
    if standing.ran("retest"):
        return Decision("unresolved_after_retest", "unresolved", "the retest failed")
    if standing.role("fix").passed and standing.skipped("retest"):
        return Decision("fixed_retest_skipped_after_fix_success", "fixed", "the fix succeeded")
    if standing.role("fix").passed:
        return Decision("fixed_without_retest", "fixed", "the fix succeeded")
    return Decision("fallback_qa_passed", "qa_passed", "nothing is open")
