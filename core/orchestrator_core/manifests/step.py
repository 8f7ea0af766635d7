"""One step of a workflow, and what follows from its id and capability."""

import difflib
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field

from orchestrator_core.manifests.actions import ItemSelect, JsonPath, PostAction
from orchestrator_core.manifests.model import (
    Condition,
    Count,
    Identifier,
    Model,
    Name,
    Positive,
    Status,
    Text,
)
from orchestrator_core.manifests.reader import Map, Seq
from orchestrator_core.manifests.report import Path, Report
from orchestrator_core.templates import ENGINE_OWNED

Scope = Literal["task", "item"]
Role = Literal["qa", "fix", "retest", "build", "test", "implement", "self_test"]
SideEffectClass = Literal[
    "none", "workspace_only", "idempotent_external", "non_idempotent_external"
]

BUILTINS = ("init_once", "ticket_scan", "item_select", "loop_guard", "self_test", "self_restart")

_ROLES: dict[str | None, Role] = {
    "qa": "qa",
    "qa_testing": "qa",
    "fix": "fix",
    "ticket_fix": "fix",
    "retest": "retest",
    "build": "build",
    "lint": "build",
    "test": "test",
    "implement": "implement",
}
_ITEM_IDS = {"qa", "qa_testing", "fix", "ticket_fix", "retest", "ticket_scan"}
# Steps with these ids take their scope from their capability.
_ADAPTING_IDS = {
    *("plan", "implement", "review", "build", "test", "lint", "git_ops", "qa_doc_gen"),
    *("doc_governance", "align_tests", "smoke_chain", "evaluate"),
}
_REMOVED = ("store_inputs", "store_outputs", "step_vars")


class Prehook(Model):
    closed: ClassVar[bool] = True

    engine: Literal["cel"] = "cel"
    when: Condition
    reason: str | None = None
    ui: Any = None
    extended: Any = None


class OnFailure(Model):
    action: Literal["continue", "set_status", "early_return"]
    status: Status | None = None

    def check(self, report: Report) -> None:
        if self.action not in ("continue", ""):
            self.require(report, "status", f"for {self.action}")


class OnSuccess(OnFailure):
    action: Literal["continue", "set_status"]


class Capture(Model):
    var: Identifier
    source: Literal["stdout", "stderr", "exit_code", "failed_flag", "success_flag"]
    json_path: JsonPath | None = None

    def check(self, report: Report) -> None:
        if self.var in ENGINE_OWNED:
            report.error("invalid_value", "var", "is a name that the engine sets", "Use another.")
        if self.json_path and self.source not in ("stdout", "stderr", ""):
            remedy = "Remove it, or capture stdout or stderr."
            report.error("invalid_value", "json_path", f"does not apply to {self.source}", remedy)


class DriverRequirements(Model):
    multiTurn: bool = False
    sessionResume: bool = False
    permissionEvents: bool = False
    toolHosting: Literal["none", "stdio", "http"] = "none"
    workspaceAccess: Literal["none", "read", "write"] = "write"


class Behavior(Model):
    on_failure: OnFailure | None = None  # Absent is not `continue`: only that tolerates a failure.
    on_success: OnSuccess | None = None
    captures: list[Capture] = []
    post_actions: list[PostAction] = []
    collect_artifacts: bool | None = None
    execution: Any = None
    side_effect_class: SideEffectClass | None = None
    driverRequirements: DriverRequirements = DriverRequirements()


class Retry(Model):
    closed: ClassVar[bool] = True

    max_attempts: Positive
    delay_secs: Annotated[float, Field(ge=0, le=86_400)] = 1
    backoff: Annotated[float, Field(ge=1, le=100)] = 2


class Approval(Model):
    closed: ClassVar[bool] = True

    question: Text = "May task {task_id} go on past step {phase}?"
    timeout_secs: Positive | None = None


