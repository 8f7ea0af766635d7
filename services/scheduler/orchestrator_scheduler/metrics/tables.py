"""What metrics keep beside the tables that they read."""

from sqlalchemy import BigInteger, Column, Double, Index, Integer, Table, Text

from orchestrator_core.storage.database import Serial
from orchestrator_scheduler.tables import OF_A_TASK, Id, metadata, required

# A row each time a task completes or fails. It outlives the task.
executions = Table(
    "task_execution_metrics",
    metadata,
    Column("id", Serial, primary_key=True),
    required("task_id", Id),
    required("status", Text),
    required("cycle", Integer),
    required("total_items", Integer),
    required("finished_items", Integer),
    required("failed_items", Integer),
    required("command_runs", Integer),
    required("created_at", Double),
)

# The few events that metrics count, where they can be found among millions.
marks = Table(
    "metric_marks",
    metadata,
    Column("task_id", Id, primary_key=True),
    Column("event_id", BigInteger, primary_key=True),
    required("type", Text),
    required("created_at", Double),
    sqlite_with_rowid=False,
)

# All of a task's runs, summed up.
tallies = Table(
    "metric_tallies",
    metadata,
    # The task's, so that the two tables are compared in one pass over each.
    Column("number", Serial, primary_key=True, autoincrement=False),
    required("task_id", Id, index=True),
    required("project", Text),
    required("as_of", Double),  # The task's `updated_at`.
    Column("first_run_at", Double),
    Column("last_run_at", Double),
    required("runs", Integer),
    required("repeated_failures", Integer),
    required("pairs", Integer),  # Of an item and a step.
    required("degenerate_pairs", Integer),
)

samples = Table(
    "metric_samples",
    metadata,
    Column("id", Serial, primary_key=True),
    required("project", Text),
    required("minute", BigInteger),  # Since the epoch.
    required("name", Text),
    required("band", Integer),  # Its place in the histogram.
    required("value", Double),
    required("created_at", Double),
    Index("metric_samples_by_time", "project", "minute"),
)

rollups = Table(
    "metric_rollups",
    metadata,
    Column("project", Text, primary_key=True),
    Column("minute", BigInteger, primary_key=True),
    Column("name", Text, primary_key=True),
    Column("band", Integer, primary_key=True),
    required("samples", Integer),
    required("total", Double),
    required("least", Double),
    required("most", Double),
    sqlite_with_rowid=False,
)

coverage = Table(
    "metric_coverage",
    metadata,
    Column("project", Text, primary_key=True),
    required("lost_up_to", Double),  # The time of the newest thing that retention has removed.
)

OF_A_TASK.extend([marks, tallies])
OF_A_PROJECT = (samples, rollups, coverage)
