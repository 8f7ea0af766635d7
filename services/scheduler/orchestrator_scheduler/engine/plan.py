"""What a task will do. It is frozen at creation: a later apply or delete does not alter it."""

from dataclasses import dataclass
from functools import cached_property
from itertools import groupby

from orchestrator_core.expressions import compile_expression
from orchestrator_core.manifests.step import Scope, Step
from orchestrator_core.manifests.workflow import Workflow
from orchestrator_core.manifests.workspace import Workspace
from orchestrator_core.templates import PREVIOUS_OUTPUT, names_in


@dataclass(frozen=True)
class Segment:
    scope: Scope
    start: int
    stop: int
    max_parallel: int = 1
    stagger_secs: float = 0
    is_init: bool = False  # The `init_once` steps, which come before the cycle.


@dataclass(frozen=True)
class Plan:
    workflow: Workflow  # With only the steps that will run.
    workspace: Workspace
    goal: str
    prompts: dict[str, str]  # By template name.
    variables: dict[str, str]  # From `--set`.
    target_files: list[str]
    path: str | None = None  # PATH, if the task brought its own.

    @cached_property
    def steps(self) -> list[Step]:
        """In the order they run: `init_once` steps first, wherever they are written."""
        return sorted(self.workflow.steps, key=lambda step: not is_init(step))

    @cached_property
    def step_by_id(self) -> dict[str, Step]:
        return {step.id: step for step in self.steps}

    @cached_property
    def roles(self) -> frozenset[str | None]:
        return frozenset(step.role for step in self.steps)

    @cached_property
    def segments(self) -> list[Segment]:
        """The last is always an item segment, empty if need be: items are finalized at its end."""
        segments, start = [], 0
        for (scope, _), group in groupby(
            self.steps, lambda step: (step.effective_scope, is_init(step))
        ):
            steps = list(group)
            segments.append(self._segment(scope, start, steps))
            start += len(steps)
        if segments[-1].scope == "task":
            segments.append(Segment("item", start, start))
        return segments

    @property
    def first_item_step(self) -> Step | None:
        return next((step for step in self.steps if step.effective_scope == "item"), None)

    @property
    def scans_for_items(self) -> bool:
        """Whether the items are the documents under `qa_targets`."""
        if self.target_files or "ticket_paths" in self.variables or not self.first_item_step:
            return False
        fixes = any(step.role == "fix" and step.effective_scope == "item" for step in self.steps)
        return "qa" in self.roles or not fixes

    def reads_output_of(self, step: Step) -> bool:
        """Output can be large and is not masked, so it is kept only if something may read it."""
        readers = {f"{step.id}_output", *PREVIOUS_OUTPUT, "vars", "context"}
        is_named = not readers.isdisjoint(self._names)
        return is_named or bool(step.behavior.captures) or step.id in self._before_agent

    @cached_property
    def _names(self) -> frozenset[str]:
        """What commands and conditions read."""
        names = [names_in(step.command) for step in self.steps if step.command]
        names += [compile_expression(text).names for _, text in self.workflow.conditions()]
        return frozenset(name.removesuffix("_path") for each in names for name in each)

    @cached_property
    def _before_agent(self) -> frozenset[str]:
        """Agents are not frozen with the plan, so one might read anything that it can see."""
        seen: set[str] = set()
        scopes_read: set[Scope] = set()
        for step in reversed(self.steps):
            if step.effective_scope in scopes_read:
                seen.add(step.id)
            if not step.command:
                scopes_read |= {"task", step.effective_scope}
        return frozenset(seen)

    def _segment(self, scope: Scope, start: int, steps: list[Step]) -> Segment:
        stop = start + len(steps)
        if scope == "task":
            return Segment(scope, start, stop, is_init=is_init(steps[0]))
        width = steps[0].max_parallel or self.workflow.max_parallel
        stagger_ms = steps[0].stagger_delay_ms
        if stagger_ms is None:
            stagger_ms = self.workflow.stagger_delay_ms
        return Segment(scope, start, stop, width, stagger_ms / 1000 if width > 1 else 0)


def is_init(step: Step) -> bool:
    return step.effective_builtin == "init_once"
