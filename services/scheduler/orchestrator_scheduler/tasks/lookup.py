"""Finding a task by the id, or the prefix of one, that a caller gave."""

import re

from sqlalchemy import Connection, bindparam, select

from orchestrator_bus.errors import Code, OrchestratorError
from orchestrator_core.runtime.call import Call
from orchestrator_core.storage.database import Record
from orchestrator_scheduler.tables import tasks

_IN_RANGE = (
    select(tasks).where(tasks.c.id >= bindparam("low"), tasks.c.id < bindparam("high")).limit(2)
)


def find_task(connection: Connection, call: Call, prefix: str) -> Record:
    low = prefix.lower()
    rows: list[Record] = []
    if re.fullmatch(r"[0-9a-f-]{1,36}", low):
        rows = [*connection.execute(_IN_RANGE, {"low": low, "high": low + "g"})]
    if len(rows) > 1:
        message = f"more than one task id begins with {prefix}"
        raise OrchestratorError(Code.INVALID_ARGUMENT, message, "Give more of the id.")
    if not rows or call.caller.project not in (None, rows[0].project):
        raise OrchestratorError(
            Code.NOT_FOUND,
            f"task not found: {prefix:.60}",
            "List them with: orchestrator task list",
        )
    return rows[0]


def own_project(call: Call, named: str | None) -> str | None:
    """The project that a request is about. A step's calls stay in the step's own."""
    if call.caller.project and named not in (None, call.caller.project):
        raise OrchestratorError(
            Code.AUTHORIZATION_DENIED,
            f"a step of project {call.caller.project} may not act in project {named}",
            "Leave out --project.",
        )
    return named or call.caller.project
