"""From a request to a task that is not stored yet: its workspace, its steps, and their prompts."""

import time
import uuid
from dataclasses import dataclass, replace
from typing import NoReturn

from orchestrator_bus.errors import Code, OrchestratorError
from orchestrator_bus.operations.tasks import TaskRequest
from orchestrator_core.manifests.dependencies import narrow
from orchestrator_core.manifests.kinds import KINDS, StepTemplate
from orchestrator_core.manifests.policy import ExecutionProfile
from orchestrator_core.manifests.step import Step
from orchestrator_core.manifests.workflow import Workflow
from orchestrator_core.manifests.workspace import Workspace
from orchestrator_core.projects import DEFAULT_PROJECT, SYSTEM_PROJECT
from orchestrator_core.templates import ENGINE_OWNED, IDENTIFIER
from orchestrator_core.times import format_time
from orchestrator_scheduler.engine.effects import Spawn
from orchestrator_scheduler.engine.plan import Plan, needs_agent
from orchestrator_scheduler.engine.self_reference import unmet_rules
from orchestrator_scheduler.engine.spawning import inherited_limits
from orchestrator_scheduler.engine.state import Task
from orchestrator_scheduler.resources.catalog import Catalog, Spec
from orchestrator_scheduler.resources.view import ProjectView
from orchestrator_scheduler.tasks import task_workspaces

_MAX_VARIABLE_BYTES = 8 * 2**20


@dataclass
class Draft:
    name: str
    project: str
    workspace: str
    workflow: str
    plan: Plan

    def to_task(self) -> Task:
        return Task(str(uuid.uuid4()), self.project, self.workspace, self.workflow, self.plan)


def draft(view: ProjectView, request: TaskRequest, path: str | None = None) -> Draft:
    project = view.project
    check_request(project, request)
    if not view.documents:
        view.catalog.require_project(project)
    workspace_name, workspace = _resolve(view, Workspace, request.workspace)
    if request.base and not workspace.is_isolated:
        message = f"--base needs a branch, and workspace '{workspace_name}' gives its tasks none"
        _refuse(message, "Give it `isolation: git_worktree`, or leave out --base.")
    if request.template:
        workflow_name, name = f"_ephemeral:{request.template}", f"run:{request.template}"
        workflow = Workflow(steps=[_direct_step(view, request, request.template)])
    else:
        workflow_name, workflow = _resolve(view, Workflow, request.workflow)
        name = f"{workflow_name} {format_time(time.time())[:19]}Z"
    # The rules are about the workflow as a whole, whichever of its steps are chosen.
    for rule, lack in unmet_rules(workspace, workflow).items():
        _refuse(f"[{rule}] workflow '{workflow_name}' cannot run here: {lack}", "Change that.")
    workflow = workflow.model_copy(update={"steps": _narrow(workflow, request.steps)})
    named = {step.execution_profile for _, step in workflow.enabled_steps()} - {None, "host"}
    profiles = dict(_resolve(view, ExecutionProfile, each) for each in named)
    plan = Plan(
        workflow,
        workspace,
        goal=request.variables.get("goal", "") if request.goal is None else request.goal,
        prompts=_prompts(view, workflow),
        variables=request.variables,
        target_files=request.target_files,
        sandboxes={name: each for name, each in profiles.items() if each.mode == "sandbox"},
        path=path,
        base=request.base,
        is_based_on_task="orchestrator/" in (request.base or ""),
    )
    if workspace.kind == "task":
        plan = task_workspaces.settle_in(plan, view.catalog.file_sharing)
    return Draft(request.name or name, project, workspace_name, workflow_name, plan)


def child(catalog: Catalog, parent: Task, spawn: Spawn) -> Draft:
    inherit = spawn.action.inherit
    request = TaskRequest(
        name=spawn.name.replace("\0", "")[:1000],
        goal=spawn.goal,
        workspace=parent.workspace if inherit.workspace else None,
        workflow=spawn.workflow or parent.workflow,
        target_files=parent.plan.target_files if inherit.target_files else [],
    )
    view = ProjectView(catalog, parent.project if inherit.project else DEFAULT_PROJECT)
    made = draft(view, request, parent.plan.path)
    limits = inherited_limits(parent.plan.workflow.safety, made.plan.workflow.safety)
    workflow = made.plan.workflow.model_copy(update={"safety": limits})
    ours, theirs = parent.plan.workspace, made.plan.workspace
    base = parent.branch if theirs.is_isolated and theirs.work_dir == ours.work_dir else None
    plan = replace(made.plan, workflow=workflow, depth=parent.plan.depth + 1)
    return replace(made, plan=replace(plan, base=base, is_based_on_task=bool(base)))


