"""The removals that are decided and not yet done.

A task's history can be a million rows, which one transaction cannot delete without stalling
every step. So one short transaction records a purge, and from then on readers treat the rows as
gone. They are deleted in slices, after a crash too, and the purge goes with the last of them.
"""

from typing import Literal

from sqlalchemy import BigInteger, Column, Connection, Table, Text, select

from orchestrator_core.storage.database import Record
from orchestrator_scheduler.tables import Id, metadata

Part = Literal["events", "logs", "task"]

purges = Table(
    "purges",
    metadata,
    Column("task_id", Id, primary_key=True),
    Column("part", Text, primary_key=True),
    # What a resumed task adds comes after these, and stays.
    Column("last_id", BigInteger, nullable=False),  # Of its events or log entries.
    Column("last_run", BigInteger, nullable=False),
)


def hidden_up_to(connection: Connection, task: Record, part: Literal["events", "logs"]) -> int:
    """The id up to which a reader must pass over a task's rows, lest it show a part of them."""
    if (task.events_pruned_at if part == "events" else task.logs_expired_at) is None:
        return 0
    return connection.scalar(select(purges.c.last_id).filter_by(task_id=task.id, part=part)) or 0
