"""A workflow's limits, checkpoints and invariants."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal

from pydantic import BeforeValidator, ConfigDict, Field, ValidationInfo, field_validator

from orchestrator_core.manifests.budget import Budget
from orchestrator_core.manifests.model import Condition, Count, Identifier, Model, Positive, Text
from orchestrator_core.manifests.report import Report
from orchestrator_core.manifests.step import SideEffectClass
from orchestrator_core.templates import ENGINE_OWNED

Moment = Literal["before_cycle", "after_implement", "before_restart", "before_complete"]


class Probe(Model):
    closed: ClassVar[bool] = True

    command: Text | None = None
    expect: str | None = None
    expect_exit: int | None = None

    @field_validator("expect", mode="before")
    @classmethod
    def _as_written(cls, value: Any, info: ValidationInfo) -> Any:
        return info.context.at.spellings.get("expect", value) if info.context else value


class CheckpointFilter(Model):
    closed: ClassVar[bool] = True

    steps: list[Text] = []


class Invariant(Model):
    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)
    closed: ClassVar[bool] = True
    spellings: ClassVar[Mapping[str, str]] = {"name": "id", "check": "probe"}

    id: Text
    description: str = ""
    probe: Probe = Field(default=Probe(), alias="check")  # `check` is a method of every model.
    command: Text | None = None
    expect_exit: int | None = None
    assert_expr: Condition | None = None
    capture_as: Identifier | None = None
    protected_files: list[Text] = []
    checkpoint_filter: CheckpointFilter = CheckpointFilter()
    check_at: list[Moment] | None = None
    on_violation: Literal["abort", "halt", "warn", "rollback"] = "abort"
    immutable: bool = True

    @property
    def effective_command(self) -> str | None:
        return self.probe.command or self.command

    @property
    def expected_exit(self) -> int:
        return self.probe.expect_exit or self.expect_exit or 0

    @classmethod
    def unknown_key(cls, report: Report, key: str) -> None:
        if key == "expect":
            report.error("unknown_field", key, "is not a known field", "Move it to `check.expect`.")
        else:
            super().unknown_key(report, key)

    def check(self, report: Report) -> None:
        for index, pattern in enumerate(self.protected_files):
            if re.search(r"\{.*,.*\}", pattern):
                at, remedy = ("protected_files", index), "Write one pattern for each choice."
                report.warning("no_effect", at, "has braces, which match only themselves", remedy)
        for field in ("command", "expect_exit"):
            if len({getattr(self, field), getattr(self.probe, field)} - {None}) > 1:
                report.error("invalid_value", field, f"disagrees with `check.{field}`", "Keep one.")
        if self.capture_as in ENGINE_OWNED:
            message = "is a name that the engine sets"
            report.error("invalid_value", "capture_as", message, "Use another.")
        if self.effective_command or any(map(report.is_faulty, ("check", "command"))):
            return
        needs_command = self.assert_expr or self.capture_as or self.probe.expect is not None
        if needs_command or not (self.protected_files or report.is_faulty("protected_files")):
            remedy = "Add `check.command`" + ("." if needs_command else ", or `protected_files`.")
            report.error("missing_field", "check", "has no command", remedy)


class Safety(Model):
    closed: ClassVar[bool] = True

    step_timeout_secs: Positive = 1800
    stall_timeout_secs: Positive = 900
    budget: Budget | None = None
    side_effect_class: SideEffectClass | None = None
    checkpoint_strategy: Annotated[
        Literal["none", "git_tag", "git_stash"], BeforeValidator(lambda value: value or "none")
    ] = "none"
    auto_rollback: bool = False
    max_consecutive_failures: Positive = 3
    max_item_step_failures: Positive = 3
    min_cycle_interval_secs: Count = 60
    max_spawned_tasks: Count = 10
    max_spawn_depth: Count = 3
    spawn_cooldown_seconds: Count = 0
    binary_snapshot: bool = False
    profile: Literal["standard", "self_referential_probe"] = "standard"
    invariants: list[Invariant] = []

    @property
    def invariants_roll_back(self) -> bool:
        return any(each.on_violation == "rollback" for each in self.invariants)

    @property
    def may_roll_back(self) -> bool:
        return self.takes_checkpoints and (self.auto_rollback or self.invariants_roll_back)

    @property
    def takes_checkpoints(self) -> bool:
        return self.checkpoint_strategy != "none" or self.invariants_roll_back

    def check(self, report: Report) -> None:
        report.unique(
            "invalid_value", ((("invariants", n), e.id) for n, e in enumerate(self.invariants))
        )
        if self.auto_rollback and not self.takes_checkpoints:
            remedy = "Set `checkpoint_strategy` to `git_stash` or `git_tag`."
            report.warning("no_effect", "auto_rollback", "has no checkpoint to go back to", remedy)
