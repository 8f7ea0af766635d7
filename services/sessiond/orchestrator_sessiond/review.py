"""Following the scheduler: a session fails with its worker, and expires and goes with its task.

The scheduler says which tasks to look at. What it said while one of us was away is made up for by
looking at all of them, whenever we meet again.
"""

import asyncio
from collections.abc import Sequence
from functools import partial

from sqlalchemy import ColumnElement, Connection, select, true

from orchestrator_bus.errors import Code, OrchestratorError
from orchestrator_bus.operations.broker import Presence
from orchestrator_bus.operations.terminals import Fate, GetFates, ReviewSessions
from orchestrator_core.runtime.call import Call
from orchestrator_core.runtime.service import handles, in_background
from orchestrator_core.storage.database import Record
from orchestrator_core.storage.writer import Batch
from orchestrator_sessiond import lifecycle, removal
from orchestrator_sessiond.lifecycle import Session
from orchestrator_sessiond.registry import from_row
from orchestrator_sessiond.sessiond import Sessiond
from orchestrator_sessiond.tables import sessions

_SESSIONS_AT_ONCE = 200
_RETRY_SECS = 1


@handles(ReviewSessions)
async def review(sessiond: Sessiond, call: Call, request: ReviewSessions) -> None:
    await _review(sessiond, sessions.c.task_id.in_(request.tasks))


def note_presence(sessiond: Sessiond, presence: Presence) -> None:
    if presence["present"] and presence["name"] in ("scheduler", "sessiond"):
        in_background(_review_all(sessiond))


async def _review_all(sessiond: Sessiond) -> None:
    while True:
        try:
            return await _review(sessiond, true())
        except (OrchestratorError, TimeoutError) as error:
            if getattr(error, "code", None) == Code.SERVICE_UNAVAILABLE:
                return None  # We will hear when it is back.
            await asyncio.sleep(_RETRY_SECS)


async def _review(sessiond: Sessiond, which: ColumnElement[bool]) -> None:
    def page(after: int, connection: Connection) -> Sequence[Record]:
        query = select(sessions).where(which, sessions.c.number > after).order_by("number")
        return connection.execute(query.limit(_SESSIONS_AT_ONCE)).all()

    cursor = 0
    while rows := await sessiond.database.read(partial(page, cursor)):
        fates = await sessiond.link.call(GetFates(runs=[(row.task_id, row.run_id) for row in rows]))
        for row in rows:
            await _follow(sessiond, from_row(row), fates[row.run_id])
        cursor = rows[-1].number


async def _follow(sessiond: Sessiond, session: Session, fate: Fate) -> None:
    def fail(batch: Batch) -> None:
        reason = "worker_unreachable" if fate == "silent" else "worker_lost"
        if sessiond.registry.find(batch, session.id):
            sessiond.registry.change(batch, session.id, lambda s, t: lifecycle.fail(s, reason, t))

    if fate == "deleted":
        await sessiond.writer.submit(partial(removal.delete, sessiond, session.id))
        return
    # A worker gives no result before its session has ended, so this one was given up.
    if fate != "running" and not session.has_ended:
        await sessiond.writer.submit(fail)
    if fate == "expired" and not session.is_expired:
        await sessiond.writer.submit(partial(removal.expire, sessiond, session.id))
    elif fate == "silent" or (fate == "running" and session.state == "failed"):
        sessiond.prompt_worker(session)
