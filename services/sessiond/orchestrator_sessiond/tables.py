"""sessiond's tables."""

from typing import Any

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Double,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
)

from orchestrator_core.runtime.event_outbox import event_outbox_table
from orchestrator_core.runtime.outbox import outbox_table
from orchestrator_core.storage.database import Serial

metadata = MetaData()


def _required(kind: Any, *names: str) -> list[Column[Any]]:
    return [Column(name, kind, nullable=False) for name in names]


outbox = outbox_table("sessiond", metadata)
events = event_outbox_table("sessiond", metadata)

# Apart from `number`, the fields of `lifecycle.Session`.
sessions = Table(
    "sessions",
    metadata,
    Column("number", Serial, primary_key=True),
    Column("id", Text, nullable=False, unique=True),
    *_required(Text, "project", "task_id", "item_id", "run_id", "step", "worker"),
    *_required(Text, "state", "readers"),
    *(Column(name, Text) for name in ("agent", "writer_actor", "writer_client_id", "closed_by")),
    *_required(BigInteger, "version", "token", "typed_under", "size", "received", "covered"),
    *(Column(name, Integer) for name in ("pid", "exit_code")),
    *_required(Double, "created_at", "updated_at"),
    *(Column(name, Double) for name in ("lease_expires_at", "ended_at")),
    *_required(Boolean, "is_reclaimed", "is_expired"),
    *_required(LargeBinary, "ahead"),
    Index("sessions_by_task", "task_id"),
)

transcripts = Table(
    "session_transcripts",
    metadata,
    Column("session_id", Text, primary_key=True),
    Column("stop", BigInteger, primary_key=True),  # The offset after its last byte.
    Column("data", LargeBinary, nullable=False),
)

# The transcripts whose pieces have yet to be deleted.
purges = Table("session_purges", metadata, Column("session_id", Text, nullable=False))

# Input that was sent to a worker, with no word yet of whether it was written.
doubts = Table(
    "session_inputs_in_doubt",
    metadata,
    Column("session_id", Text, primary_key=True),
    Column("input_id", Text, primary_key=True),
)
