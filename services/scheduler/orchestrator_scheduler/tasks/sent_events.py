"""Taking into the tasks' histories the events that other services have committed."""

import asyncio
from contextlib import suppress
from functools import partial

from sqlalchemy import BigInteger, Column, Connection, Table, Text, select

from orchestrator_bus.errors import OrchestratorError
from orchestrator_bus.operations.sent_events import (
    CollectEvents,
    ReadSessionEvents,
    Sender,
    SentEvent,
)
from orchestrator_core.runtime.call import Call
from orchestrator_core.runtime.service import handles
from orchestrator_core.storage.writer import Batch
from orchestrator_scheduler.engine.effects import Event
from orchestrator_scheduler.scheduler import Scheduler
from orchestrator_scheduler.tables import metadata, required, tasks

# Each has an `EventOutbox`, and serves this operation from it.
SENDERS: dict[Sender, type[ReadSessionEvents]] = {"sessiond": ReadSessionEvents}

_WAIT_SECS = 600
_ANSWER_SECS = 10
_RETRY_SECS = 0.5

cursors = Table(
    "event_cursors",
    metadata,
    Column("sender", Text, primary_key=True),
    required("position", BigInteger),
)


async def follow(scheduler: Scheduler, sender: Sender) -> None:
    while True:
        try:
            await _collect(scheduler, sender, _WAIT_SECS)
        except (OrchestratorError, TimeoutError):
            await asyncio.sleep(_RETRY_SECS)


@handles(CollectEvents)
async def collect(scheduler: Scheduler, call: Call, request: CollectEvents) -> None:
    with suppress(TimeoutError):
        await _collect(scheduler, request.sender, 0)


async def _collect(scheduler: Scheduler, sender: Sender, wait_secs: float) -> None:
    while True:
        cursor = await scheduler.database.read(partial(_cursor, sender))
        request = SENDERS[sender](cursor=cursor, wait_secs=wait_secs)
        page = await scheduler.link.call(request, timeout=wait_secs + _ANSWER_SECS)
        if page["events"]:
            await scheduler.writer.submit(partial(_take, scheduler, sender, page["events"]))
        if page["done"]:
            return


def _cursor(sender: Sender, connection: Connection) -> int:
    return connection.scalar(select(cursors.c.position).filter_by(sender=sender)) or 0


def _take(
    scheduler: Scheduler, sender: Sender, events: list[tuple[int, SentEvent]], batch: Batch
) -> None:
    run, cursor = batch.connection.execute, _cursor(sender, batch.connection)
    if not (fresh := [event for position, event in events if position > cursor]):
        return
    stored = tasks.c.id.in_({event["task"] for event in fresh})
    projects = dict(run(select(tasks.c.id, tasks.c.project).where(stored)).all())
    for event in fresh:
        if project := projects.get(event["task"]):
            told = Event(event["type"], event["item"], event["payload"], False)
            scheduler.board.note_event(batch, project, event["task"], told)
    run(scheduler.database.upsert(cursors), {"sender": sender, "position": events[-1][0]})
