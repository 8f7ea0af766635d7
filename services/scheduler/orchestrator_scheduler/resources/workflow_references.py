"""What a workflow needs of the rest of its project."""

from orchestrator_core.expressions import compile_expression
from orchestrator_core.manifests.agent import Agent
from orchestrator_core.manifests.policy import ExecutionProfile
from orchestrator_core.manifests.report import Path, Report
from orchestrator_core.manifests.step import Step, walk
from orchestrator_core.manifests.workflow import Workflow
from orchestrator_core.templates import ENGINE_OWNED, OVERRIDABLE, SET_BY_BUILTINS
from orchestrator_scheduler.engine.conditions import FACTS
from orchestrator_scheduler.resources.requirements import check_requirements
from orchestrator_scheduler.resources.view import ProjectView

# With an error in one of these, we cannot know whether a step needs an agent, or which.
_MODE_FIELDS = ("id", "type", "required_capability", "command", "builtin", "chain_steps")


def check_workflow(workflow: Workflow, view: ProjectView, report: Report) -> None:
    for path, step in workflow.enabled_steps():
        at = ("spec", *path)
        if step.execution_profile not in (None, "host", *view.specs(ExecutionProfile)):
            report.error(
                "unknown_reference",
                (*at, "execution_profile"),
                f"names no ExecutionProfile of project {view.project}",
                f"Apply a profile named '{step.execution_profile}', or use `host`.",
            )
        for index, action in enumerate(step.behavior.post_actions):
            if (
                action.workflow
                and action.inherit.project
                and action.workflow not in view.specs(Workflow)
            ):
                where = (*at, "behavior", "post_actions", index, "workflow")
                message = f"names no Workflow of project {view.project}"
                report.warning(
                    "workflow_not_found", where, message, "Apply it before this step runs."
                )
        if step.mode == "agent" and not any(report.is_faulty((*at, f)) for f in _MODE_FIELDS):
            _check_agent_step(step, at, view, report)
            profile = view.specs(ExecutionProfile).get(step.execution_profile or "")
            check_requirements(step, at, view.specs(Agent), profile, report)
    for index, extra in enumerate(workflow.dynamic_steps):
        at = ("spec", "dynamic_steps", index)
        if extra.agent_id:
            _require_agent(extra.agent_id, extra.step_type, (*at, "agent_id"), view, report)
        elif extra.step_type and extra.trigger:
            _require_capability(extra.step_type, (*at, "step_type"), view, report)
    if workflow.adaptive.enabled and (planner := workflow.adaptive.planner_agent):
        _require_agent(
            planner, "adaptive_plan", ("spec", "adaptive", "planner_agent"), view, report
        )


def check_conditions(workflow: Workflow, report: Report) -> None:
    known = {*FACTS, *provided_names(workflow)}
    for path, condition in workflow.conditions():
        for name in sorted(compile_expression(condition).names - known):
            message = f"uses `{name}`, which is neither built in nor captured by a step"
            remedy = f"Check the spelling, or pass it with `--set {name}=...`."
            report.warning("cel_unknown_variable", ("spec", *path), message, remedy)


def provided_names(workflow: Workflow) -> set[str]:
    """The variables that a task of this workflow can have without `--set`."""
    names = {"diff", *ENGINE_OWNED, *OVERRIDABLE, *SET_BY_BUILTINS}
    names.update(f"{each.id}_output" for each in workflow.dynamic_steps)
    names.update(each.capture_as for each in workflow.safety.invariants if each.capture_as)
    for _, step in walk(workflow.steps):
        names.update([f"{step.id}_output"], (capture.var for capture in step.behavior.captures))
        for action in step.behavior.post_actions:
            names.update(action.mapping.vars if action.mapping else ())
    return names


def _check_agent_step(step: Step, at: Path, view: ProjectView, report: Report) -> None:
    field = "required_capability" if step.required_capability else "type" if step.type else "id"
    _require_capability(step.capability, (*at, field), view, report)
    if step.template and step.template not in view.templates:
        report.warning(
            "template_not_found",
            (*at, "template"),
            f"names no StepTemplate of project {view.project}",
            f"Apply a template named '{step.template}' before you create a task.",
        )


def _require_capability(capability: str, at: Path, view: ProjectView, report: Report) -> None:
    if capability not in view.capabilities and not view.agents_unclear:
        report.error(
            "capability_no_agent",
            at,
            f"needs the capability '{capability}', which no agent of project {view.project} has",
            "Add it to an Agent's `capabilities`, or give the step a `command`.",
        )


def _require_agent(name: str, capability: str, at: Path, view: ProjectView, report: Report) -> None:
    agent = view.specs(Agent).get(name)
    if agent is None:
        message = f"names no Agent of project {view.project}"
        report.error("unknown_reference", at, message, f"Apply an agent named '{name}'.")
    elif capability and capability not in agent.capabilities and not view.agents_unclear:
        message = f"names the agent '{name}', which lacks the capability '{capability}'"
        report.error("capability_no_agent", at, message, "Add it to the agent's `capabilities`.")
