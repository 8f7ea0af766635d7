"""Completing a task's id."""

import re

from sqlalchemy import Connection, select

from orchestrator_bus.operations.completion import MatchTasks, TaskMatch
from orchestrator_core.runtime.call import Call
from orchestrator_core.runtime.service import handles
from orchestrator_scheduler.scheduler import Scheduler
from orchestrator_scheduler.tables import tasks

_NEWEST = select(tasks.c.id, tasks.c.name, tasks.c.status).order_by(tasks.c.number.desc()).limit(50)


@handles(MatchTasks)
async def match(scheduler: Scheduler, call: Call, request: MatchTasks) -> list[TaskMatch]:
    query, prefix = _NEWEST, request.prefix.lower()
    if not re.fullmatch(r"[0-9a-f-]*", prefix):
        return []
    if prefix:
        query = query.where(tasks.c.id >= prefix, tasks.c.id < prefix + "g")
    if call.caller.project:
        query = query.filter_by(project=call.caller.project)
    if call.caller.only_task:
        query = query.filter_by(id=call.caller.only_task)

    def read(connection: Connection) -> list[TaskMatch]:
        rows = connection.execute(query)
        return [TaskMatch(id=row.id, name=row.name, status=row.status) for row in rows]

    return await scheduler.database.read(read)
