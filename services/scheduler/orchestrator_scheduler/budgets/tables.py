"""Usage and budgets. They are apart from `tasks` and `runs`, which every shell step writes."""

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Double,
    Index,
    Integer,
    LargeBinary,
    Table,
    Text,
    select,
)

from orchestrator_scheduler.tables import OF_A_TASK, Id, metadata, required, tasks

# A row goes with the last of its members, which need not be its owner.
budgets = Table(
    "budgets",
    metadata,
    Column("owner", Id, primary_key=True),
    Column("max_cost_usd", Double),
    Column("max_tokens", BigInteger),
    required("cost_usd", Double),
    required("tokens", BigInteger),
    Column("warned", Id),
)

members = Table(
    "budget_members",
    metadata,
    Column("task_id", Id, primary_key=True),
    Column("rank", Integer, primary_key=True),  # The nearest budget comes first.
    required("owner", Id),
    Index("budget_members_by_owner", "owner"),
)

# The sums of a task's own runs. Here and below, what nobody has reported is NULL.
bills = Table(
    "bills",
    metadata,
    Column("task_id", Id, primary_key=True),
    Column("cost_usd", Double),
    Column("input_tokens", BigInteger),
    Column("output_tokens", BigInteger),
    required("unpriced_runs", Integer),  # Of model drivers: begun, and with no cost known.
)

run_usage = Table(
    "run_usage",
    metadata,
    Column("task_id", Id, primary_key=True),
    Column("number", BigInteger, primary_key=True),
    Column("cost_usd", Double),
    required("input_tokens", BigInteger),
    required("output_tokens", BigInteger),
)

# A row for each run of a model driver, from its start until a day after its report. It outlives
# its task, whose deletion makes nothing cheaper.
spending = Table(
    "spending",
    metadata,
    Column("run_id", Id, primary_key=True),
    required("task_id", Id),
    required("number", BigInteger),
    required("project", Text),
    required("worker", Text),
    required("owners", LargeBinary),  # Of the budgets that it draws on.
    Column("cap_usd", Double),
    required("is_reported", Boolean),
    required("at", Double),  # When it was reported; until then, when it began.
    required("cost_usd", Double),
    required("tokens", BigInteger),
    Index("spending_by_time", "is_reported", "at"),
)

# What Attention was last told of a daily budget, or a restart would reopen an acknowledged item.
alarms = Table(
    "daily_budget_alarms",
    metadata,
    Column("project", Text, primary_key=True),
    required("kind", Text),
)

OF_A_TASK.extend([members, bills, run_usage])

BILLED_TASKS = select(tasks, *(each for each in bills.c if not each.primary_key)).outerjoin_from(
    tasks, bills, bills.c.task_id == tasks.c.id
)
