"""One step of a workflow, and what follows from its id and capability."""

import difflib
from typing import Annotated, Any, ClassVar, Literal

from orchestrator_core.manifests.model import (
    Condition,
    Count,
    Identifier,
    Model,
    Name,
    Positive,
    Status,
    Text,
    matching,
)
from orchestrator_core.manifests.report import Report
from orchestrator_core.manifests.support import UNSUPPORTED_BUILTINS
from orchestrator_core.templates import ENGINE_OWNED

Scope = Literal["task", "item"]
Role = Literal["qa", "fix", "retest", "build", "test", "implement"]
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

JsonPath = Annotated[
    str,
    matching(
        r"(\$|[\w-]+)(\.[\w-]+|\['[^'\\]*'\]|\[-?\d{1,9}\]|\[\*\])*",
        "is not a JSON path",
        "Write `$` and then any of `.key`, `['key']`, `[0]` and `[*]`.",
    ),
]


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
        if self.action not in ("continue", "") and not (self.status or report.is_faulty("status")):
            remedy = "Add the item status to set, such as `status: unresolved`."
            report.error("missing_field", "status", f"is required for {self.action}", remedy)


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


class Behavior(Model):
    on_failure: OnFailure | None = None  # Absent is not `continue`: only that tolerates a failure.
    on_success: OnSuccess | None = None
    captures: list[Capture] = []
    collect_artifacts: bool | None = None
    execution: Any = None
    side_effect_class: SideEffectClass | None = None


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
    template: Name | None = None
    execution_profile: Name | None = None
    max_parallel: Positive | None = None
    stagger_delay_ms: Count | None = None
    timeout_secs: Positive | None = None
    stall_timeout_secs: Positive | None = None
    prehook: Prehook | None = None
    behavior: Behavior = Behavior()

    @property
    def capability(self) -> str:
        return self.required_capability or self.builtin or self.type or self.id

    @property
    def effective_builtin(self) -> str | None:
        is_builtin = self.required_capability is None and self.capability in BUILTINS
        return self.capability if is_builtin else None

    @property
    def role(self) -> Role | None:
        return _ROLES.get(self.capability) or _ROLES.get(self.id)

    @property
    def effective_scope(self) -> Scope:
        if self.effective_builtin == "init_once":
            return "task"
        adapts = self.id in _ADAPTING_IDS and self.capability in _ITEM_IDS
        return self.scope or ("item" if adapts or self.id in _ITEM_IDS else "task")

    def check(self, report: Report) -> None:
        if self.builtin and self.required_capability:
            message = "cannot stand beside `required_capability`"
            report.error("step_semantic_conflict", "builtin", message, "Keep only one.")
        elif self.builtin and self.builtin not in BUILTINS:
            remedy = f"Use one of: {', '.join(BUILTINS)}."
            report.error("builtin_unknown", "builtin", f"{self.builtin!r:.60} is not known", remedy)
        elif self.enabled and self.effective_builtin in UNSUPPORTED_BUILTINS:
            report.error(
                "unsupported_feature",
                "builtin" if self.builtin else "type" if self.type else "id",
                f"names the builtin {self.capability}, which is not supported by this version",
                "Remove the step, or make it a command step with another name.",
            )

    @classmethod
    def unknown_key(cls, report: Report, key: str) -> None:
        safeguard = difflib.get_close_matches(key, ("prehook", "execution_profile"), cutoff=0.7)
        nested = "captures" if key == "capture" else key
        if key in _REMOVED:
            remedy = "Pass values on with `behavior.captures`."
            if report.at[key]:  # type: ignore[index]
                report.error("legacy_pipeline_variables_removed", key, "was removed", remedy)
        elif safeguard:
            remedy = f"Did you mean `{safeguard[0]}`?"
            report.error("unknown_field", key, "is not a known field", remedy)
        elif nested in (*Behavior.model_fields, "post_actions"):
            remedy = f"Move it to `behavior.{nested}`."
            report.warning("unknown_field", key, "is not a step field and is dropped", remedy)
        else:
            super().unknown_key(report, key)
