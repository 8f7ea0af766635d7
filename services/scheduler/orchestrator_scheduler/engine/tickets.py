"""Knowing an item's active tickets at the moment when they matter.

A worker writes and closes tickets as a step ends, and reports those that the item then has. So
they need reading only where a lane has not just come from a step of its own.
"""

from orchestrator_bus.operations.workers import TicketDuty, TicketNews
from orchestrator_bus.operations.workspaces import ReadTickets
from orchestrator_core.manifests.step import Step
from orchestrator_scheduler.engine import lifecycle, retries
from orchestrator_scheduler.engine.effects import Turn
from orchestrator_scheduler.engine.inputs import Answer
from orchestrator_scheduler.engine.state import Item, Job, Lane, Task

# The names whose values depend on tickets.
NAMES = {
    "active_ticket_count",
    "new_ticket_count",
    "fix_required",
    "ticket_paths",
    "vars",
    "context",
}


def refresh(task: Task, lane: Lane) -> bool:
    """Have a lane read its tickets first, and say whether that was needed."""
    fresh = task.traffic.fresh_tickets
    if not task.plan.uses_tickets or None in fresh or lane.item in fresh:
        return False
    lane.first(Job("read_tickets"))
    return True


def read(turn: Turn, lane: Lane) -> None:
    """The first to ask in a segment reads them for all, which serves most of the others too."""
    task, workspace = turn.task, turn.task.plan.workspace
    is_for_all = lane.job.data.get("for_all") or not task.traffic.has_read_tickets
    item = None if is_for_all else lane.item
    task.traffic.has_read_tickets, lane.job.data["for_all"] = True, item is None
    document = item.path if item else None
    turn.ask(
        lane,
        ReadTickets(work_dir=task.work_dir, ticket_dir=workspace.tickets, document=document),
    )


def take(turn: Turn, lane: Lane, answer: Answer) -> None:
    task, for_all = turn.task, lane.job.data["for_all"]
    lane.done()
    if answer.error:
        lifecycle.fail(turn, f"the tickets could not be read: {answer.error}")
        return
    is_first = task.position.tickets_read_in != task.position.cycle
    for item in task.items if for_all else filter(None, [lane.item]):
        # What a step has just reported is newer than this.
        if item.is_live and (item is lane.item or item not in task.traffic.fresh_tickets):
            _update(turn, item, answer.reply.get(item.path, []), are_new=not is_first)
    task.traffic.fresh_tickets.add(lane.item)
    if for_all:
        task.position.tickets_read_in = task.position.cycle
        if not task.runs:
            task.traffic.fresh_tickets.add(None)


def scan_jobs() -> list[Job]:
    return [Job("read_tickets"), Job("count_tickets")]


def count(turn: Turn, lane: Lane) -> None:
    """After a scan, every active ticket counts as new."""
    lane.done()
    for item in [lane.item] if lane.item else turn.task.live_items():
        if item.sheet.new_tickets != len(item.tickets):
            item.sheet.new_tickets = len(item.tickets)
            turn.changed(item)


def duty(task: Task, lane: Lane, step: Step) -> TicketDuty:
    lineage = task.plan.lineage(step)
    ends = (job for job in lane.todo if job.kind == "end_chain")
    will_retry = map(retries.has_attempts_left, lineage, [lane.job, *ends])
    return TicketDuty(
        directory=task.plan.workspace.tickets,
        document=(lane.item or task.first).path,
        step=step.id,
        on_failure=any(each.role == "qa" or each.has_action("create_ticket") for each in lineage),
        on_report=step.collects_artifacts,
        failure_is_excused=any(each.tolerates_failure for each in lineage) or any(will_retry),
        closes=step.role in ("qa", "retest"),
    )


def note(turn: Turn, lane: Lane, news: TicketNews) -> int:
    """Take a step's news of its item's tickets, and return how many it raised."""
    item = lane.item or turn.task.first
    for event, paths in (("ticket_created", news.written), ("ticket_closed", news.closed)):
        for path in paths:
            turn.emit(event, item, path=path, qa_file=item.path)
    if news.error:
        return 0
    if lane.item:
        turn.task.traffic.fresh_tickets.add(item)
    return _update(turn, item, news.active, are_new=True)


def _update(turn: Turn, item: Item, active: list[str], *, are_new: bool) -> int:
    if active == item.tickets:
        return 0
    raised = len(set(active).difference(item.tickets)) if are_new else 0
    item.tickets = active
    item.sheet.new_tickets += raised
    turn.changed(item)
    return raised
