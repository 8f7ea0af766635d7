"""The tasks that share a worktree or a private directory. Only one may be at work at a time."""

from collections.abc import Mapping, Sequence

from sqlalchemy import Column, Connection, Index, Table, select

from orchestrator_bus.errors import Code, OrchestratorError
from orchestrator_core.storage.database import Record
from orchestrator_scheduler import tables
from orchestrator_scheduler.engine.state import ENDED, UNFINISHED, Task
from orchestrator_scheduler.tables import Id, required, tasks

task_lines = Table(
    "task_lines",
    tables.metadata,
    Column("task_id", Id, primary_key=True),
    required("line", Id),
    Index("task_lines_by_line", "line"),
)
tables.OF_A_TASK.append(task_lines)


def join(connection: Connection, task: Task) -> None:
    if task.plan.has_own_directory:
        row = {"task_id": task.id, "line": task.line}
        connection.execute(task_lines.insert(), row)


def members(connection: Connection, line: str) -> Sequence[Record]:
    """Their rows of `tasks`, the oldest first."""
    query = select(tasks).join(task_lines, task_lines.c.task_id == tasks.c.id)
    return connection.execute(query.where(task_lines.c.line == line).order_by("number")).all()


def require_free(connection: Connection, live: Mapping[str, Task], task: Task) -> None:
    """Refuse while another task has its directory. A paused one gives way to a later one."""
    rows = members(connection, task.line) if task.plan.has_own_directory else []
    for row in rows:
        other = live.get(row.id, row)  # What this batch did to a task is not yet in its row.
        has_it = not other.at_rest or (row is rows[-1] and other.status not in ENDED)
        if has_it and row.id != task.id:
            shared = "branch" if task.plan.workspace.is_isolated else "directory"
            raise OrchestratorError(
                Code.RESOURCE_IN_USE,
                f"task {row.id} has the same {shared}, and is not finished",
                f"Wait with `orchestrator task wait {row.id}`, or cancel it.",
            )


def require_unwanted(connection: Connection, task: Task) -> None:
    """Refuse to give up a directory that another task works in, or may be resumed in."""
    rows = members(connection, task.line)
    for row in rows:
        may_go_on = row is rows[-1] and row.status not in ("completed", "cancelled")
        if row.id != task.id and (may_go_on or row.status in UNFINISHED):
            raise OrchestratorError(Code.RESOURCE_IN_USE, f"task {row.id} works there now")
