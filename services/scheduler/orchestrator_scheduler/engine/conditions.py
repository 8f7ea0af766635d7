"""The names that CEL conditions can use, and their values for one lane."""

import json
import re
from collections.abc import Callable

from orchestrator_core.expressions import MISSING, compile_expression
from orchestrator_scheduler.engine.standing import Standing
from orchestrator_scheduler.engine.state import Item, Task
from orchestrator_scheduler.engine.variables import Variables

Fact = Callable[["Facts"], object]

_INTEGER = re.compile(r"\s*-?[0-9]{1,18}\s*")
_DOUBLE = re.compile(r"\s*-?[0-9]+(\.[0-9]+)?([eE][-+]?[0-9]+)?\s*")


class Facts:
    def __init__(self, task: Task, item: Item | None, phase: str) -> None:
        self.task = task
        self.variables = Variables(task, item, phase)
        self.standing = Standing(task, self.variables.subject)

    def hold(self, condition: str) -> bool:
        """Evaluate a condition, or raise ExpressionError."""
        return compile_expression(condition).holds(self._lookup)

    def _lookup(self, name: str) -> object:
        if name in FACTS:
            return FACTS[name](self)
        text = self.variables.text(name)
        return MISSING if text is None else typed(text)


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


def _constant(value: object) -> Fact:
    return lambda _: value


def _of_role(role: str, field: str) -> Fact:
    return lambda it: getattr(it.standing.role(role), field)


def _about_role(role: str) -> dict[str, Fact]:
    return {
        f"{role}_configured": lambda it: role in it.task.plan.roles,
        f"{role}_enabled": lambda it: role in it.task.plan.roles,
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
        for role in ("qa", "fix", "retest", "build", "test")
    },
    **{
        f"{role}_{score}": _of_role(role, score)
        for role in ("qa", "fix")
        for score in ("confidence", "quality_score")
    },
    "qa_failed": lambda it: it.standing.failed("qa"),
    "fix_required": lambda it: it.standing.failed("qa"),
    "fix_has_changes": _of_role("fix", "changed_code"),
    **_about_role("qa"),
    **_about_role("fix"),
    **_about_role("retest"),
    "qa_observed": lambda it: it.standing.role("qa").at > 0,
    "fix_success": _of_role("fix", "passed"),
    "retest_success": _of_role("retest", "passed"),
    "has_ticket_artifacts": lambda it: it.standing.artifacts("ticket") > 0,
    "has_code_change_artifacts": lambda it: it.standing.artifacts("code_change") > 0,
    "total_artifacts": lambda it: it.standing.artifacts(),
    # A task has one cycle, runs on the host in an ordinary workspace, and has no self test.
    "max_cycles": _constant(1),
    "is_last_cycle": _constant(True),
    "sandbox_denied_count": _constant(0),
    "last_sandbox_denied": _constant(False),
    "last_sandbox_denial_reason": _constant(None),
    "self_referential_safe": _constant(True),
    "self_referential_safe_scenarios": _constant([]),
    "self_test_passed": _constant(False),
    "self_test_exit_code": _constant(None),
    "vars": lambda it: it.variables.everything(),
    "context": lambda it: {name: fact(it) for name, fact in FACTS.items() if name != "context"},
}
