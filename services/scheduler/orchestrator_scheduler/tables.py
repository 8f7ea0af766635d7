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


def _required(name: str, kind: Any, **options: Any) -> Column[Any]:
    return Column(name, kind, nullable=False, **options)


outbox = outbox_table("scheduler", metadata)

counters = Table(
    "counters",
    metadata,
    Column("name", Text, primary_key=True),
    _required("value", BigInteger),
)

resources = Table(
    "resources",
    metadata,
    Column("project", Text, primary_key=True),  # Empty for a global kind.
    Column("kind", Text, primary_key=True),
    Column("name", Text, primary_key=True),
    _required("metadata", LargeBinary),
    _required("spec", LargeBinary),
    _required("generation", Integer),
    _required("created_at", Double),
    _required("updated_at", Double),
)

tasks = Table(
    "tasks",
    metadata,
    Column("number", Serial, primary_key=True),
    _required("id", Id, unique=True),
    _required("project", Text),
    _required("workspace", Text),
    _required("workflow", Text),
    _required("name", Text),
    _required("goal", Text),  # Only its start, if it is long; the plan has all of it.
    _required("status", Text),
    Column("reason", LargeBinary),
    _required("at_rest", Boolean),
    _required("resident", Boolean),  # Whether the scheduler loads it when it starts.
    _required("total_items", Integer),
    _required("finished_items", Integer),
    _required("failed_items", Integer),
    _required("position", LargeBinary),
    _required("created_at", Double),
    _required("updated_at", Double),
    Index("tasks_by_project", "project", "number"),
)

# Apart from `tasks`, whose row is rewritten in every batch.
plans = Table(
    "plans",
    metadata,
    Column("task_id", Id, primary_key=True),
    _required("plan", LargeBinary),
)

items = Table(
    "items",
    metadata,
    Column("task_id", Id, primary_key=True),
    Column("order_no", Integer, primary_key=True),
    _required("id", Id),
    _required("path", Text),
    _required("status", Text),
    _required("failing", Boolean),
    Column("last_error", LargeBinary),
    _required("lane", LargeBinary),
    Column("started_at", Double),
    Column("completed_at", Double),
    _required("updated_at", Double),
    sqlite_with_rowid=False,
)

runs = Table(
    "runs",
    metadata,
    Column("task_id", Id, primary_key=True),
    Column("number", BigInteger, primary_key=True),
    _required("order_no", Integer),  # 0 for the task's own lane.
    _required("item_id", Id),
    _required("step", Text),
    _required("attempt", Integer),
    Column("agent", Text),
    _required("worker", Text),
    _required("incarnation", Text),
    _required("state", Text),
    Column("exit_code", Integer),
    _required("stdout_bytes", BigInteger),  # In its log files.
    _required("stderr_bytes", BigInteger),
    _required("started_at", Double),
    Column("ended_at", Double),
    _required("template", LargeBinary),
    Column("shown", LargeBinary),
    sqlite_with_rowid=False,
)

# What later steps can read of a run. There is no row if that is nothing.
outputs = Table(
    "outputs",
    metadata,
    Column("task_id", Id, primary_key=True),
    Column("order_no", Integer, primary_key=True),
    Column("number", BigInteger, primary_key=True),
    _required("output", LargeBinary),
)

# Events and log entries take their ids from one sequence, so one cursor reads both in order.
events = Table(
    "events",
    metadata,
    Column("task_id", Id, primary_key=True),
    Column("id", BigInteger, primary_key=True),
    Column("item_id", Id),
    _required("type", Text),
    _required("routine", Boolean),  # About one item of many, with nothing wrong.
    _required("created_at", Double),
    _required("payload", LargeBinary),
    sqlite_with_rowid=False,
)

logs = Table(
    "logs",
    metadata,
    Column("task_id", Id, primary_key=True),
    Column("id", BigInteger, primary_key=True),
    _required("run_number", BigInteger),
    _required("step", Text),
    Column("item_path", Text),
    _required("stream", Text),
    _required("time", Double),
    _required("start", BigInteger),
    _required("size", Integer),
    Column("data", LargeBinary),  # None when the bytes are in the run's file, from `start`.
    sqlite_with_rowid=False,
)

OF_A_TASK = (plans, items, runs, outputs, events, logs)
