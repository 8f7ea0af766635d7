"""The metrics of what people did to tasks: handoffs, resumes and sessions."""

from sqlalchemy import Connection, func, select

from orchestrator_scheduler.history.tables import handoffs
from orchestrator_scheduler.metrics.marks import ATTACHMENTS, INTERVENTIONS
from orchestrator_scheduler.metrics.sheet import Sheet
from orchestrator_scheduler.metrics.tables import marks
from orchestrator_scheduler.resume.tables import attempts
from orchestrator_scheduler.tables import runs, tasks

_PRODUCTIVE = ("resume_executed", "session_writer_acquired", "session_input_accepted")


def measure(connection: Connection, project: str, sheet: Sheet) -> None:
    for part in (_autonomy, _handoffs, _resumes, _attachments):
        part(connection, project, sheet)


def _autonomy(connection: Connection, project: str, sheet: Sheet) -> None:
    helped = tasks.c.id.in_(select(marks.c.task_id).where(marks.c.type.in_(INTERVENTIONS)))
    is_child = tasks.c.spawn_reason.startswith("resume_boundary:", autoescape=True)
    query = select(func.count(), func.count().filter(helped | is_child)).where(
        tasks.c.project == project,
        tasks.c.status == "completed",
        tasks.c.ended_at >= sheet.window.start,
    )
    completed, assisted = connection.execute(query).one()
    sheet.ratio("process_autonomous_completion_ratio", completed - assisted, completed)


def _handoffs(connection: Connection, project: str, sheet: Sheet) -> None:
    task, made = handoffs.c.task_id, handoffs.c.created_at
    step = select(func.min(runs.c.started_at)).where(
        runs.c.task_id == task, runs.c.started_at >= made
    )
    action = select(func.min(marks.c.created_at)).where(
        marks.c.task_id == task, marks.c.created_at >= made, marks.c.type.in_(_PRODUCTIVE)
    )
    query = select(
        made, handoffs.c.generation_secs, step.scalar_subquery(), action.scalar_subquery()
    ).where(handoffs.c.project == project)
    for at, took, *following in connection.execute(query):
        sheet.observe("handoff_generation_seconds", at, took)
        if first := min(filter(None, following), default=None):
            sheet.observe("handoff_to_productive_action_seconds", first, first - at)


def _resumes(connection: Connection, project: str, sheet: Sheet) -> None:
    attempt = attempts.c
    query = select(attempt.created_at, attempt.mode, attempt.result).where(
        attempt.project == project, attempt.created_at >= sheet.window.start
    )
    for at, mode, result in connection.execute(query):
        sheet.observe("resume_attempt_total", at, 1, (mode, result))


def _attachments(connection: Connection, project: str, sheet: Sheet) -> None:
    # As a join, this would be planned from the project's tasks, which are far more.
    owner = select(tasks.c.project).where(tasks.c.id == marks.c.task_id).scalar_subquery()
    query = select(marks.c.created_at, marks.c.type).where(
        marks.c.type.in_(ATTACHMENTS), marks.c.created_at >= sheet.window.start, owner == project
    )
    for at, event in connection.execute(query):
        sheet.observe("session_attachment_total", at, 1, ATTACHMENTS[event])
