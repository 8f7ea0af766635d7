"""Workflow: steps in order, and the rules around them."""

from collections.abc import Iterator
from functools import cached_property
from typing import Annotated, ClassVar, Literal, NamedTuple, get_args

from pydantic import Field

from orchestrator_core.manifests.dependencies import check_dependencies
from orchestrator_core.manifests.model import (
    Condition,
    Count,
    Model,
    Name,
    Positive,
    Status,
    Text,
    matching,
)
from orchestrator_core.manifests.policy import ExecutionProfile
from orchestrator_core.manifests.report import Path, Report
from orchestrator_core.manifests.safety import Safety
from orchestrator_core.manifests.step import SideEffectClass, Step, walk

MAX_STEPS = 10_000
UNBOUNDED_CYCLES = 100

_WHAT_A_STEP_DOES = ("mode", "command", "template", "capability")

BranchPrefix = Annotated[
    str,
    matching(
        r"(?!.*(\.\.|\.lock(/|$)))\w[\w.-]*(/\w[\w.-]*)*",
        "cannot begin a branch name",
        "Use letters, digits, `_`, `-`, `.` and `/`.",
    ),
]


class SideEffects(NamedTuple):
    kind: SideEffectClass
    is_declared: bool

    @property
    def strength(self) -> int:
        return get_args(SideEffectClass).index(self.kind)

    @property
    def is_replay_safe(self) -> bool:
        return self.kind != "non_idempotent_external"


class Convergence(Model):
    engine: Literal["cel"] = "cel"
    when: Condition
    reason: str | None = None


class LoopLimits(Model):
    max_cycles: Positive | None = None
    enabled: bool = True
    stop_when_no_unresolved: bool = True


class Loop(LoopLimits):
    mode: Literal["once", "fixed", "infinite"] = "once"
    guard: LoopLimits = LoopLimits()  # The same three fields may stand here.
    convergence_expr: list[Convergence] = []

    @property
    def last_cycle(self) -> int:
        limit = self.max_cycles or self.guard.max_cycles or UNBOUNDED_CYCLES
        return 1 if self.mode == "once" else limit

    @property
    def stops_when_resolved(self) -> bool:
        return self.stop_when_no_unresolved and self.guard.stop_when_no_unresolved

    @property
    def stops_by_itself(self) -> bool:
        """Whether the loop ends once no item is open, with no guard to say so."""
        is_enabled = self.enabled and self.guard.enabled
        return self.mode == "infinite" and is_enabled and self.stops_when_resolved

    def check(self, report: Report) -> None:
        for field in sorted(self.model_fields_set & self.guard.model_fields_set):
            if getattr(self, field) != getattr(self.guard, field):
                report.error("invalid_value", field, f"disagrees with `guard.{field}`", "Keep one.")
        if self.guard.max_cycles or report.is_faulty("guard"):
            return
        if self.mode == "fixed":
            self.require(report, "max_cycles", "for a fixed loop")
        elif self.mode == "infinite" and "max_cycles" not in self.model_fields_set:
            message = f"has no `max_cycles`, so it stops after {UNBOUNDED_CYCLES} cycles"
            report.warning("loop_unbounded", "mode", message, "Set `max_cycles`.")


class FinalizeRule(Model):
    id: Text
    engine: Literal["cel"] = "cel"
    when: Condition
    status: Status
    reason: str | None = None


class Finalize(Model):
    rules: list[FinalizeRule] = []


class ItemIsolation(Model):
    strategy: Literal["none", "git_worktree"] = "none"
    branch_prefix: BranchPrefix = "orchestrator-item"
    cleanup: Literal["after_workflow", "never"] = "after_workflow"


class DynamicStep(Model):
    id: Name
    step_type: Text
    description: str | None = None
    agent_id: Name | None = None
    template: Text | None = None  # A StepTemplate's name, or else the prompt itself.
    trigger: Condition | None = None
    priority: int = 0
    max_runs: Count | None = None


class Adaptive(Model):
    enabled: bool = False
    planner_agent: Name | None = None
    max_history: Annotated[int, Field(ge=0, le=1000)] = 10
    temperature: float = 0.7
    fallback_mode: Literal["soft_fallback", "fail_closed"] = "soft_fallback"

    def check(self, report: Report) -> None:
        if self.enabled:
            self.require(report, "planner_agent", "for adaptive planning")


