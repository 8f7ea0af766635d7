"""Listing sessions, and reading their transcripts."""

import time
from contextlib import nullcontext
from dataclasses import replace
from functools import partial

from sqlalchemy import Connection, select

from orchestrator_bus.errors import Code, OrchestratorError
from orchestrator_bus.operations.sessions import (
    GetSession,
    ListSessions,
    ReadTranscript,
    SessionInfo,
    SessionPage,
    TranscriptPage,
)
from orchestrator_core.redaction import MASK
from orchestrator_core.runtime.call import Call
from orchestrator_core.runtime.notices import arrives
from orchestrator_core.runtime.service import handles
from orchestrator_core.storage.paging import read_page
from orchestrator_sessiond import transcripts
from orchestrator_sessiond.registry import describe, from_row
from orchestrator_sessiond.sessiond import Sessiond
from orchestrator_sessiond.tables import sessions

_ECHO_BYTES = 1024  # For so little, a thread would cost more than the read.
_WAIT_SECS = 5  # A reader that has gone counts as an open stream for this long.


@handles(ListSessions)
async def list_sessions(sessiond: Sessiond, call: Call, request: ListSessions) -> SessionPage:
    await sessiond.policy.admit_read()
    query = select(sessions)
    for name in ("project", "agent", "state", "pid"):
        if value := getattr(request, name):
            query = query.where(sessions.c[name] == value)
    if request.task:
        query = query.where(sessions.c.task_id.startswith(request.task.lower(), autoescape=True))

    def read(connection: Connection) -> SessionPage:
        rows, page = read_page(connection, query, sessions.c.number, request, newest_first=True)
        return SessionPage(sessions=[describe(from_row(row)) for row in rows], **page)

    return await sessiond.database.read(read)


@handles(GetSession)
async def get_session(sessiond: Sessiond, call: Call, request: GetSession) -> SessionInfo:
    await sessiond.policy.admit_read()
    return describe(await sessiond.registry.look(request.session))


@handles(ReadTranscript)
async def read(sessiond: Sessiond, call: Call, request: ReadTranscript) -> TranscriptPage:
    await sessiond.policy.admit_read()
    give_up = time.monotonic() + _WAIT_SECS
    counted = sessiond.streams.serving(request.session, request.stream)
    with counted if request.follow else nullcontext():
        while True:
            with sessiond.registry.notices.listening(request.session) as notice:
                page = await _page(sessiond, request)
                is_ready = page["data"] or page["done"]
                if is_ready or not await arrives(notice, within=give_up - time.monotonic()):
                    return page


async def _page(sessiond: Sessiond, request: ReadTranscript) -> TranscriptPage:
    session, data = await sessiond.registry.look(request.session), b""
    if (unread := session.size - request.cursor) > 0:
        chunk = partial(transcripts.read, session=session, offset=request.cursor)
        if unread <= _ECHO_BYTES:
            data = await sessiond.writer.submit(lambda batch: chunk(batch.connection))
        else:
            data = await sessiond.database.read(chunk)
        if not data and (await sessiond.registry.look(session.id)).is_expired:
            session = replace(session, is_expired=True)
    if session.is_expired:
        raise OrchestratorError(
            Code.NOT_FOUND,
            f"the log has expired: the transcript of session {session.id} was removed",
            "To keep transcripts longer, raise the daemon's --log-retention-days.",
        )
    return TranscriptPage(
        data=data,
        redacted=MASK in data,
        size=session.size,
        cursor=request.cursor + len(data),
        done=not data and (session.has_ended or not request.follow),
    )
