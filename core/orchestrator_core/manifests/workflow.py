"""Workflow: steps in order, and the rules around them."""

from collections.abc import Iterator
from typing import Annotated, ClassVar, Literal

from pydantic import Field

from orchestrator_core.manifests.model import Condition, Count, Model, Positive, Status, Text
from orchestrator_core.manifests.report import Path, Report
from orchestrator_core.manifests.step import SideEffectClass, Step

MAX_STEPS = 10_000


class Loop(Model):
    mode: Literal["once"] = "once"
    max_cycles: Positive | None = None
    enabled: bool = True
    stop_when_no_unresolved: bool = True


class FinalizeRule(Model):
    id: Text
    engine: Literal["cel"] = "cel"
    when: Condition
    status: Status
    reason: str | None = None


class Finalize(Model):
    rules: list[FinalizeRule] = []


class Safety(Model):
    closed: ClassVar[bool] = True

    step_timeout_secs: Positive = 1800
    stall_timeout_secs: Positive = 900
    side_effect_class: SideEffectClass | None = None
    max_consecutive_failures: Positive = 3
    max_item_step_failures: Positive = 3
    min_cycle_interval_secs: Count = 60
    max_spawned_tasks: Count = 10
    max_spawn_depth: Count = 3
    spawn_cooldown_seconds: Count = 0
    binary_snapshot: bool = False


class Workflow(Model):
    closed: ClassVar[bool] = True

    steps: Annotated[list[Step], Field(max_length=MAX_STEPS)]
    max_parallel: Positive = 1
    stagger_delay_ms: Count = 0
    loop: Loop = Loop()
    finalize: Finalize = Finalize()
    safety: Safety = Safety()

    def is_replay_safe(self, step: Step) -> bool:
        """Whether running the step again can repeat no outside effect. Undeclared, it can."""
        declared = step.behavior.side_effect_class or self.safety.side_effect_class
        return declared not in (None, "non_idempotent_external")

    def conditions(self) -> Iterator[tuple[Path, str]]:
        for index, step in enumerate(self.steps):
            if step.prehook and step.prehook.when:
                yield ("steps", index, "prehook", "when"), step.prehook.when
        for index, rule in enumerate(self.finalize.rules):
            if rule.when:
                yield ("finalize", "rules", index, "when"), rule.when

    def check(self, report: Report) -> None:
        if not any(step.enabled for step in self.steps) and not report.is_faulty("steps"):
            report.error("empty_workflow", "steps", "has no enabled step", "Add or enable one.")
        seen = set()
        for index, step in enumerate(self.steps):
            if step.id and step.id in seen:
                message = f"'{step.id}' is the id of an earlier step"
                report.error("duplicate_step_id", ("steps", index, "id"), message, "Rename one.")
            seen.add(step.id)
