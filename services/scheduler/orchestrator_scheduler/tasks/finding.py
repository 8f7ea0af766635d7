"""Which items a new task has. Only a worker can look at the workspace."""

from orchestrator_bus.errors import Code, OrchestratorError
from orchestrator_bus.operations.workers import FindItems
from orchestrator_scheduler.engine.plan import Plan
from orchestrator_scheduler.workers.fleet import Fleet


async def find_items(fleet: Fleet, plan: Plan) -> list[str] | None:
    """The items' paths; none for a task with only the anchor. None if no worker is there."""
    if not plan.target_files and not plan.scans_for_items:
        return []
    workspace = plan.workspace
    directories = workspace.qa_targets if plan.scans_for_items else []
    paths = await fleet.ask(
        FindItems(work_dir=workspace.work_dir, files=plan.target_files, directories=directories)
    )
    if paths == []:
        raise OrchestratorError(
            Code.INVALID_ARGUMENT,
            "No QA/Security markdown files found for item-scoped workflow",
            f"Pass --target-file, or put *.md files under qa_targets, now {directories}.",
        )
    if paths and len(paths) > 1 and not plan.first_item_step:
        raise OrchestratorError(
            Code.INVALID_ARGUMENT,
            "task-scoped workflow accepts at most one --target-file",
            "Give a step `scope: item` to run it once for each file.",
        )
    return paths
