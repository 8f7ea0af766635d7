"""The stored handoffs. A row never changes."""

from sqlalchemy import BigInteger, Column, Double, Index, LargeBinary, Table, Text

from orchestrator_scheduler.tables import OF_A_TASK, Id, metadata, required

handoffs = Table(
    "handoffs",
    metadata,
    Column("id", Id, primary_key=True),
    required("task_id", Id),
    required("project", Text),
    required("cursor", BigInteger),
    required("created_at", Double),
    required("generation_secs", Double),
    required("snapshot", LargeBinary),
    Index("handoffs_by_task", "task_id", "cursor", unique=True),
    Index("handoffs_by_time", "project", "created_at"),
)

OF_A_TASK.append(handoffs)
