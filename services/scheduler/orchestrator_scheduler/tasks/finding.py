"""Which items a new task has. Only a worker can look at the workspace."""

from dataclasses import replace

from orchestrator_bus.errors import Code, OrchestratorError
from orchestrator_bus.operations.branches import FindBase
from orchestrator_bus.operations.workers import MAX_ITEMS, FindItems
from orchestrator_bus.operations.workspaces import ANCHOR, ReadTickets
from orchestrator_scheduler.engine.plan import Plan
from orchestrator_scheduler.workers.fleet import Fleet


async def look_ahead(fleet: Fleet, plan: Plan) -> tuple[Plan, list[str] | None]:
    """A new task's plan with its base fixed, and its items unless they are in its worktree."""
    workspace = plan.workspace
    if not workspace.is_isolated:
        return plan, await find_items(fleet, plan, workspace.work_dir)
    base = await fleet.find_out(FindBase(work_dir=workspace.work_dir, ref=plan.base or "HEAD"))
    return replace(plan, base=base), [] if plan.item_source == "anchor" else None


async def find_items(fleet: Fleet, plan: Plan, work_dir: str) -> list[str]:
    """The items' paths; none for a task with only the anchor. It may raise NoWorker."""
    workspace = plan.workspace
    if plan.item_source == "anchor":
        return []
    if plan.item_source == "tickets":
        request = ReadTickets(work_dir=work_dir, ticket_dir=workspace.tickets)
        tickets = await fleet.find_out(request)
        strays = set(tickets.pop(ANCHOR, ()))
        documents = sorted(name for name, paths in tickets.items() if strays.isdisjoint(paths))
        if len(documents) >= MAX_ITEMS:
            message = f"a task may have at most {MAX_ITEMS:,} items"
            raise OrchestratorError(Code.RESOURCE_EXHAUSTED, message, "Pass --target-file.")
        return documents + [ANCHOR] * bool(strays)
    only_committed = " A worktree has only committed files." * (work_dir != workspace.work_dir)
    directories = workspace.qa_targets if plan.item_source == "qa_targets" else []
    files = [each.removeprefix(f"{workspace.work_dir}/") for each in plan.target_files]
    try:
        paths = await fleet.find_out(
            FindItems(work_dir=work_dir, files=files, directories=directories)
        )
    except OrchestratorError as error:
        error.remedy += only_committed
        raise
    if not paths and not plan.generates_its_items:
        raise OrchestratorError(
            Code.INVALID_ARGUMENT,
            "No QA/Security markdown files found for item-scoped workflow",
            f"Pass --target-file, or put *.md files under qa_targets, now {directories}."
            + only_committed,
        )
    if len(paths) > 1 and not plan.item_steps and not plan.has_extras:
        raise OrchestratorError(
            Code.INVALID_ARGUMENT,
            "task-scoped workflow accepts at most one --target-file",
            "Give a step `scope: item` to run it once for each file.",
        )
    return paths
