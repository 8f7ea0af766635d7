"""What a task will do. It is frozen at creation: a later apply or delete does not alter it."""

from dataclasses import dataclass, field
from functools import cached_property
from itertools import groupby
from typing import Any, Literal

from orchestrator_bus.operations.sandbox import TaskHome
from orchestrator_bus.operations.workspaces import Furnishing
from orchestrator_core.expressions import compile_expression
from orchestrator_core.manifests.dependencies import waits_for
from orchestrator_core.manifests.policy import ExecutionProfile
from orchestrator_core.manifests.safety import Invariant
from orchestrator_core.manifests.step import Behavior, Prehook, Scope, Step, walk
from orchestrator_core.manifests.workflow import SideEffects, Workflow
from orchestrator_core.manifests.workspace import Workspace
from orchestrator_core.templates import PREVIOUS_OUTPUT, names_in

PLANNER = "adaptive:planner"
SETUP = "worktree:setup"

Stage = Literal["setup", "opening", "work", "closing", "ending"]


class ExtraStep(Step):
    """A step that is not among the workflow's `steps`."""

    purpose: Literal["dynamic", "planner", "invariant", "setup"]
    agent_id: str | None = None
    prompt: str | None = None


@dataclass
class Segment:
    stage: Stage
    scope: Scope = "task"
    steps: list[Step] = field(default_factory=list)
    max_parallel: int = 1
    stagger_secs: float = 0
    # With `depends_on`: for each step, the steps that it waits for, and those that wait for it.
    needs: list[list[int]] = field(default_factory=list)
    frees: list[list[int]] = field(default_factory=list)
    has_extras: bool = False  # Dynamic or adaptive steps follow its own.
    finalizes: bool = False