class Step(Model):
    id: Name
    type: Text | None = None
    description: str | None = None
    enabled: bool = True
    repeatable: bool = True
    scope: Scope | None = None
    required_capability: Text | None = None
    builtin: Text | None = None
    command: Text | None = None
    chain_steps: list["Step"] = []
    template: Name | None = None
    execution_profile: Name | None = None
    tty: bool = False
    is_guard: bool | None = None
    max_parallel: Positive | None = None
    stagger_delay_ms: Count | None = None
    timeout_secs: Positive | None = None
    stall_timeout_secs: Positive | None = None
    cost_preference: Literal["performance", "quality", "balance"] = "balance"
    depends_on: list[Name] | None = None
    retry: Retry | None = None
    prehook: Prehook | None = None
    behavior: Behavior = Behavior()
    item_select_config: ItemSelect | None = None
    approval: Approval = Approval()

    @property
    def capability(self) -> str:
        return self.required_capability or self.builtin or self.type or self.id

    @cached_property
    def mode(self) -> str:
        """`chain`, the name of a builtin, `command` or `agent`."""
        if self.chain_steps:
            return "chain"
        if self.builtin == "approval":  # Only by this word, since `approval` is a common id.
            return "approval"
        if self.required_capability is None and self.capability in BUILTINS:
            return self.capability
        return "command" if self.command else "agent"

    @cached_property
    def role(self) -> Role | None:
        if self.mode == "self_test":
            return "self_test"
        if self.mode == "approval":
            return None
        return _ROLES.get(self.capability) or _ROLES.get(self.id)

    @property
    def guards(self) -> bool:
        return self.capability == "loop_guard" if self.is_guard is None else self.is_guard

    @property
    def effective_scope(self) -> Scope:
        if self.mode in ("init_once", "item_select") or self.guards:
            return "task"
        adapts = self.id in _ADAPTING_IDS and self.capability in _ITEM_IDS
        return self.scope or ("item" if adapts or self.id in _ITEM_IDS else "task")

    @property
    def collects_artifacts(self) -> bool:
        written = self.behavior.collect_artifacts
        return self.role in ("qa", "retest") if written is None else written

    @property
    def tolerates_failure(self) -> bool:
        return bool(self.behavior.on_failure and self.behavior.on_failure.action == "continue")

    @property
    def starts_process(self) -> bool:
        if self.mode == "self_restart":
            return bool(self.command)
        return self.mode not in ("chain", "ticket_scan", "item_select", "loop_guard", "approval")

    @property
    def returns_early(self) -> bool:
        if self.mode == "approval":
            return not self.tolerates_failure
        return bool(self.behavior.on_failure and self.behavior.on_failure.action == "early_return")

    def has_action(self, *types: str) -> bool:
        return any(action.type in types for action in self.behavior.post_actions)

    def check(self, report: Report) -> None:
        if self.builtin and self.required_capability:
            message = "cannot stand beside `required_capability`"
            report.error("step_semantic_conflict", "builtin", message, "Keep only one.")
        elif self.builtin not in (None, "approval", *BUILTINS):
            remedy = f"Use one of: approval, {', '.join(BUILTINS)}."
            report.error("builtin_unknown", "builtin", f"{self.builtin!r:.60} is not known", remedy)
        elif self.mode == "item_select":
            self.require(report, "item_select_config", "for item_select")
        self._check_approval(report)
        if self.tty and not self._has_process():
            remedy = "Remove it, or move it to a step with a command or an agent."
            report.error("invalid_value", "tty", "is set on a step that runs no process", remedy)
        if self.guards and any(each.has_action("generate_items") for _, each in walk([self])):
            message = "generates items after the cycle's have been finalized"
            report.error("invalid_value", (), message, "Move that to a step that is no guard.")
        for index, child in enumerate(self.chain_steps):
            if child.depends_on is not None:
                field = ("chain_steps", index, "depends_on")
                report.error("invalid_value", field, "does not apply inside a chain", "Remove it.")
        for at, child in walk(self.chain_steps, ("chain_steps",), only_enabled=True):
            if child.mode == "item_select" and self.scope == "item":
                message = "compares items, so it cannot run once for each"
                report.error("invalid_value", at, message, "Move it to a task-scoped step.")

    def _check_approval(self, report: Report) -> None:
        """Whatever is ignored here would leave a gate open, or a person waiting."""
        if self.builtin == "approval":
            for field in filter(vars(self).get, ("command", "chain_steps", "retry", "is_guard")):
                remedy = "Remove it, or move it to a step of its own."
                report.error("step_semantic_conflict", field, "is not for an approval", remedy)
            if self.timeout_secs:
                remedy = "Move it to `approval.timeout_secs`."
                report.error("invalid_value", "timeout_secs", "is for a process", remedy)
        elif "approval" in self.model_fields_set and not report.is_faulty("builtin"):
            message, remedy = "asks nobody by itself", "Give it a step with `builtin: approval`."
            report.error("step_semantic_conflict", "approval", message, remedy)

    def _has_process(self) -> bool:
        if self.mode == "self_restart":
            return bool(self.command)
        return self.mode in ("command", "agent", "init_once", "self_test")

    @classmethod
    def _known_fields(cls, data: Map, report: Report) -> dict[str, Any]:
        _refuse_removed(data, report)
        return super()._known_fields(data, report)

    @classmethod
    def unknown_key(cls, report: Report, key: str) -> None:
        safeguard = difflib.get_close_matches(
            key, ("prehook", "execution_profile", "approval"), cutoff=0.7
        )
        nested = "captures" if key == "capture" else key
        if safeguard:
            remedy = f"Did you mean `{safeguard[0]}`?"
            report.error("unknown_field", key, "is not a known field", remedy)
        elif nested in Behavior.model_fields:
            remedy = f"Move it to `behavior.{nested}`."
            report.warning("unknown_field", key, "is not a step field and is dropped", remedy)
        elif key not in _REMOVED:
            super().unknown_key(report, key)


def walk(
    steps: Sequence[Step], at: Path = (), *, only_enabled: bool = False
) -> Iterator[tuple[Path, Step]]:
    """Each step with its path, and after a chain its children."""
    for index, step in enumerate(steps):
        if step.enabled or not only_enabled:
            yield (*at, index), step
            children = (*at, index, "chain_steps")
            yield from walk(step.chain_steps, children, only_enabled=only_enabled)


def _refuse_removed(step: Map, report: Report) -> None:
    uses = [(key, step.lines[key]) for key in _REMOVED if step.get(key)]
    behavior = step.get("behavior")
    actions = behavior.get("post_actions") if isinstance(behavior, Map) else None
    if isinstance(actions, Seq):
        puts = [e for e in actions if isinstance(e, Map) and e.get("type") == "store_put"]
        uses += [("a store_put post-action", each.line) for each in puts]
        # Or the same mistake would be reported again, as an unknown type.
        actions[:] = [each for each in actions if each not in puts]
    for what, line in uses:
        report.error_on_line(
            "legacy_pipeline_variables_removed",
            line,
            f"step {step.get('id')!r:.260} uses {what}",
            "Call `orchestrator store get` or `orchestrator store put` from the step instead.",
        )
