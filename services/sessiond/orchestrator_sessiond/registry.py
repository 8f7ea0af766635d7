"""The stored sessions. A change is written with its events, and wakes those who wait for it."""

import asyncio
import re
import time
from collections.abc import Callable, Mapping
from functools import partial

from sqlalchemy import Connection, bindparam, select

from orchestrator_bus.errors import Code, OrchestratorError
from orchestrator_bus.operations.sent_events import SentEvent
from orchestrator_bus.operations.sessions import SessionInfo
from orchestrator_core.runtime.event_outbox import EventOutbox
from orchestrator_core.runtime.notices import Notices, arrives
from orchestrator_core.storage.database import Database, Record
from orchestrator_core.storage.writer import Batch, Writer
from orchestrator_core.times import format_time
from orchestrator_sessiond import lifecycle
from orchestrator_sessiond.lifecycle import Change, Session
from orchestrator_sessiond.tables import events, sessions

Decision = Callable[[Session, float], Change]

_FIND = select(sessions).where(sessions.c.id == bindparam("id"))
_INSERT = sessions.insert()
_UPDATE = sessions.update().where(sessions.c.id == bindparam("session_id"))


class Registry:
    def __init__(self, database: Database) -> None:
        self.events = EventOutbox(events, database)
        self.notices = Notices()  # By session id.
        self.writer = Writer(database, self)
        self._known: dict[str, Session] = {}  # The live ones, as the batch has them,
        self._committed: dict[str, Session] = {}  # and as they can be read without one.
        self._timers: dict[str, asyncio.Handle] = {}

    def load(self, connection: Connection) -> None:
        rows = connection.execute(select(sessions).where(sessions.c.ended_at.is_(None)))
        self._known = {row.id: from_row(row) for row in rows}
        self._committed = dict(self._known)
        for session in self._known.values():
            self._watch_lease(session)

    def save(self, batch: Batch) -> None:
        """Each change has written its own row."""

    def find(self, batch: Batch, session_id: str) -> Session | None:
        if session_id in self._known or not re.fullmatch(r"[\w-]{1,64}", session_id):
            return self._known.get(session_id)
        row = batch.connection.execute(_FIND, {"id": session_id}).first()
        return from_row(row) if row else None

    def get(self, batch: Batch, session_id: str) -> Session:
        """The session as it stands now, even if the timer of its lease has yet to ring."""
        return lifecycle.expire(self._stored(batch, session_id), time.time()).session

    async def look(self, session_id: str) -> Session:
        if session := self._committed.get(session_id):
            return lifecycle.expire(session, time.time()).session
        return await self.writer.submit(lambda batch: self.get(batch, session_id))

    async def wait(self, session_id: str, until: Callable[[Session], bool], secs: float) -> Session:
        """The session once it meets the condition, or as it is when the time is up."""
        give_up = time.monotonic() + secs
        while True:
            with self.notices.listening(session_id) as notice:
                session = await self.look(session_id)
                if until(session) or not await arrives(notice, within=give_up - time.monotonic()):
                    return session

    def add(self, batch: Batch, session: Session) -> None:
        batch.write(_INSERT, [vars(session)])
        self._known[session.id] = session

    def change(
        self, batch: Batch, session_id: str, decide: Decision, cause: Mapping[str, str] = {}
    ) -> Session:
        before, now = self._stored(batch, session_id), time.time()
        lapse = lifecycle.expire(before, now)
        change = decide(lapse.session, now)
        self._tell(batch, lapse, {})
        self._tell(batch, change, cause)
        session = change.session
        if changed := {key: new for key, new in vars(session).items() if new != vars(before)[key]}:
            batch.write(_UPDATE, [changed | {"session_id": session_id}])
            self._known[session_id] = session
            if session.has_ended:
                del self._known[session_id]
            batch.after_commit(partial(self._announce, session_id))
        if "lease_expires_at" in changed:
            batch.after_commit(partial(self._watch_lease, session))
        return session

    def remove(self, batch: Batch, session_id: str) -> None:
        batch.connection.execute(sessions.delete().filter_by(id=session_id))
        self._known.pop(session_id, None)
        batch.after_commit(partial(self._announce, session_id))

    def _announce(self, session_id: str) -> None:
        self._committed.pop(session_id, None)
        if session := self._known.get(session_id):
            self._committed[session_id] = session
        self.notices.post(session_id)

    def _stored(self, batch: Batch, session_id: str) -> Session:
        if session := self.find(batch, session_id):
            return session
        remedy = "List them with: orchestrator agent session list"
        raise OrchestratorError(Code.NOT_FOUND, f"session not found: {session_id:.60}", remedy)

    def _tell(self, batch: Batch, change: Change, cause: Mapping[str, str]) -> None:
        session, kind, details = change
        if kind:
            about = {"session_id": session.id, "step_id": session.step, "run_id": session.run_id}
            payload = {**about, **details, **cause}
            event = SentEvent(
                task=session.task_id, item=session.item_id, type=kind, payload=payload
            )
            self.events.add(batch, event)

    def _watch_lease(self, session: Session) -> None:
        def lapse(batch: Batch) -> None:
            if session.id in self._known:  # It looks again if it rang early.
                self._watch_lease(self.change(batch, session.id, lambda same, _: Change(same)))

        if timer := self._timers.pop(session.id, None):
            timer.cancel()
        if session.lease_expires_at is not None:
            delay = max(session.lease_expires_at - time.time(), 0.01)
            loop = asyncio.get_running_loop()
            self._timers[session.id] = loop.call_later(delay, self.writer.post, lapse)


def from_row(row: Record) -> Session:
    return Session(**{key: value for key, value in row._asdict().items() if key != "number"})


def describe(session: Session) -> SessionInfo:
    return SessionInfo(
        session_id=session.id,
        task_id=session.task_id,
        task_item_id=session.item_id,
        step_id=session.step,
        phase=session.step,
        agent_id=session.agent,
        state=session.state,
        pid=session.pid,
        writer_client_id=session.writer_client_id,
        writer_actor=session.writer_actor,
        writer_lease_expires_at=format_time(session.lease_expires_at),
        writer_fencing_token=session.token,
        state_version=session.version,
        created_at=format_time(session.created_at),
        updated_at=format_time(session.updated_at),
        ended_at=format_time(session.ended_at),
        exit_code=session.exit_code,
        project_id=session.project,
        run_id=session.run_id,
    )
