"""The plans, and what came of each attempt to execute one."""

from sqlalchemy import Column, Double, Index, LargeBinary, Table, Text

from orchestrator_core.storage.database import Serial
from orchestrator_scheduler.tables import OF_A_TASK, Id, metadata, required

plans = Table(
    "resume_plans",
    metadata,
    Column("id", Id, primary_key=True),
    required("project", Text),
    required("task_id", Id),
    required("status", Text),  # `planned` or `succeeded`; an execution is one transaction.
    required("expires_at", Double),
    Column("child_task_id", Id),
    required("plan", LargeBinary),  # As its maker was shown it.
    Index("resume_plans_by_task", "task_id"),
)

# For metrics.
attempts = Table(
    "resume_attempts",
    metadata,
    Column("id", Serial, primary_key=True),
    required("project", Text),
    required("task_id", Id),
    required("mode", Text),
    required("result", Text),  # The status of its audit record.
    required("created_at", Double),
    Index("resume_attempts_by_task", "task_id"),
    Index("resume_attempts_by_time", "project", "created_at"),
)

OF_A_TASK.extend([plans, attempts])