@dataclass(frozen=True)
class Plan:
    workflow: Workflow  # With only the top-level steps that will run.
    workspace: Workspace
    goal: str = ""
    prompts: dict[str, str] = field(default_factory=dict)  # By template name.
    variables: dict[str, str] = field(default_factory=dict)  # From `--set`.
    target_files: list[str] = field(default_factory=list)
    sandboxes: dict[str, ExecutionProfile] = field(default_factory=dict)  # Those in use, by name.
    home: TaskHome | None = None  # In a workspace of kind `task`.
    path: str | None = None  # PATH, if the task brought its own.
    depth: int = 0  # How many tasks it is descended from.
    base: str | None = None  # Where an isolated task's branch begins; by default at HEAD.
    is_based_on_task: bool = False  # `base` was another task's branch, before it became a commit.
    # If it goes on with the work of another task:
    line: str | None = None  # The first of those that share its directory.
    branch: str | None = None
    feedback: str = ""
    forebear: str | None = None  # The task that it resumes or follows up.

    @cached_property
    def segments(self) -> list[Segment]:
        steps = self.workflow.steps
        inits = [step for step in steps if step.mode == "init_once"]
        guards = [step for step in steps if step.guards and step.mode != "init_once"]
        others = (step for step in steps if step.mode != "init_once" and not step.guards)
        groups = groupby(others, lambda step: step.effective_scope)
        work = [self._segment(scope, list(group)) for scope, group in groups]
        with_items = [each for each in work if each.scope == "item"]
        # Items that the last segment generates have to be finalized too.
        if not with_items or work[-1].scope == "task" or _generates(work[-1].steps):
            work.append(self._segment("item", []))
        work[-1].finalizes = True
        (with_items or work)[-1].has_extras = self.has_extras
        return [
            Segment("setup", steps=inits),
            Segment("opening"),
            *work,
            Segment("closing", steps=guards),
            Segment("ending"),
        ]

    def index_of(self, stage: Stage) -> int:
        return next(index for index, each in enumerate(self.segments) if each.stage == stage)

    @cached_property
    def steps(self) -> list[Step]:
        """In the order they run, each chain before its children."""
        tops = [step for segment in self.segments for step in segment.steps]
        return [step for _, step in walk(tops, only_enabled=True)]

    @cached_property
    def order(self) -> dict[str, int]:
        return {step.id: index for index, step in enumerate(self.steps)}

    @cached_property
    def step_by_id(self) -> dict[str, Step]:
        steps = {step.id: step for step in (*self.steps, *self.dynamic_steps)}
        steps[PLANNER] = ExtraStep.model_construct(
            id="adaptive_plan",
            purpose="planner",
            agent_id=self.workflow.adaptive.planner_agent,
            behavior=Behavior(side_effect_class="none"),
        )
        if self.workspace.setup:
            steps[SETUP] = ExtraStep.model_construct(
                id=SETUP,
                purpose="setup",
                command=self.workspace.setup,
                behavior=Behavior(side_effect_class="workspace_only"),
            )
        for invariant in self.workflow.safety.invariants:
            steps[probe_id(invariant)] = ExtraStep.model_construct(
                id=probe_id(invariant),
                purpose="invariant",
                command=invariant.effective_command,
                behavior=Behavior(side_effect_class="none"),
            )
        return steps

    @cached_property
    def dynamic_steps(self) -> list[Step]:
        """Highest priority first. One without a trigger never runs."""
        ranked = sorted(self.workflow.dynamic_steps, key=lambda each: -each.priority)
        return [
            self.node_step(dict(each) | {"prehook": each.trigger})
            for each in ranked
            if each.trigger
        ]

    def node_step(self, node: dict[str, Any]) -> Step:
        """The step for a dynamic step, or for a node of an adaptive plan."""
        template, when = node.get("template"), node.get("prehook")
        return ExtraStep.model_construct(
            id=node["id"],
            purpose="dynamic",
            required_capability=node["step_type"],
            agent_id=node.get("agent_id"),
            prompt=template and self.prompts.get(template, template),
            prehook=Prehook.model_construct(when=when) if when else None,
        )

    def lineage(self, step: Step) -> list[Step]:
        """A step, and the chains that it is in, from the inside out."""
        parent = None if isinstance(step, ExtraStep) else self._parents.get(step.id)
        return [step, *self.lineage(parent)] if parent else [step]

    def gates_in(self, step: Step) -> list[Step]:
        """The approvals that a step is, or has in its chain."""
        if step.mode not in ("approval", "chain"):
            return []
        return [each for _, each in walk([step], only_enabled=True) if each.mode == "approval"]

    def profile_of(self, step: Step) -> str:
        is_own = step.id == SETUP and self._setup_sandbox
        return SETUP if is_own else self.workflow.profile_of(step)

    def sandbox_of(self, step: Step) -> ExecutionProfile | None:
        """None for a step that runs on the host."""
        if not self.sandboxes:
            return None
        return (
            self._setup_sandbox if step.id == SETUP else self.sandboxes.get(self.profile_of(step))
        )

    def side_effects(self, step: Step, applied: Workflow | None = None) -> SideEffects:
        return self.workflow.side_effects(step, applied, self.sandbox_of(step))

    @property
    def has_private_directory(self) -> bool:
        return bool(self.home and self.home.is_private)

    @property
    def has_own_directory(self) -> bool:
        """One that is made for its line, and removed after it."""
        return self.workspace.is_isolated or self.has_private_directory

    def prompt_of(self, step: Step) -> str:
        own = step.prompt if isinstance(step, ExtraStep) else self.prompts.get(step.template or "")
        return own or "{goal}"

    @property
    def has_extras(self) -> bool:
        return self.workflow.adaptive.enabled or bool(self.dynamic_steps)

    @property
    def furnishing(self) -> Furnishing:
        workspace = self.workspace
        return Furnishing(workspace.work_dir, workspace.copy_files, bool(workspace.setup))

    @property
    def isolates_items(self) -> bool:
        return self.workflow.item_isolation.strategy == "git_worktree"

    @cached_property
    def roles(self) -> frozenset[str | None]:
        return frozenset(step.role for step in self.steps)

    @cached_property
    def repeated_roles(self) -> frozenset[str | None]:
        repeated = (s for s in self.steps if all(each.repeatable for each in self.lineage(s)))
        return frozenset(step.role for step in repeated)

    @cached_property
    def metrics(self) -> list[str]:
        """The keys of result objects that `item_select` steps rank by."""
        configs = (step.item_select_config for step in self.steps if step.mode == "item_select")
        return [name for config in configs if config for name in config.metrics]

    @cached_property
    def uses_tickets(self) -> bool:
        if self.home:
            return False
        return self.workflow.adaptive.enabled or any(
            step.role in ("qa", "fix", "retest")
            or step.mode == "ticket_scan"
            or step.collects_artifacts
            or step.has_action("create_ticket", "scan_tickets")
            for step in (*self.steps, *self.dynamic_steps)
        )

    @cached_property
    def item_steps(self) -> list[Step]:
        tops = [step for each in self.segments if each.scope == "item" for step in each.steps]
        return [step for _, step in walk(tops, only_enabled=True)]

    @cached_property
    def item_source(self) -> Literal["target_files", "anchor", "tickets", "qa_targets"]:
        if self.target_files:
            return "target_files"
        if self.home or not self.item_steps or "ticket_paths" in self.variables:
            return "anchor"
        fixes = any(step.role == "fix" for step in self.item_steps)
        scans = any(step.mode == "ticket_scan" for step in self.steps)
        return "tickets" if "qa" not in self.roles and (fixes or scans) else "qa_targets"

    @property
    def generates_its_items(self) -> bool:
        """Whether `generate_items`, or a step with that tool, precedes the item-scoped steps."""
        before = self.steps[: self.order[self.item_steps[0].id]]
        return any(
            step.has_action("generate_items")
            or step.behavior.driverRequirements.toolHosting == "stdio"
            for step in before
        )

    def reads_output_of(self, step: Step) -> bool:
        """Output can be large and is not masked, so it is kept only if something may read it."""
        if self._reads_any_output or step.id in self._before_agent:
            return True
        own, *chains = self.lineage(step)
        is_captured = any(chain.behavior.captures for chain in chains)
        return is_captured or any(f"{each.id}_output" in self._names for each in (own, *chains))

    @cached_property
    def _setup_sandbox(self) -> ExecutionProfile | None:
        """`setup` runs the project's code, which a confined step may have written."""
        is_inherited = self.line or self.is_based_on_task
        earlier = self.steps
        if self.item_steps and self.workflow.loop.last_cycle == 1:
            earlier = earlier[: self.order[self.item_steps[0].id]]
        profiles = filter(None, (self.sandboxes.get(self.workflow.profile_of(e)) for e in earlier))
        precedes_items = self.isolates_items and any(
            e.fs_mode != "workspace_readonly" for e in profiles
        )
        if not self.sandboxes or not (is_inherited or precedes_items):
            return None
        readable = [path for each in self.sandboxes.values() for path in each.readable_paths]
        return ExecutionProfile(
            mode="sandbox",
            fs_mode="workspace_rw_scoped",
            writable_paths=["."],
            readable_paths=readable,
        )

    @cached_property
    def _parents(self) -> dict[str, Step]:
        return {child.id: step for step in self.steps for child in step.chain_steps}

    @cached_property
    def _names(self) -> frozenset[str]:
        """What commands, conditions and post actions read."""
        names = [compile_expression(text).names for _, text in self.workflow.conditions()]
        for step in self.steps:
            names.append(names_in(step.command or ""))
            names.append(names_in(step.approval.question))
            for action in step.behavior.post_actions:
                names += [names_in(action.goal or ""), frozenset([action.from_var or ""])]
        found = {name for each in names for name in each} | {*self.metrics}
        return frozenset(found | {name.removesuffix("_path") for name in found})

    @cached_property
    def _reads_any_output(self) -> bool:
        has_agents = any(map(needs_agent, self.steps))
        # In a loop or a graph, an agent may come after any step.
        is_in_order = self.workflow.loop.last_cycle == 1 and not any(s.needs for s in self.segments)
        is_named = not self._names.isdisjoint({*PREVIOUS_OUTPUT, "vars", "context"})
        return is_named or self.has_extras or (has_agents and not is_in_order)

    @cached_property
    def _before_agent(self) -> frozenset[str]:
        """Agents are not frozen with the plan, so one might read anything that it can see."""
        seen: set[str] = set()
        scopes_read: set[Scope] = {"item", "task"} if self._shares_item_values else set()
        for step in reversed(self.steps):
            scope = self.lineage(step)[-1].effective_scope
            if scope in scopes_read:
                seen.add(step.id)
                seen.update(chain.id for chain in self.lineage(step))
            if needs_agent(step):
                scopes_read |= {"task", scope}
        return frozenset(seen)

    @property
    def _shares_item_values(self) -> bool:
        """`item_select` hands its winner's variables to the task, and so to any agent."""
        return bool(self.metrics) and any(map(needs_agent, self.steps))

    def _segment(self, scope: Scope, steps: list[Step]) -> Segment:
        first = steps[0] if steps else Step(id="none")
        width = first.max_parallel or self.workflow.max_parallel
        if scope == "item":
            stagger_ms = first.stagger_delay_ms
            if stagger_ms is None:
                stagger_ms = self.workflow.stagger_delay_ms if steps else 0
            return Segment("work", scope, steps, width, stagger_ms / 1000 if width > 1 else 0)
        if all(step.depends_on is None for step in steps):
            return Segment("work", scope, steps)
        index = {step.id: at for at, step in enumerate(steps)}
        needs = [sorted({index[each] for each in ids}) for ids in waits_for(steps).values()]
        frees: list[list[int]] = [[] for _ in steps]
        for at, needed in enumerate(needs):
            for each in needed:
                frees[each].append(at)
        return Segment("work", scope, steps, self.workflow.max_parallel, needs=needs, frees=frees)


def needs_agent(step: Step) -> bool:
    return step.mode == "agent" or (step.mode == "init_once" and not step.command)


def probe_id(invariant: Invariant) -> str:
    return f"invariant:{invariant.id}"


def _generates(steps: list[Step]) -> bool:
    return any(step.has_action("generate_items") for _, step in walk(steps, only_enabled=True))
