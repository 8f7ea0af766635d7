"""Removing the items that were resolved long ago, with their part of the feed."""

import time
from functools import partial

from sqlalchemy import func, select

from orchestrator_core.projects import SYSTEM_PROJECT
from orchestrator_core.storage.upkeep import in_turn
from orchestrator_core.storage.writer import Batch
from orchestrator_scheduler import counters
from orchestrator_scheduler.attention.tables import changes, items
from orchestrator_scheduler.metrics import coverage
from orchestrator_scheduler.scheduler import Scheduler

_ITEMS_AT_ONCE = 200


async def expire(scheduler: Scheduler) -> int:
    policy = await scheduler.look(lambda _: scheduler.catalog.policy(SYSTEM_PROJECT))
    days = policy.observability.process_metrics.retention_days
    before, removed = time.time() - days * 86_400, 0
    while count := await in_turn(scheduler.writer, partial(_remove_some, before)):
        removed += count
    return removed


def _remove_some(before: float, batch: Batch) -> int:
    connection = batch.connection
    old = select(items.c.id).where(items.c.resolved_at < before).limit(_ITEMS_AT_ONCE)
    if ids := connection.scalars(old).all():
        theirs = changes.c.item_id.in_(ids)
        last = connection.scalar(select(func.max(changes.c.id)).where(theirs)) or 0
        pruned = max(last, counters.read(connection, "attention_changes_pruned"))
        counters.write(connection, "attention_changes_pruned", pruned)
        coverage.note_loss(connection, items.c.resolved_at, items.c.id.in_(ids))
        connection.execute(changes.delete().where(theirs))
        connection.execute(items.delete().where(items.c.id.in_(ids)))
    return len(ids)
