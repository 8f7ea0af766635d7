"""Removing sessions and transcripts.

A transcript may be a gigabyte. So one short transaction puts it out of reach and notes that, and
its pieces are then deleted in slices, after a crash too.
"""

import asyncio
from contextlib import suppress
from dataclasses import replace

from sqlalchemy import select

from orchestrator_bus.errors import OrchestratorError
from orchestrator_core.runtime.service import in_background
from orchestrator_core.storage.upkeep import in_turn
from orchestrator_core.storage.writer import Batch
from orchestrator_sessiond.lifecycle import Change
from orchestrator_sessiond.sessiond import Sessiond
from orchestrator_sessiond.tables import doubts, purges, transcripts

_PIECES_AT_ONCE = 100

_purging = asyncio.Lock()


def expire(sessiond: Sessiond, session_id: str, batch: Batch) -> None:
    if sessiond.registry.find(batch, session_id):
        sessiond.registry.change(
            batch, session_id, lambda s, _: Change(replace(s, is_expired=True, size=0, ahead=b""))
        )
        _condemn(sessiond, session_id, batch)


def delete(sessiond: Sessiond, session_id: str, batch: Batch) -> None:
    batch.connection.execute(doubts.delete().filter_by(session_id=session_id))
    sessiond.registry.remove(batch, session_id)
    _condemn(sessiond, session_id, batch)


async def finish_purges(sessiond: Sessiond) -> None:
    async with _purging:
        with suppress(OrchestratorError):  # What is left goes with the next.
            while await in_turn(sessiond.writer, _slice):
                pass


def _condemn(sessiond: Sessiond, session_id: str, batch: Batch) -> None:
    batch.connection.execute(purges.insert(), {"session_id": session_id})
    batch.after_commit(lambda: in_background(finish_purges(sessiond)))


def _slice(batch: Batch) -> bool:
    """Delete one's last pieces, so that a read under way skips none. False if nothing is due."""
    connection, stop = batch.connection, transcripts.c.stop
    if not (session_id := connection.scalar(select(purges.c.session_id).limit(1))):
        return False
    own = transcripts.c.session_id == session_id
    last = select(stop).where(own).order_by(stop.desc()).limit(_PIECES_AT_ONCE)
    if stops := connection.scalars(last).all():
        connection.execute(transcripts.delete().where(own, stop >= stops[-1]))
    else:
        connection.execute(purges.delete().filter_by(session_id=session_id))
    return True
