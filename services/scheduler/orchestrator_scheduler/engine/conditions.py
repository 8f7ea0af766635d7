"""The names that CEL conditions can use, and their values for one lane."""

import json
import re
from collections.abc import Callable

from orchestrator_core.expression_limits import Meter
from orchestrator_core.expressions import MISSING, ExpressionError, compile_expression
from orchestrator_scheduler.engine import sandboxes
from orchestrator_scheduler.engine.effects import Turn
from orchestrator_scheduler.engine.standing import Standing
from orchestrator_scheduler.engine.state import Item
from orchestrator_scheduler.engine.variables import Variables

Fact = Callable[["Facts"], object]

FINALIZE = "finalize"  # Stands for the step while an item is finalized.

_INTEGER = re.compile(r"\s*-?[0-9]{1,18}\s*")
_DOUBLE = re.compile(r"\s*-?[0-9]+(\.[0-9]+)?([eE][-+]?[0-9]+)?\s*")


class Facts:
    def __init__(self, turn: Turn, item: Item | None, phase: str) -> None:
        self.turn = turn
        self.task = turn.task
        self.variables = Variables(turn.task, item, phase)
        self.standing = Standing(turn.task, self.variables.subject)
        self.overrides: dict[str, object] = {}

    def hold(self, condition: str, context: str | None = None) -> bool:
        """Evaluate a condition, or raise ExpressionError. With a context, that is an event."""
        meter = Meter()
        try:
            return compile_expression(condition).holds(self.lookup, meter)
        except ExpressionError as error:
            if context:
                about = {"context": context, "expression": condition, "error": str(error)}
                self.turn.emit("cel_error", self.variables.subject, **about)
            raise
        finally:
            self.turn.work += meter.work

    def lookup(self, name: str) -> object:
        if name in self.overrides:
            return self.overrides[name]
        if name in FACTS:
            return FACTS[name](self)
        text = self.variables.text(name)
        if text is None:
            return MISSING
        self.turn.work += len(text) / 200  # Parsing a list is most of that.
        return typed(text)

    def has_step(self, role: str) -> bool:
        """Whether this cycle has a step of the role: planned, or dynamic and run."""
        plan = self.task.plan
        planned = (
            plan.roles if self.task.is_first_pass(self.variables.item) else plan.repeated_roles
        )
        return role in planned or self.standing.ran(role)

    def active_tickets(self) -> int:
        """Tickets that were named with `--set` count for prehooks, or their fix would not run."""
        named = self.task.plan.variables.get("ticket_paths", "").split()
        is_prehook = self.variables.phase != FINALIZE
        return max(len(self.variables.tickets()), len(named) * is_prehook)


def typed(text: str) -> object:
    """A variable as the first type that fits: int, double, bool, list, string."""
    if _INTEGER.fullmatch(text):
        return int(text)
    if _DOUBLE.fullmatch(text):
        return float(text)
    if (word := text.strip()) in ("true", "false"):
        return word == "true"
    try:
        return json.loads(word) if word.startswith("[") else text
    except (ValueError, RecursionError):
        return text


def _of_denials(field: str) -> Fact:
    return lambda it: getattr(sandboxes.tally(it.task, it.variables.subject), field)


def _of_role(role: str, field: str) -> Fact:
    return lambda it: getattr(it.standing.role(role), field)


def _about_role(role: str) -> dict[str, Fact]:
    return {
        f"{role}_configured": lambda it: it.has_step(role),
        f"{role}_enabled": lambda it: it.has_step(role),
        f"{role}_ran": lambda it: it.standing.ran(role),
        f"{role}_skipped": lambda it: it.standing.skipped(role),
    }


FACTS: dict[str, Fact] = {
    "task_id": lambda it: it.task.id,
    "task_item_id": lambda it: it.variables.subject.id,
    "step": lambda it: it.variables.phase,
    "qa_file_path": lambda it: it.variables.text("qa_file_path"),
    "item_status": lambda it: it.standing.status or it.variables.subject.status,
    "task_status": lambda it: it.task.status,
    "cycle": lambda it: it.task.position.cycle,
    "build_errors": _of_role("build", "problems"),
    "test_failures": _of_role("test", "problems"),
    **{
        f"{role}_exit_code": _of_role(role, "exit_code")
        for role in ("qa", "fix", "retest", "build", "test", "self_test")
    },
    **{
        f"{role}_{score}": _of_role(role, score)
        for role in ("qa", "fix")
        for score in ("confidence", "quality_score")
    },
    "qa_failed": lambda it: it.standing.failed("qa"),
    "fix_required": lambda it: it.standing.failed("qa") or it.active_tickets() > 0,
    "active_ticket_count": Facts.active_tickets,
    "new_ticket_count": lambda it: it.variables.subject.sheet.new_tickets,
    "retest_new_ticket_count": _of_role("retest", "problems"),
    "fix_has_changes": _of_role("fix", "changed_code"),
    **_about_role("qa"),
    **_about_role("fix"),
    **_about_role("retest"),
    "qa_observed": lambda it: it.standing.role("qa").at > 0,
    "fix_success": lambda it: it.standing.role("fix").exit_code == 0,
    "retest_success": lambda it: it.standing.role("retest").exit_code == 0,
    "has_ticket_artifacts": lambda it: it.standing.artifacts("ticket") > 0,
    "has_code_change_artifacts": lambda it: it.standing.artifacts("code_change") > 0,
    "total_artifacts": lambda it: it.standing.artifacts(),
    "max_cycles": lambda it: it.task.plan.workflow.loop.last_cycle,
    "is_last_cycle": lambda it: it.task.position.cycle >= it.task.plan.workflow.loop.last_cycle,
    "self_referential_safe": lambda it: not it.variables.subject.is_unsafe,
    "self_referential_safe_scenarios": lambda it: it.variables.subject.safe_scenarios,
    "self_test_passed": _of_role("self_test", "passed"),
    "sandbox_denied_count": _of_denials("denials"),
    "last_sandbox_denied": _of_denials("is_last"),
    "last_sandbox_denial_reason": _of_denials("reason"),
    "vars": lambda it: it.variables.everything(),
    "context": lambda it: {name: it.lookup(name) for name in FACTS if name != "context"},
}
