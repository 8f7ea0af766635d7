"""Creating a task: choosing its workspace and steps, and freezing them into a plan."""

import time
import uuid
from typing import NoReturn

from orchestrator_bus.errors import Code, OrchestratorError
from orchestrator_bus.operations.tasks import CreateTask, TaskChange
from orchestrator_core.manifests.agent import Agent
from orchestrator_core.manifests.kinds import KINDS, StepTemplate
from orchestrator_core.manifests.step import Step
from orchestrator_core.manifests.workflow import Workflow
from orchestrator_core.manifests.workspace import Workspace
from orchestrator_core.projects import DEFAULT_PROJECT, SYSTEM_PROJECT
from orchestrator_core.runtime.call import Call
from orchestrator_core.runtime.service import handles
from orchestrator_core.storage.writer import Batch
from orchestrator_core.templates import ENGINE_OWNED, IDENTIFIER
from orchestrator_core.times import format_time
from orchestrator_scheduler import counters
from orchestrator_scheduler.engine.inputs import Create
from orchestrator_scheduler.engine.plan import Plan
from orchestrator_scheduler.engine.state import Task
from orchestrator_scheduler.resources.catalog import Catalog, Spec
from orchestrator_scheduler.scheduler import Scheduler
from orchestrator_scheduler.tasks.control import describe_change
from orchestrator_scheduler.tasks.finding import find_items
from orchestrator_scheduler.tasks.lookup import own_project

_MAX_VARIABLE_BYTES = 8 * 2**20


@handles(CreateTask)
async def create(scheduler: Scheduler, call: Call, request: CreateTask) -> TaskChange:
    project = own_project(call, request.project) or DEFAULT_PROJECT
    _check_request(project, request)
    scheduler.excuse_caller(call)
    workspace, workflow, plan = await scheduler.look(
        lambda _: _make_plan(scheduler.catalog, project, request)
    )
    paths = await find_items(scheduler.fleet, plan)
    started = format_time(time.time())[:19]
    name = request.name or (
        f"run:{request.template}" if request.template else f"{workflow} {started}Z"
    )

    def change(batch: Batch) -> TaskChange:
        scheduler.catalog.require_project(project)
        if counters.read(batch.connection, "maintenance"):
            raise OrchestratorError(
                Code.MAINTENANCE_MODE,
                "the daemon is in maintenance mode and takes no new tasks",
                "End it with: orchestrator daemon maintenance --disable",
            )
        task = Task(str(uuid.uuid4()), project, workspace, workflow, plan)
        scheduler.board.add(batch, task, name)
        scheduler.board.advance(task, Create(request.start, paths), call.request_id)
        call.subject.target_id = task.id
        return describe_change(call, task, "enqueued" if request.start else "created")

    return await scheduler.commit(call, change)


def _check_request(project: str, request: CreateTask) -> None:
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


def _make_plan(catalog: Catalog, project: str, request: CreateTask) -> tuple[str, str, Plan]:
    catalog.require_project(project)
    workspace_name, workspace = _resolve(catalog, project, Workspace, request.workspace)
    if request.template:
        workflow_name = f"_ephemeral:{request.template}"
        workflow = Workflow(steps=[_direct_step(catalog, project, request, request.template)])
    else:
        workflow_name, workflow = _resolve(catalog, project, Workflow, request.workflow)
        workflow = workflow.model_copy(update={"steps": _narrow(workflow, request.steps)})
    templates = catalog.specs(project, StepTemplate)
    prompts = {}
    for step in workflow.steps:
        if step.execution_profile not in (None, "host"):
            catalog.get(project, KINDS["ExecutionProfile"], str(step.execution_profile))
        if step.template and not step.command:
            if step.template not in templates:
                raise OrchestratorError(
                    Code.TEMPLATE_NOT_FOUND,
                    f"step '{step.id}' needs the StepTemplate '{step.template}'",
                    f"Apply it to project {project}.",
                )
            prompts[step.template] = templates[step.template].prompt
    goal = request.variables.get("goal", "") if request.goal is None else request.goal
    plan = Plan(
        workflow, workspace, goal, prompts, request.variables, request.target_files, request.path
    )
    return workspace_name, workflow_name, plan


def _resolve(
    catalog: Catalog, project: str, model: type[Spec], named: str | None
) -> tuple[str, Spec]:
    """The one that is named; else the project's only one; else the one called `default`."""
    kind, specs = KINDS[model.__name__], catalog.specs(project, model)
    if named:
        catalog.get(project, kind, named)
    elif not specs:
        remedy = f"Apply a manifest with a {kind.name} to project {project}, or pass --project."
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
    chosen = set(wanted or enabled)
    return [step for step in enabled.values() if step.id in chosen]


def _direct_step(catalog: Catalog, project: str, request: CreateTask, template: str) -> Step:
    catalog.get(project, KINDS["StepTemplate"], template)
    if request.profile not in (None, "host"):
        catalog.get(project, KINDS["ExecutionProfile"], str(request.profile))
    capability = request.capability or template
    if not any(capability in each.capabilities for each in catalog.specs(project, Agent).values()):
        message = f"no agent of project {project} has the capability '{capability}'"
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
