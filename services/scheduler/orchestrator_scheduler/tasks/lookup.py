"""Finding a task or an item by the id, or the prefix of one, that a caller gave."""

import re
from typing import Any

from sqlalchemy import Connection, Select, bindparam, select

from orchestrator_bus.errors import Code, OrchestratorError
from orchestrator_core.runtime.call import Call
from orchestrator_core.storage.database import Record
from orchestrator_scheduler.budgets.tables import BILLED_TASKS
from orchestrator_scheduler.subjects import locates
from orchestrator_scheduler.tables import items, tasks

_TASKS, _ITEMS = (
    query.where(table.c.id >= bindparam("low"), table.c.id < bindparam("high")).limit(2)
    for query, table in ((BILLED_TASKS, tasks), (select(items), items))
)


def find_task(connection: Connection, call: Call, prefix: str) -> Record:
    row = _by_prefix(connection, _TASKS, "task", prefix)
    caller = call.caller
    if (
        not row
        or caller.project not in (None, row.project)
        or caller.only_task not in (None, row.id)
    ):
        remedy = "List them with: orchestrator task list"
        raise OrchestratorError(Code.NOT_FOUND, f"task not found: {prefix:.60}", remedy)
    return row


@locates("task")
def locate(connection: Connection, call: Call, prefix: str) -> None:
    row = find_task(connection, call, prefix)
    call.subject.project, call.subject.target_id = row.project, row.id


def find_item(connection: Connection, prefix: str) -> Record:
    """This reads every item. It is rare, and an index would slow down each fan-out."""
    if row := _by_prefix(connection, _ITEMS, "item", prefix):
        return row
    remedy = "Give the id of an item, not of a task. List them with: orchestrator task items <task>"
    raise OrchestratorError(Code.NOT_FOUND, f"item not found: {prefix:.60}", remedy)


def _by_prefix(connection: Connection, query: Select[Any], noun: str, prefix: str) -> Record | None:
    low = prefix.lower()
    if not re.fullmatch(r"[0-9a-f-]{1,36}", low):
        return None
    rows = connection.execute(query, {"low": low, "high": low + "g"}).all()
    if len(rows) > 1:
        message = f"more than one {noun} id begins with {prefix}"
        raise OrchestratorError(Code.INVALID_ARGUMENT, message, "Give more of the id.")
    return rows[0] if rows else None


def own_project(call: Call, named: str | None) -> str | None:
    """The project that a request is about. A step's calls stay in the step's own."""
    if call.caller.project and named not in (None, call.caller.project):
        raise OrchestratorError(
            Code.AUTHORIZATION_DENIED,
            f"a step of project {call.caller.project} may not act in project {named}",
            "Leave out --project.",
        )
    return named or call.caller.project