class Workflow(Model):
    closed: ClassVar[bool] = True

    steps: Annotated[list[Step], Field(max_length=MAX_STEPS)]
    max_parallel: Positive = 1
    stagger_delay_ms: Count = 0
    loop: Loop = Loop()
    finalize: Finalize = Finalize()
    item_isolation: ItemIsolation = ItemIsolation()
    dynamic_steps: list[DynamicStep] = []
    adaptive: Adaptive = Adaptive()
    safety: Safety = Safety()

    def side_effects(
        self, step: Step, applied: "Workflow | None" = None, sandbox: ExecutionProfile | None = None
    ) -> SideEffects:
        """What running a step again may do. Undeclared, it may repeat an outside effect.

        A declaration in the workflow as it is now `applied` counts, while the step is the same.
        """
        if applied and type(step) is Step and step.id in applied._lineages:
            twin = applied._lineages[step.id][0]
            if all(getattr(twin, name) == getattr(step, name) for name in _WHAT_A_STEP_DOES):
                return applied.side_effects(twin, sandbox=sandbox)
        chains = self._lineages.get(step.id, [step])[1:] if type(step) is Step else []
        if step.behavior.side_effect_class:
            return SideEffects(step.behavior.side_effect_class, is_declared=True)
        if not step.starts_process:
            return SideEffects("none", is_declared=False)
        around = (chain.behavior.side_effect_class for chain in chains)
        declared = next(filter(None, around), self.safety.side_effect_class)
        if not declared and sandbox and sandbox.keeps_to_workspace:
            return SideEffects("workspace_only", is_declared=False)
        return SideEffects(declared or "non_idempotent_external", is_declared=bool(declared))

    def profile_of(self, step: Step) -> str:
        """Its own, or that of the nearest chain around it."""
        lineage = self._lineages.get(step.id, [step]) if type(step) is Step else [step]
        return next(filter(None, (each.execution_profile for each in lineage)), "host")

    @cached_property
    def _lineages(self) -> dict[str, list[Step]]:
        """Each step, and the chains that it is in, from the inside out."""
        found = {step.id: [step] for step in self.steps}
        for _, step in walk(self.steps):
            found |= {child.id: [child, *found[step.id]] for child in step.chain_steps}
        return found

    def enabled_steps(self) -> Iterator[tuple[Path, Step]]:
        """With the children of chains."""
        return walk(self.steps, ("steps",), only_enabled=True)

    def conditions(self) -> Iterator[tuple[Path, str]]:
        """The expressions that read variables."""
        found: list[tuple[Path, str | None]] = [
            ((*at, "prehook", "when"), step.prehook.when)
            for at, step in self.enabled_steps()
            if step.prehook
        ]
        for index, rule in enumerate(self.finalize.rules):
            found.append((("finalize", "rules", index, "when"), rule.when))
        for index, each in enumerate(self.loop.convergence_expr):
            found.append((("loop", "convergence_expr", index, "when"), each.when))
        for index, extra in enumerate(self.dynamic_steps):
            found.append((("dynamic_steps", index, "trigger"), extra.trigger))
        return ((path, text) for path, text in found if text)

    def check(self, report: Report) -> None:
        if not any(step.enabled for step in self.steps) and not report.is_faulty("steps"):
            report.error("empty_workflow", "steps", "has no enabled step", "Add or enable one.")
        ids = [((*at, "id"), step.id) for at, step in walk(self.steps, ("steps",))]
        if len(ids) > MAX_STEPS:
            message = f"has more than {MAX_STEPS:,} steps, counting those in chains"
            report.error("invalid_value", "steps", message, "Split the workflow.")
        extras = [(("dynamic_steps", n, "id"), e.id) for n, e in enumerate(self.dynamic_steps)]
        report.unique("duplicate_step_id", [*ids, *extras])
        if not report.is_faulty("steps"):
            check_dependencies(self.steps, report)
            self._check_set_up(report)
            self._check_filters({step_id for _, step_id in ids}, report)
            if self.safety.profile == "self_referential_probe":
                self._check_probe(report)

    def _check_set_up(self, report: Report) -> None:
        is_gated = False
        for at, step in self.enabled_steps():
            is_gated |= step.mode == "approval"
            if is_gated and step.mode == "init_once" and step in self.steps:
                message = "would run first, although it is written after an approval"
                report.error("invalid_value", at, message, "Move it up, or drop `init_once`.")

    def _check_filters(self, ids: set[str], report: Report) -> None:
        for index, invariant in enumerate(self.safety.invariants):
            for step_id in invariant.checkpoint_filter.steps:
                if step_id not in ids:
                    at = ("safety", "invariants", index, "checkpoint_filter")
                    message = f"names the step {step_id!r:.60}, which is not in this workflow"
                    report.warning("unknown_reference", at, message, "Correct or remove it.")

    def _check_probe(self, report: Report) -> None:
        """A probe tries the machinery out on the orchestrator's own source, and does no more."""

        def refuse(path: Path, message: str) -> None:
            remedy = "Change that, or use `safety.profile: standard`."
            report.error("self_ref.probe_shape", path, f"{message} in a probe", remedy)

        if self.loop.mode != "once":
            refuse(("loop", "mode"), "must be `once`")
        if self.safety.checkpoint_strategy != "git_tag":
            refuse(("safety", "checkpoint_strategy"), "must be `git_tag`")
        for at, step in self.enabled_steps():
            is_plain = step.mode == "command" and step.role in (None, "implement")
            if step.effective_scope != "task" or not (is_plain or step.mode == "self_test"):
                refuse(at, "must be a task-scoped `self_test`, or a command with no QA role,")
