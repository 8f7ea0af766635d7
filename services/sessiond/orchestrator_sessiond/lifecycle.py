"""A session's states, its writer lease and fencing, as functions that do no I/O.

Each takes a session and the time, and returns a `Change` or raises a refusal. The version rises
with each change of state or writer. The token rises with each grant, and never falls.
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from orchestrator_bus.errors import Code, OrchestratorError
from orchestrator_bus.operations.sessions import State
from orchestrator_core.times import format_time

LEASE_SECS = 30
_MOST_READERS = 64  # That are remembered.

NEXT: dict[State, tuple[State, ...]] = {
    "opening": ("detached", "failed"),
    "detached": ("active", "draining", "closed", "failed"),
    "active": ("active", "detached", "draining", "closed", "failed"),
    "draining": ("closed", "failed"),
    "closed": (),
    "failed": (),
}


class Holder(NamedTuple):
    actor: str
    client_id: str


@dataclass(frozen=True, kw_only=True)
class Session:
    id: str
    project: str
    task_id: str
    item_id: str
    run_id: str
    step: str
    agent: str | None
    worker: str
    created_at: float
    updated_at: float
    state: State = "opening"
    version: int = 1
    pid: int | None = None
    writer_actor: str | None = None
    writer_client_id: str | None = None
    lease_expires_at: float | None = None
    token: int = 0
    typed_under: int = 0  # The last token whose input has a record.
    readers: str = ""  # One to a line.
    closed_by: str | None = None  # The identity of that request, whose repeat must not be stale.
    is_reclaimed: bool = False
    ended_at: float | None = None
    exit_code: int | None = None
    # Of the transcript.
    size: int = 0
    received: int = 0  # The same, before the project's secrets were masked.
    covered: int = 0  # With `ahead`, a `LiveRedactor.place`.
    ahead: bytes = b""
    is_expired: bool = False

    @property
    def has_ended(self) -> bool:
        return not NEXT[self.state]

    @property
    def writer(self) -> tuple[str | None, str | None]:
        return self.writer_actor, self.writer_client_id


class Change(NamedTuple):
    session: Session
    event: str | None = None
    details: dict[str, Any] = {}


def confirm(session: Session, pid: int, now: float) -> Change:
    if session.state != "opening":
        return Change(session)
    opened = _move(session, "detached", now, pid=pid)
    return Change(opened, "session_opened", {"pid": pid, "agent_id": session.agent})


def expire(session: Session, now: float) -> Change:
    """Every other function here is given a session that has been through this."""
    if session.lease_expires_at is None or now < session.lease_expires_at:
        return Change(session)
    return Change(_move(session, "detached", now), "session_lease_expired", _lease(session))


def grant(session: Session, holder: Holder, now: float) -> Change:
    require_live(session)
    if session.state == "active" and session.writer != holder:
        raise OrchestratorError(
            Code.RESOURCE_EXHAUSTED,
            f"the writer lease of session {session.id} is held by {_holding(session)}",
            "Ask them to detach, or try again when it has expired. Meanwhile you can watch:\n"
            f"orchestrator agent session read {session.id} --follow",
        )
    lease = {"writer_actor": holder.actor, "writer_client_id": holder.client_id}
    active = _move(
        session, "active", now, **lease, lease_expires_at=now + LEASE_SECS, token=session.token + 1
    )
    return Change(active, "session_writer_acquired", _lease(active))


def fence(session: Session, holder: Holder, token: int) -> None:
    """Refuse all but the current writer."""
    if holds(session, holder, token):
        return
    if session.state == "active":
        fact = f"token {session.token} is current, and is held by {_holding(session)}"
    else:
        fact = f"nobody holds the lease, and the session is {session.state}"
    remedy = (
        "Take the lease again, and use the new token:\n"
        f"orchestrator agent session attach {session.id} --mode writer --client-id <your id>"
    )
    raise OrchestratorError(
        Code.FENCING_REJECTED,
        f"fencing token {token} of client {holder.client_id} is not valid: {fact}",
        remedy if session.state in ("active", "detached") else _look_back(session),
    )


def holds(session: Session, holder: Holder, token: int) -> bool:
    return session.writer == holder and session.token == token


def renew(session: Session, holder: Holder, token: int, now: float) -> Change:
    fence(session, holder, token)
    return Change(replace(session, lease_expires_at=now + LEASE_SECS))


def release(session: Session, holder: Holder, token: int, now: float) -> Change:
    fence(session, holder, token)
    return Change(_move(session, "detached", now), "session_writer_released", _lease(session))


def accept(session: Session, holder: Holder, token: int, size: int, now: float) -> Change:
    """The input has been written, so this refuses nothing."""
    if holds(session, holder, token):
        session = replace(session, lease_expires_at=now + LEASE_SECS, typed_under=token)
    details = {"client_id": holder.client_id, "fencing_token": token, "accepted_bytes": size}
    return Change(session, "session_input_accepted", details)


def add_reader(session: Session, holder: Holder) -> Change:
    require_live(session)
    readers, name = session.readers.splitlines(), " ".join(holder)
    if name in readers:
        return Change(session)
    watched = replace(session, readers="\n".join([*readers, name][-_MOST_READERS:]))
    return Change(watched, "session_reader_attached", {"client_id": holder.client_id})


def remove_reader(session: Session, holder: Holder) -> Change:
    others = (each for each in session.readers.splitlines() if each != " ".join(holder))
    return Change(replace(session, readers="\n".join(others)))


def request_close(session: Session, request: str, version: int | None, now: float) -> Change:
    if session.has_ended or session.closed_by == request:
        return Change(session)
    if version not in (None, session.version):
        raise OrchestratorError(
            Code.STALE_STATE,
            f"session {session.id} is at version {session.version}, not {version}",
            f"See what changed: orchestrator agent session get {session.id}\n"
            f"If it should still end, repeat this with --expected-version {session.version}.",
        )
    if session.state == "draining":
        return Change(session)
    require_live(session)
    return Change(_move(session, "draining", now, closed_by=request), "session_close_requested")


def drain(session: Session, now: float) -> Change:
    """Its worker is ending it, for a pause or a shutdown."""
    return Change(_move(session, "draining", now) if "draining" in NEXT[session.state] else session)


def close(session: Session, exit_code: int, now: float) -> Change:
    if session.has_ended:
        return Change(session)
    closed = _move(session, "closed", now, ended_at=now, exit_code=exit_code)
    return Change(closed, "session_closed", {"exit_code": exit_code})


def fail(session: Session, reason: str, now: float) -> Change:
    if session.has_ended:
        return Change(session)
    return Change(_move(session, "failed", now, ended_at=now), "session_failed", {"reason": reason})


def reclaim(session: Session) -> Change:
    if session.state != "failed" or session.is_reclaimed:
        return Change(session)
    return Change(replace(session, is_reclaimed=True), "session_reclaimed")


def require_live(session: Session) -> None:
    if session.state not in ("detached", "active"):
        remedy = "Try again in a moment." if session.state == "opening" else _look_back(session)
        message = f"session {session.id} is {session.state}"
        raise OrchestratorError(Code.STALE_STATE, message, remedy)


def _move(session: Session, state: State, now: float, **fields: Any) -> Session:
    """A move drops the lease, unless it is given one."""
    assert state in NEXT[session.state], f"{session.state} cannot become {state}"
    fields = dict.fromkeys(("writer_actor", "writer_client_id", "lease_expires_at")) | fields
    return replace(session, state=state, version=session.version + 1, updated_at=now, **fields)


def _lease(session: Session) -> dict[str, Any]:
    return {"client_id": session.writer_client_id, "fencing_token": session.token}


def _holding(session: Session) -> str:
    until = format_time(session.lease_expires_at)
    return f"{session.writer_actor} (client {session.writer_client_id}) until {until}"


def _look_back(session: Session) -> str:
    return f"It takes no more input. Read it with: orchestrator agent session read {session.id}"
