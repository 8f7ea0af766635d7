"""A transcript's bytes: masked, stored in pieces, and read by offset."""

import codecs
from dataclasses import replace

from sqlalchemy import Connection, bindparam, select

from orchestrator_bus.operations.sessions import CHUNK_BYTES
from orchestrator_bus.operations.terminals import AppendTranscript
from orchestrator_core.live_redaction import LiveRedactor
from orchestrator_core.storage.writer import Batch
from orchestrator_sessiond.lifecycle import Session
from orchestrator_sessiond.tables import transcripts

_INSERT = transcripts.insert()
_OF_SESSION = transcripts.c.session_id == bindparam("id")
# No piece is longer than a chunk, so these are all that a chunk can touch.
_PIECES = (
    select(transcripts.c.stop, transcripts.c.data)
    .where(_OF_SESSION, transcripts.c.stop > bindparam("low"))
    .where(transcripts.c.stop < bindparam("high"))
    .order_by(transcripts.c.stop)
)


def append(batch: Batch, session: Session, given: AppendTranscript, secrets: list[str]) -> Session:
    """What might begin a secret is not taken, so it stays with the worker until more has come."""
    end = given.offset + len(given.data)
    if end <= session.received:
        return session
    redactor = LiveRedactor((), secrets, (session.covered, session.ahead))
    unseen = given.data[max(session.received - given.offset, 0) :]
    data = redactor.show(unseen, is_awaited=given.is_awaited, is_last=given.is_last)
    size, rows = session.size, []
    for start in range(0, len(data), CHUNK_BYTES):
        piece = data[start : start + CHUNK_BYTES]
        size += len(piece)
        rows.append({"session_id": session.id, "stop": size, "data": piece})
    batch.write(_INSERT, rows)
    covered, ahead = redactor.place
    return replace(session, size=size, received=end - redactor.held, covered=covered, ahead=ahead)


def read(connection: Connection, session: Session, offset: int) -> bytes:
    """A chunk that ends with a whole character, unless nothing can ever complete it."""
    stop = min(offset + CHUNK_BYTES, session.size)
    span = {"id": session.id, "low": offset, "high": stop + CHUNK_BYTES}
    pieces = connection.execute(_PIECES, span).all()
    if not pieces:  # It has just been removed.
        return b""
    start = pieces[0].stop - len(pieces[0].data)
    data = b"".join(piece.data for piece in pieces)[offset - start : stop - start]
    is_final = session.has_ended and stop == session.size
    return data[: codecs.utf_8_decode(data, "replace", is_final)[1]]
