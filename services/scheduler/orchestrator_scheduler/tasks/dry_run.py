"""`run --dry-run`: what a new task would do."""

from orchestrator_bus.errors import Code, OrchestratorError
from orchestrator_bus.operations.resources import ValidateManifest
from orchestrator_bus.operations.tasks import Rehearsal, RehearseTask
from orchestrator_core.manifests.agent import Agent
from orchestrator_core.manifests.policy import RuntimePolicy, combine
from orchestrator_core.manifests.report import warnings_or_refusal
from orchestrator_core.runtime.call import Call
from orchestrator_core.runtime.service import handles
from orchestrator_scheduler.engine import inputs
from orchestrator_scheduler.engine.selection import Candidate
from orchestrator_scheduler.resources import manifest as manifests
from orchestrator_scheduler.resources.view import ProjectView
from orchestrator_scheduler.scheduler import Scheduler
from orchestrator_scheduler.tasks import planning
from orchestrator_scheduler.tasks.dry_run_story import Story
from orchestrator_scheduler.tasks.finding import look_ahead
from orchestrator_scheduler.tasks.walk import Walk
from orchestrator_scheduler.workers.fleet import NoWorker


@handles(RehearseTask)
async def rehearse(scheduler: Scheduler, call: Call, request: RehearseTask) -> Rehearsal:
    documents = []
    if request.manifest is not None:
        given = ValidateManifest(
            manifest=request.manifest, project=request.manifest_project, directory=request.directory
        )
        manifest = await manifests.read(scheduler, given)
        warnings_or_refusal(manifest.diagnostics)
        documents = manifest.documents
    view = ProjectView(scheduler.catalog, call.subject.project, documents)
    draft = await scheduler.look(lambda _: planning.draft(view, request))
    if unknown := request.stubs.keys() - draft.plan.step_by_id.keys():
        message = f"unknown step id '{min(unknown)}' in --stub"
        raise OrchestratorError(
            Code.INVALID_ARGUMENT, message, f"Use: {', '.join(draft.plan.order)}"
        )
    task, roster = draft.to_task(), scheduler.dispatcher.roster
    own = [each.spec for each in view.documents if isinstance(each.spec, RuntimePolicy)]
    runner = combine([scheduler.catalog.policy(task.project)], own).runner
    agents = [
        Candidate(name, agent, roster.record(task.project, name))
        for name, agent in view.specs(Agent).items()
    ]
    story = Story(runner.redaction_patterns, scheduler.catalog.secret_values(task.project))
    try:
        task.plan, paths = await look_ahead(scheduler.fleet, draft.plan)
        first = inputs.Create(True, paths)
        await Walk(task, scheduler.fleet, agents, runner, story, request.stubs).go(first)
    except NoWorker:
        message = "a dry run needs a worker, to look at the workspace"
        raise OrchestratorError(Code.STALE_STATE, message, "Start one, and try again.") from None
    waiting = task.waiting_for and f"it would wait for {task.waiting_for}"
    return Rehearsal(
        status=task.status,
        reason=task.reason or waiting,
        total_items=len(task.items),
        steps=story.entries,
        is_cut=story.is_full,
    )
