"""The coordination tools: which of them a run has, and what their receipts bring about.

A receipt's effect waits in the step's job until the step ends. So it outlasts a restart or a
pause, and goes with an attempt that is retried.
"""

from typing import Any

from orchestrator_bus.operations.drivers import Toolbox
from orchestrator_core.coordination import TOOLS
from orchestrator_core.manifests.driver import OUR_TOOLS, DriverOptions
from orchestrator_core.manifests.step import Step
from orchestrator_core.templates import ENGINE_OWNED, OVERRIDABLE, SET_BY_BUILTINS
from orchestrator_scheduler.engine import generation, opinions, sessions
from orchestrator_scheduler.engine.effects import Turn
from orchestrator_scheduler.engine.standing import Standing
from orchestrator_scheduler.engine.state import FAILING, Item, Job, Lane, Run, Task

_PENDING = "tools"  # In a job's data.


def toolbox(task: Task, run: Run, options: DriverOptions) -> Toolbox | None:
    if run.step.behavior.driverRequirements.toolHosting != "stdio" and not options.our_tools:
        return None
    pending, item = run.lane.job.data.get(_PENDING, {}), _subject(task, run.lane)
    box = Toolbox(
        names=_offered(options),
        step=run.step.id,
        test_targets=task.plan.workspace.test_targets,
        ticket_dir=task.plan.workspace.tickets,
        document=(item or task.first).path,
        ticketed=pending.get("ticketed", []),
    )
    if not item:
        for name in ("mark_item", "mark_done", "create_ticket", "scan_tickets"):
            box.refusals[name] = "this step works on the task as a whole, which has several items"
    elif task.segment.stage != "work" or run.lane.job.kind != "step":
        for name in ("mark_item", "mark_done"):
            box.refusals[name] = "this step has no item whose status it could set"
    if obstacle := _against_generating(task, run.lane):
        box.refusals["generate_items"] = obstacle
    else:
        box.generated = [*pending.get("items", ())]
        box.most_items = generation.room(task)
        box.may_replace = not any(_has_failure(task, each) for each in task.live_items())
        box.reserved = _reserved_names(task)
    return box


def begin(task: Task, run: Run) -> None:
    """An agent that starts a new conversation does not know what an earlier one has asked for."""
    if not sessions.claimed(task, run.item, run.step):
        run.lane.job.data.pop(_PENDING, None)


def take_receipt(turn: Turn, run: Run, receipt: dict[str, Any]) -> dict[str, Any]:
    """Return what of it belongs in the task's history."""
    effect = receipt.get("effect", {})
    pending = run.lane.job.data.setdefault(_PENDING, {})
    if path := effect.get("ticket_written"):
        item = run.item or turn.task.first
        turn.emit("ticket_created", item, path=path, qa_file=item.path)
    if effect.get("replace"):
        pending |= {"items": {}, "replace": True}
    for item_id, element in effect.get("items", {}).items():
        pending.setdefault("items", {}).setdefault(item_id, element)
    pending |= {name: effect[name] for name in ("mark", "ticketed") if name in effect}
    return {name: each for name, each in receipt.items() if name != "effect"}


def has_reported(job: Job) -> bool:
    """Whether the step has raised a ticket for tests that have not passed since."""
    return bool(job.data.get(_PENDING, {}).get("ticketed"))


def has_generated(job: Job) -> bool:
    return bool(job.data.get(_PENDING, {}).get("items"))


def settle(turn: Turn, lane: Lane, step: Step, at: int, *, succeeded: bool) -> None:
    """The step has ended for good."""
    pending = lane.job.data.get(_PENDING, {})
    if item := _subject(turn.task, lane):
        opinions.make(turn, item, step, pending.get("mark"), at, succeeded=succeeded)
    if succeeded and has_generated(lane.job):
        generation.take_from_tool(turn, lane, pending["items"], replace="replace" in pending)


def _offered(options: DriverOptions) -> list[str]:
    listed = options.our_tools
    if listed:
        return [n for n in TOOLS if OUR_TOOLS in listed or f"{OUR_TOOLS}__{n}" in listed]
    is_read_only = options.permissionMode == "deny"
    return [name for name, tool in TOOLS.items() if not (is_read_only and tool.touches_workspace)]


def _subject(task: Task, lane: Lane) -> Item | None:
    """A task-scoped step works on an item only if the task has no other."""
    if lane.item:
        return lane.item
    live = (item for item in task.items if item.is_live)
    first = next(live, None)
    return None if next(live, None) else first


def _against_generating(task: Task, lane: Lane) -> str | None:
    """New items replace the first ones, which is not for one item's agent to decide."""
    later = task.plan.segments[task.position.segment + 1 :]
    if lane.item:
        return "this step works on one item, and only a task-scoped step can generate items"
    if not any(each.scope == "item" and (each.steps or each.has_extras) for each in later):
        return "no later step of this workflow would work on new items"
    if any(_has_failure(task, item) for item in task.live_items() if not item.label):
        return "new items would replace one whose failure still stands"
    return None


def _has_failure(task: Task, item: Item) -> bool:
    standing = Standing(task, item)
    is_marked = any(mark in standing.marks for mark in item.sheet.marks.values())
    return is_marked or bool(item.tickets) or standing.status in FAILING


def _reserved_names(task: Task) -> list[str]:
    """An item's variable would hide one of these from the workflow's commands and conditions."""
    plan = task.plan
    names = {*ENGINE_OWNED, *OVERRIDABLE, *SET_BY_BUILTINS, *plan.variables, *task.values}
    for step in plan.steps:
        names.add(f"{step.id}_output")
        names.update(capture.var for capture in step.behavior.captures)
    return sorted(names)
