"""Attaching, detaching and closing."""

from collections.abc import Callable
from functools import partial
from typing import TypeVar

from orchestrator_bus.errors import Code, OrchestratorError
from orchestrator_bus.operations.sessions import (
    Attachment,
    AttachReader,
    AttachWriter,
    ClosedSession,
    CloseSession,
    Detached,
    DetachReader,
    DetachWriter,
    Renewal,
    RenewLease,
)
from orchestrator_core.runtime.call import Call
from orchestrator_core.runtime.service import handles
from orchestrator_core.storage.writer import Batch
from orchestrator_core.times import format_time
from orchestrator_sessiond import lifecycle
from orchestrator_sessiond.lifecycle import Change, Holder, Session
from orchestrator_sessiond.registry import Decision, describe
from orchestrator_sessiond.sessiond import Sessiond

T = TypeVar("T")

_OPENING_SECS = 2
_CLOSING_SECS = 15  # SIGKILL comes after 5.


def holder_of(call: Call, client_id: str) -> Holder:
    if not (0 < len(client_id) <= 128 and client_id.isprintable()):
        problem = "a client id is 1 to 128 printable characters"
        raise OrchestratorError(Code.INVALID_ARGUMENT, problem, "Give one such as terminal-a.")
    return Holder(call.caller.actor, client_id)


@handles(AttachReader)
async def attach_reader(sessiond: Sessiond, call: Call, request: AttachReader) -> Attachment:
    holder = holder_of(call, request.client_id)
    await _opened(sessiond, request.session)
    await _unrecorded(sessiond, call, lambda session, _: lifecycle.add_reader(session, holder))
    return Attachment(
        session_id=request.session,
        client_id=holder.client_id,
        mode="reader",
        writer_granted=False,
        fencing_token=None,
        lease_expires_at=None,
        request_id=call.request_id,
    )


@handles(DetachReader)
async def detach_reader(sessiond: Sessiond, call: Call, request: DetachReader) -> Detached:
    holder = holder_of(call, request.client_id)
    await _unrecorded(sessiond, call, lambda session, _: lifecycle.remove_reader(session, holder))
    return Detached(detached=True, request_id=call.request_id)


@handles(AttachWriter)
async def attach_writer(sessiond: Sessiond, call: Call, request: AttachWriter) -> Attachment:
    holder = holder_of(call, request.client_id)

    def reply(session: Session) -> Attachment:
        call.subject.fencing_token = session.token
        return Attachment(
            session_id=session.id,
            client_id=holder.client_id,
            mode="writer",
            writer_granted=True,
            fencing_token=session.token,
            lease_expires_at=format_time(session.lease_expires_at),
            request_id=call.request_id,
        )

    await _opened(sessiond, request.session)
    return await _recorded(
        sessiond, call, lambda session, now: lifecycle.grant(session, holder, now), reply
    )


@handles(DetachWriter)
async def detach_writer(sessiond: Sessiond, call: Call, request: DetachWriter) -> Detached:
    holder = holder_of(call, request.client_id)
    return await _recorded(
        sessiond,
        call,
        lambda session, now: lifecycle.release(session, holder, request.fencing_token, now),
        lambda _: Detached(detached=True, request_id=call.request_id),
    )


@handles(RenewLease)
async def renew(sessiond: Sessiond, call: Call, request: RenewLease) -> Renewal:
    holder, token = holder_of(call, request.client_id), request.fencing_token
    renewed = await _unrecorded(
        sessiond, call, lambda session, now: lifecycle.renew(session, holder, token, now)
    )
    expiry = format_time(renewed.lease_expires_at)
    return Renewal(lease_expires_at=expiry, request_id=call.request_id)


@handles(CloseSession)
async def close(sessiond: Sessiond, call: Call, request: CloseSession) -> ClosedSession:
    if not call.header.get("reason", "").strip():
        problem = "closing a session needs a reason"
        raise OrchestratorError(Code.INVALID_ARGUMENT, problem, "Say why with --reason.")

    def decide(session: Session, now: float) -> Change:
        return lifecycle.request_close(session, call.identity[1], request.expected_version, now)

    if not (await _opened(sessiond, request.session)).has_ended:
        await sessiond.outbox.reserve(call, once=None)
        sessiond.prompt_worker(await _unrecorded(sessiond, call, decide))
    session = await sessiond.registry.wait(request.session, lambda s: s.has_ended, _CLOSING_SECS)
    reply = ClosedSession(**describe(session), request_id=call.request_id)
    return await sessiond.outbox.commit(call, lambda _: reply)


async def _opened(sessiond: Sessiond, session_id: str) -> Session:
    """A script that has just found a session should not be told to try again."""
    return await sessiond.registry.wait(session_id, lambda s: s.state != "opening", _OPENING_SECS)


def _apply(sessiond: Sessiond, call: Call, decide: Decision, batch: Batch) -> Session:
    return sessiond.registry.change(batch, call.subject.target_id or "", decide, call.cause)


async def _unrecorded(sessiond: Sessiond, call: Call, decide: Decision) -> Session:
    return await sessiond.writer.submit(partial(_apply, sessiond, call, decide))


async def _recorded(
    sessiond: Sessiond, call: Call, decide: Decision, reply: Callable[[Session], T]
) -> T:
    return await sessiond.outbox.commit(call, lambda b: reply(_apply(sessiond, call, decide, b)))
