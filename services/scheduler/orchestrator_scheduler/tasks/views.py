"""Rows, in the shapes that users see."""

from orchestrator_bus.envelope import unpack
from orchestrator_bus.operations.tasks import EventInfo, ItemInfo, RunInfo, TaskSummary
from orchestrator_bus.operations.workers import SHOWN_COMMAND_CHARACTERS, Exit
from orchestrator_core.storage.database import Record
from orchestrator_core.times import format_time
from orchestrator_scheduler.engine.accounts import PLACES
from orchestrator_scheduler.engine.state import UNFINISHED, run_id
from orchestrator_scheduler.tasks.log_files import LogFiles
from orchestrator_scheduler.tasks.records import stored_worktree


def summary(row: Record, *, has_workers: bool) -> TaskSummary:
    """Of a row of `BILLED_TASKS`."""
    waiting_for = row.waiting_for
    if row.status in UNFINISHED and not has_workers:
        waiting_for = "a worker"
    elif row.status == "pending" and not waiting_for:
        waiting_for = "a free slot on a worker"
    return TaskSummary(
        id=row.id,
        name=row.name,
        status=row.status,
        goal=row.goal,
        project_id=row.project,
        workspace_id=row.workspace,
        workflow_id=row.workflow,
        total_items=row.total_items,
        finished_items=row.finished_items,
        failed_items=row.failed_items,
        parent_task_id=row.parent_id,
        spawn_reason=row.spawn_reason,
        spawn_depth=row.spawn_depth,
        branch=worktree.branch if (worktree := stored_worktree(row)) else None,
        waiting_for=waiting_for,
        reason=row.reason and row.reason.decode(),
        cost_usd=row.cost_usd and round(row.cost_usd, PLACES),
        input_tokens=row.input_tokens,
        output_tokens=row.output_tokens,
        unpriced_runs=row.unpriced_runs or 0,
        created_at=format_time(row.created_at),
        updated_at=format_time(row.updated_at),
    )


def item_info(row: Record) -> ItemInfo:
    details = unpack(row.details)
    roles, tickets = details.get("sheet", {}).get("roles", {}), details.get("tickets", [])
    qa, fix = roles.get("qa", {}), roles.get("fix", {})
    return ItemInfo(
        id=row.id,
        task_id=row.task_id,
        order_no=row.order_no,
        label=details.get("label", row.path),
        qa_file_path=row.path,
        status=row.status,
        ticket_files=tickets,
        fix_required=bool(tickets) or (qa.get("exit_code") is not None and not qa["passed"]),
        fixed=fix.get("passed", False) or row.status in ("fixed", "verified"),
        last_error=row.last_error and row.last_error.decode(),
        started_at=format_time(row.started_at),
        completed_at=format_time(row.completed_at),
        updated_at=format_time(row.updated_at),
    )


def run_info(
    row: Record, task: Record, work_dir: str, log_files: LogFiles, usage: Record | None
) -> RunInfo:
    identity = run_id(task.id, row.number)
    has_expired = row.started_at < (task.logs_expired_at or 0)

    def log_path(stream: str, size: int) -> str | None:
        return str(log_files.path(task.id, identity, stream)) if size and not has_expired else None

    return RunInfo(
        id=identity,
        task_item_id=row.item_id,
        phase=row.step,
        command=(row.shown or row.template).decode()[:SHOWN_COMMAND_CHARACTERS],
        cwd=work_dir,
        workspace_id=task.workspace,
        agent_id=row.agent or "builtin",
        worker=row.worker,
        attempt=row.attempt,
        exit_code=row.exit_code,
        stdout_path=log_path("stdout", row.stdout_bytes),
        stderr_path=log_path("stderr", row.stderr_bytes),
        started_at=format_time(row.started_at),
        ended_at=format_time(row.ended_at),
        interrupted=row.exit_code == Exit.INTERRUPTED,
        cost_usd=usage.cost_usd and round(usage.cost_usd, PLACES) if usage else None,
        input_tokens=usage.input_tokens if usage else None,
        output_tokens=usage.output_tokens if usage else None,
    )


def event_info(row: Record) -> EventInfo:
    task_id, event_id, item_id, kind, _routine, created_at, payload = row
    return EventInfo(
        id=event_id,
        task_id=task_id,
        task_item_id=item_id,
        event_type=kind,
        payload=unpack(payload),
        created_at=format_time(created_at),
    )
