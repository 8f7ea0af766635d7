"""Whether the workers' machines can enforce the profiles in use."""

from orchestrator_bus.operations.sandbox import TrySandbox
from orchestrator_core.manifests.policy import ExecutionProfile
from orchestrator_core.manifests.workflow import Workflow
from orchestrator_scheduler.checks.rules import Problem
from orchestrator_scheduler.resources.view import ProjectView
from orchestrator_scheduler.workers.fleet import Fleet, NoWorker


def in_use(view: ProjectView, only: str | None) -> dict[str, ExecutionProfile]:
    workflows = (each for name, each in view.specs(Workflow).items() if only in (None, name))
    named = {step.execution_profile for each in workflows for _, step in each.enabled_steps()}
    profiles = sorted(view.specs(ExecutionProfile).items())
    return {name: each for name, each in profiles if name in named and each.mode == "sandbox"}


async def problems(fleet: Fleet, profile: ExecutionProfile) -> list[Problem]:
    try:
        lack = await fleet.find_out(TrySandbox(profile=profile.for_worker()))
    except NoWorker:
        return [Problem(None, "was not tried, since no worker is connected", "Start one.")]
    remedy = "Put that right on the worker, or use the profile `host` if its steps may run there."
    return [Problem(None, f"will fail its steps: {lack}", remedy)] if lack else []
