"""Deciding how an item ends a cycle."""

from collections.abc import Callable
from typing import NamedTuple

from orchestrator_core.expressions import ExpressionError
from orchestrator_scheduler.engine import attention, breakers, items, tickets
from orchestrator_scheduler.engine.conditions import FINALIZE, Facts
from orchestrator_scheduler.engine.effects import Turn
from orchestrator_scheduler.engine.state import FAILING, RETIRED, SUCCESSFUL, Item, Lane


class Decision(NamedTuple):
    rule: str
    status: str
    reason: str


class _Case:
    """What the built-in rules ask about."""

    def __init__(self, facts: Facts) -> None:
        standing, self.has = facts.standing, facts.has_step
        self.is_last_cycle = facts.lookup("is_last_cycle")
        self.tickets = facts.active_tickets() > 0
        self.qa, self.fix, self.retest = map(standing.role, ("qa", "fix", "retest"))
        self.fixed = self.fix.exit_code == 0
        self.retested = self.retest.exit_code is not None
        self.qa_skipped = standing.skipped("qa")


_OPEN = "it has an active ticket"

# The first that holds decides.
_BUILT_IN: list[tuple[Decision, Callable[[_Case], object]]] = [
    (
        Decision("skip_without_tickets", "skipped", "QA was skipped"),
        lambda it: it.qa_skipped and not it.tickets and it.is_last_cycle,
    ),
    (
        Decision("qa_passed_without_tickets", "qa_passed", "QA passed"),
        lambda it: it.qa.exit_code == 0 and not it.tickets,
    ),
    (
        Decision("fix_disabled_with_tickets", "unresolved", f"{_OPEN}, and there is no fix step"),
        lambda it: it.tickets and not it.has("fix"),
    ),
    (Decision("fix_failed", "unresolved", "the fix failed"), lambda it: it.fix.exit_code),
    (
        Decision("fixed_without_retest", "fixed", "the fix succeeded"),
        lambda it: it.fixed and not it.has("retest"),
    ),
    (
        Decision("fix_skipped_and_retest_disabled", "unresolved", f"{_OPEN}, and no fix ran"),
        lambda it: it.tickets and not it.fix.at and not it.has("retest"),
    ),
    (
        Decision("fixed_retest_skipped_after_fix_success", "fixed", "the fix succeeded"),
        lambda it: it.fixed and not it.retested,
    ),
    (
        Decision("unresolved_retest_skipped_without_fix", "unresolved", f"{_OPEN}, and no fix ran"),
        lambda it: it.tickets and it.has("retest") and not it.retested,
    ),
    (
        Decision("verified_after_retest", "verified", "the retest passed"),
        lambda it: it.retest.exit_code == 0 and not it.retest.problems,
    ),
    (
        Decision("unresolved_after_retest", "unresolved", "the retest failed or raised a ticket"),
        lambda it: it.retested,
    ),
    (Decision("fallback_unresolved_with_tickets", "unresolved", _OPEN), lambda it: it.tickets),
    (Decision("fallback_qa_passed", "qa_passed", "nothing is open"), lambda it: True),
]


def finalize(turn: Turn, lane: Lane) -> None:
    task, item = turn.task, lane.item
    assert item
    if tickets.refresh(task, lane):
        return
    lane.done()
    facts = Facts(turn, item, FINALIZE)
    marks = facts.standing.marks
    decision = _decide(facts)
    # A step may drop its own item from a contest, but that excuses no task-scoped failure.
    shared = any(mark in marks for mark in task.position.sheet.marks.values())
    if (marks and decision.status in SUCCESSFUL) or (shared and decision.status in RETIRED):
        decision = Decision("step_failed", "unresolved", marks[0].error)
    elif item.sheet.held_back and decision.status in SUCCESSFUL:
        missed = f"step '{item.sheet.held_back}' was held back by the failure of another item"
        decision = Decision("step_held_back", "unresolved", missed)
    rule, status, reason = decision
    cycle = item.finalized_in = task.position.cycle
    item.finalized_at, item.sheet.starts_over = task.tick(), False
    turn.emit(
        "item_finalize_evaluated", item, cycle=cycle, rule_id=rule, status=status, reason=reason
    )
    is_failing = status in FAILING or (marks and status not in RETIRED)
    error = marks[0].error if marks else f"{rule}: {reason}"
    items.set_status(turn, item, status, error if is_failing else None)
    breakers.count_failures(turn, item)
    attention.note_finalized(turn, item)
    if not item.failing:
        _let_go(turn, item)


def _decide(facts: Facts) -> Decision:
    rules, (status, _) = facts.task.plan.workflow.finalize.rules, facts.standing.set_status
    for rule in rules:
        try:
            if facts.hold(rule.when, "finalize"):
                return Decision(rule.id, rule.status, rule.reason or rule.when)
        except ExpressionError as error:
            return Decision(rule.id, "unresolved", f"the rule could not be evaluated: {error}")
    # To meet none of the rules is a failure, which is not for an agent to excuse.
    if (opinion := facts.standing.opinion) and (opinion.status in FAILING or not rules):
        said = f"step '{opinion.step}' marked it {opinion.status}: {opinion.summary}"
        return Decision("set_by_agent", opinion.status, said.removesuffix(": "))
    if status:
        return Decision("set_by_step", status, f"a step set the status {status}")
    if rules:
        return Decision("no_rule_matched", "unresolved", "no finalize rule matched")
    case = _Case(facts)
    return next(decision for decision, holds in _BUILT_IN if holds(case))


def _let_go(turn: Turn, item: Item) -> None:
    plan, loop = turn.task.plan, turn.task.plan.workflow.loop
    item.sits_out = loop.mode == "infinite" and loop.stops_when_resolved and item.sheet.has_run
    # Should the item run again, its steps make their variables anew, but nothing else does.
    if loop.last_cycle == 1 and not (item.label or plan.metrics or plan.isolates_items):
        turn.forget_values(item)
