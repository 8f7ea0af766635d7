"""The items, and the feed of their changes."""

from sqlalchemy import BigInteger, Column, Double, Index, Integer, LargeBinary, Table, Text

from orchestrator_scheduler.tables import Id, metadata, required

items = Table(
    "attention_items",
    metadata,
    Column("id", Id, primary_key=True),
    required("project", Text),
    Column("task_id", Id),
    Column("task_item_id", Id),
    Column("step_id", Text),
    required("kind", Text),
    required("severity", Text),
    required("state", Text),
    Column("assignee", Text),
    required("version", Integer),
    required("last_occurred_at", Double),
    Column("snoozed_until", Double),
    Column("resolved_at", Double),
    required("details", LargeBinary),
    Index("attention_by_task", "task_id", "state"),
    Index("attention_in_order", "state", "severity", "last_occurred_at", "id"),
    Index("attention_by_project", "project", "state", "severity", "last_occurred_at", "id"),
    Index("attention_by_age", "resolved_at"),
)

changes = Table(
    "attention_changes",
    metadata,
    Column("id", BigInteger, primary_key=True, autoincrement=False),
    required("item_id", Id),
    required("project", Text),
    required("change", Text),
    required("version", Integer),
    required("created_at", Double),
    Index("attention_changes_by_item", "item_id", "id"),
    Index("attention_changes_by_time", "project", "created_at"),
)

# For each project whose inbox is switched off, what it has missed.
gaps = Table(
    "attention_gaps",
    metadata,
    Column("project", Text, primary_key=True),
    required("skipped", BigInteger),
    required("first_event", BigInteger),
    required("last_event", BigInteger),
)
