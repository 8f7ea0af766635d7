"""The scheduler's tables. Text that came from a step is bytes: PostgreSQL's text refuses NUL."""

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

from orchestrator_core.runtime.outbox import outbox_table
from orchestrator_core.storage.database import Serial

metadata = MetaData()

# Ids compare byte by byte everywhere, so that a prefix is a range of the index.
Id = Text().with_variant(Text(collation="C"), "postgresql")


def required(name: str, kind: Any, **options: Any) -> Column[Any]:
    return Column(name, kind, nullable=False, **options)


outbox = outbox_table("scheduler", metadata)

counters = Table(
    "counters",
    metadata,
    Column("name", Text, primary_key=True),
    required("value", BigInteger),
)

resources = Table(
    "resources",
    metadata,
    Column("project", Text, primary_key=True),  # Empty for a global kind.
    Column("kind", Text, primary_key=True),
    Column("name", Text, primary_key=True),
    required("metadata", LargeBinary),
    required("spec", LargeBinary),
    required("generation", Integer),
    required("created_at", Double),
    required("updated_at", Double),
)

agents = Table(
    "agents",
    metadata,
    Column("project", Text, primary_key=True),
    Column("name", Text, primary_key=True),
    required("record", LargeBinary),
)

tasks = Table(
    "tasks",
    metadata,
    Column("number", Serial, primary_key=True),
    required("id", Id, unique=True),
    required("project", Text),
    required("workspace", Text),
    required("workflow", Text),
    required("name", Text),
    required("goal", Text),  # Only its start, if it is long; the plan has all of it.
    required("status", Text),
    Column("reason", LargeBinary),
    required("at_rest", Boolean),
    required("resident", Boolean),  # Whether the scheduler loads it when it starts.
    required("total_items", Integer),
    required("finished_items", Integer),
    required("failed_items", Integer),
    required("position", LargeBinary),
    Column("waiting_for", Text),
    Column("parent_id", Id),
    Column("spawn_reason", Text),
    required("spawn_depth", Integer),
    Column("ended_at", Double),  # Set while it is completed, failed or cancelled.
    Column("events_pruned_at", Double),
    Column("logs_expired_at", Double),
    required("created_at", Double),
    required("updated_at", Double),
    Index("tasks_by_project", "project", "number"),
)

# Apart from `tasks`, whose row is rewritten in every batch.
plans = Table(
    "plans",
    metadata,
    Column("task_id", Id, primary_key=True),
    required("plan", LargeBinary),
)

items = Table(
    "items",
    metadata,
    Column("task_id", Id, primary_key=True),
    Column("order_no", Integer, primary_key=True),
    required("id", Id),
    required("path", Text),
    required("status", Text),
    required("failing", Boolean),
    Column("last_error", LargeBinary),
    required("details", LargeBinary),
    Column("started_at", Double),
    Column("completed_at", Double),
    required("updated_at", Double),
    sqlite_with_rowid=False,
)

runs = Table(
    "runs",
    metadata,
    Column("task_id", Id, primary_key=True),
    Column("number", BigInteger, primary_key=True),
    required("order_no", Integer),  # 0 for a task-scoped step.
    required("branch", Integer),  # Which of the task's lanes.
    required("item_id", Id),
    required("step", Text),
    required("attempt", Integer),
    Column("agent", Text),
    required("worker", Text),
    required("incarnation", Text),
    required("state", Text),
    Column("exit_code", Integer),
    required("stdout_bytes", BigInteger),  # In its log files.
    required("stderr_bytes", BigInteger),
    required("stdout_received", BigInteger),  # The same, before secrets were hidden.
    required("stderr_received", BigInteger),
    required("started_at", Double),
    Column("ended_at", Double),
    required("template", LargeBinary),
    Column("shown", LargeBinary),
    sqlite_with_rowid=False,
)

# Only those that something may still read.
variables = Table(
    "variables",
    metadata,
    Column("task_id", Id, primary_key=True),
    Column("order_no", Integer, primary_key=True),  # 0 for the task's own.
    Column("name", Text, primary_key=True),
    required("value", LargeBinary),
)

# Events and log entries take their ids from one sequence, so one cursor reads both in order.
events = Table(
    "events",
    metadata,
    Column("task_id", Id, primary_key=True),
    Column("id", BigInteger, primary_key=True),
    Column("item_id", Id),
    required("type", Text),
    required("routine", Boolean),  # About one item of many, with nothing wrong.
    required("created_at", Double),
    required("payload", LargeBinary),
    sqlite_with_rowid=False,
)

logs = Table(
    "logs",
    metadata,
    Column("task_id", Id, primary_key=True),
    Column("id", BigInteger, primary_key=True),
    required("run_number", BigInteger),
    required("step", Text),
    Column("item_path", Text),
    required("stream", Text),
    required("time", Double),
    required("start", BigInteger),
    required("size", Integer),
    Column("data", LargeBinary),  # None when the bytes are in the run's file, from `start`.
    sqlite_with_rowid=False,
)

OF_A_TASK = [plans, items, runs, variables, events, logs]  # A table of another file adds itself.
