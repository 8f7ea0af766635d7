"""Each attempt to execute a resume plan."""

from sqlalchemy import Column, Double, Table, Text

from orchestrator_core.storage.database import Serial
from orchestrator_scheduler.tables import Id, metadata, required

resume_attempts = Table(
    "resume_attempts",
    metadata,
    Column("id", Serial, primary_key=True),
    required("project", Text),
    required("task_id", Id),
    required("mode", Text),
    required("result", Text),
    required("created_at", Double),
)
