"""Typing into a session, at most once for each idempotency key.

The worker remembers what it wrote, and its terminal dies with it. So after any crash it is safe
to ask again, and delivery stays unknown only if the worker can no longer be asked.
"""

import asyncio
import time

from sqlalchemy import bindparam, select

from orchestrator_bus.errors import Code, OrchestratorError
from orchestrator_bus.operations.sessions import MOST_INPUT_BYTES, Accepted, SendInput
from orchestrator_bus.operations.terminals import Typed, TypeInput
from orchestrator_core.runtime.call import Call
from orchestrator_core.runtime.service import handles
from orchestrator_core.storage.writer import Batch
from orchestrator_core.times import format_time
from orchestrator_sessiond import lifecycle
from orchestrator_sessiond.control import holder_of
from orchestrator_sessiond.lifecycle import Change, Session
from orchestrator_sessiond.sessiond import Sessiond
from orchestrator_sessiond.tables import doubts

_ANSWER_SECS = 10
_RECONNECT_SECS = 3
_RETRY_SECS = 0.05

_KEY = [column == bindparam(column.name) for column in doubts.c]
_FIND_DOUBT, _END_DOUBT = select(doubts).where(*_KEY), doubts.delete().where(*_KEY)
_ADD_DOUBT = doubts.insert()

_REFUSALS: dict[Typed, tuple[Code, str, str]] = {
    "torn": (
        Code.SIDE_EFFECT_UNAVAILABLE,
        "the terminal took only a part of the input",
        "This key is never written again. Read the transcript, then send the rest with a new one.",
    ),
    "blocked": (
        Code.SIDE_EFFECT_UNAVAILABLE,
        "the terminal took nothing within 2 s",
        "Its program is not reading. Nothing was written, so you can repeat this later.",
    ),
    "fenced": (
        Code.FENCING_REJECTED,
        "a later writer has typed into the session",
        "See who holds the lease with: orchestrator agent session get",
    ),
    "conflict": (
        Code.IDEMPOTENCY_CONFLICT,
        "this key was used for other input",
        "Use a new idempotency key for new input.",
    ),
    "gone": (
        Code.STALE_STATE,
        "the session's process has ended",
        "Read what it printed with: orchestrator agent session read",
    ),
}


@handles(SendInput)
async def send_input(sessiond: Sessiond, call: Call, request: SendInput) -> Accepted:
    holder, token, size = holder_of(call, request.client_id), request.fencing_token, _size(request)
    key = {"session_id": request.session, "input_id": call.identity[1]}

    def admit(batch: Batch) -> tuple[Session, bool]:
        session = sessiond.registry.get(batch, request.session)
        is_in_doubt = batch.connection.execute(_FIND_DOUBT, key).first() is not None
        if is_in_doubt and not lifecycle.holds(session, holder, token):
            raise _unknown("it was cut short, and its lease has ended since")
        lifecycle.fence(session, holder, token)
        return session, is_in_doubt

    def accept(session: Session, now: float) -> Change:
        return lifecycle.accept(session, holder, token, size, now)

    def reply(session: Session) -> Accepted:
        expiry = session.lease_expires_at if lifecycle.holds(session, holder, token) else None
        return Accepted(
            accepted_bytes=size, lease_expires_at=format_time(expiry), request_id=call.request_id
        )

    def record(batch: Batch) -> Accepted:
        session = sessiond.registry.change(batch, request.session, accept, call.cause)
        batch.write(_END_DOUBT, [key])
        return reply(session)

    session, was_in_doubt = await sessiond.writer.submit(admit)
    is_recorded = not request.is_keystrokes or b"\r" in request.data or session.typed_under != token
    if is_recorded:
        if not was_in_doubt:  # It shares the reservation's transaction.
            sessiond.writer.post(lambda batch: batch.write(_ADD_DOUBT, [key]))
        await sessiond.outbox.reserve(call, once=None)
    typing = TypeInput(
        run=session.run_id, id=call.identity[1], fencing_token=token, data=_keys(request)
    )
    try:
        outcome = await _deliver(sessiond, session, typing)
        if outcome == "gone" and was_in_doubt:
            raise _unknown("it was cut short, and the session has ended since")
        if outcome != "written":
            if outcome != "torn" and not was_in_doubt:
                sessiond.writer.post(lambda batch: batch.write(_END_DOUBT, [key]))
            raise OrchestratorError(*_REFUSALS[outcome])
    except OrchestratorError:
        await sessiond.outbox.reserve(call, once=None)  # A keystroke's failure has a record too.
        raise
    return await sessiond.outbox.commit(call, record) if is_recorded else reply(session)


def _size(request: SendInput) -> int:
    if not 0 < (size := len(request.data)) <= MOST_INPUT_BYTES:
        raise OrchestratorError(
            Code.INVALID_ARGUMENT,
            f"input is 1 to {MOST_INPUT_BYTES} bytes with its newline, and this is {size}",
            "Send it in parts, or put it in a file and name that." if size else "Send something.",
        )
    return size


def _keys(request: SendInput) -> bytes:
    if request.is_keystrokes or not request.data.endswith(b"\n"):
        return request.data
    return request.data[:-1].removesuffix(b"\r") + b"\r"


async def _deliver(sessiond: Sessiond, session: Session, typing: TypeInput) -> Typed:
    give_up, is_unsure = time.monotonic() + _RECONNECT_SECS, False
    while True:
        try:
            outcome = await sessiond.link.call(typing, to=session.worker, timeout=_ANSWER_SECS)
        except (OrchestratorError, TimeoutError) as error:
            is_unsure |= getattr(error, "code", None) != Code.SERVICE_UNAVAILABLE
            if time.monotonic() > give_up:
                raise _unknown(f"worker {session.worker} does not answer") from None
            await asyncio.sleep(_RETRY_SECS)
            continue
        if outcome == "gone" and is_unsure:
            raise _unknown("it was cut short, and the session has ended since")
        return outcome


def _unknown(why: str) -> OrchestratorError:
    return OrchestratorError(
        Code.SIDE_EFFECT_UNAVAILABLE,
        f"the input may or may not have been typed: {why}",
        "A repeat with the same --idempotency-key is never typed twice.\n"
        "Before you use a new key, read the transcript.",
    )