def check_request(project: str, request: TaskRequest) -> None:
    if project == SYSTEM_PROJECT:
        _refuse(f"project {SYSTEM_PROJECT} runs no tasks", "Use another project.")
    if request.template and (request.workflow or request.steps):
        _refuse("--template runs without a workflow", "Leave out --workflow and --step.")
    if not request.template and (request.capability or request.profile):
        _refuse("--agent-capability and --profile need --template", "Add it, or leave them out.")
    for name, value in [("goal", request.goal or ""), *request.variables.items()]:
        if not IDENTIFIER.fullmatch(name):
            _refuse(f"{name!r:.60} is not a variable name", "Use letters, digits and underscores.")
        if name in ENGINE_OWNED:
            _refuse(f"the engine sets {name} itself", "Give the variable another name.")
        if "\0" in value or len(value.encode()) > _MAX_VARIABLE_BYTES:
            limit = f"{name} holds a NUL or is larger than {_MAX_VARIABLE_BYTES >> 20} MiB"
            _refuse(limit, "Put it in a file, and pass the path.")


def _prompts(view: ProjectView, workflow: Workflow) -> dict[str, str]:
    wanted = {each.template for each in workflow.dynamic_steps}
    for _, step in workflow.enabled_steps():
        if step.template and needs_agent(step):
            wanted.add(step.template)
            if step.template not in view.templates:
                raise OrchestratorError(
                    Code.TEMPLATE_NOT_FOUND,
                    f"step '{step.id}' needs the StepTemplate '{step.template}'",
                    f"Apply it to project {view.project}.",
                )
    # An adaptive planner may name any of them.
    is_any = workflow.adaptive.enabled
    return {name: each.prompt for name, each in view.templates.items() if is_any or name in wanted}


def _resolve(view: ProjectView, model: type[Spec], named: str | None) -> tuple[str, Spec]:
    """The one that is named; else the project's only one; else the one called `default`."""
    kind, specs = KINDS[model.__name__], view.specs(model)
    if named:
        if named not in specs:
            view.catalog.get(view.project, kind, named)  # Which says that it is not there.
    elif not specs:
        remedy = (
            f"Apply a manifest with a {kind.name} to project {view.project}, or pass --project."
        )
        _refuse(f"project has no {kind.plural} configured", remedy)
    elif len(specs) > 1 and "default" not in specs:
        message = (
            f"multiple {kind.plural} exist in project; specify --{kind.name.lower()} explicitly"
        )
        _refuse(message, f"Choose from: {', '.join(sorted(specs))}")
    name = named or ("default" if "default" in specs else next(iter(specs)))
    return name, specs[name]


def _narrow(workflow: Workflow, wanted: list[str]) -> list[Step]:
    enabled = {step.id: step for step in workflow.steps if step.enabled}
    for step_id in wanted:
        if step_id not in enabled:
            available = ", ".join(enabled)
            _refuse(f"unknown step id '{step_id}' in --step filter; available steps: {available}")
    return narrow(workflow.steps, set(wanted or enabled))


def _direct_step(view: ProjectView, request: TaskRequest, template: str) -> Step:
    _resolve(view, StepTemplate, template)
    if request.profile not in (None, "host"):
        _resolve(view, ExecutionProfile, request.profile)
    capability = request.capability or template
    if capability not in view.capabilities:
        message = f"no agent of project {view.project} has the capability '{capability}'"
        _refuse(message, "Name one that an agent has with --agent-capability.")
    return Step(
        id=template,
        required_capability=capability,
        template=template,
        execution_profile=request.profile,
        scope="item" if request.target_files else "task",
    )


def _refuse(message: str, remedy: str = "") -> NoReturn:
    raise OrchestratorError(Code.INVALID_ARGUMENT, message, remedy)
