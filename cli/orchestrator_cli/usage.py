"""Costs and tokens, as people read them. What is not known is never shown as zero."""

from collections.abc import Mapping
from typing import Any

from orchestrator_cli.output import Columns


def cost(of: Mapping[str, Any]) -> str | None:
    """Of a task or a run. A `+` stands for runs whose cost is not known."""
    known = _dollars(of["cost_usd"])
    if not of.get("unpriced_runs"):
        return known
    return f"{known}+" if of["cost_usd"] else "unknown"


def tokens(of: Mapping[str, Any]) -> str | None:
    return None if of["input_tokens"] is None else _count(of["input_tokens"] + of["output_tokens"])


def _dollars(amount: float | None) -> str | None:
    if amount is None:
        return None
    return "<$0.01" if 0 < amount < 0.01 else f"${amount:,.2f}"


def _count(amount: int | None) -> str | None:
    return None if amount is None else f"{amount:,}"


COLUMNS: Columns = {"COST": cost, "TOKENS": tokens}
BUDGET_COLUMNS: Columns = {
    "BUDGET OF": "owner_task_id",
    "COST": cost,
    "MAX COST": lambda each: _dollars(each["max_cost_usd"]),
    "TOKENS": lambda each: _count(each["tokens"]),
    "MAX TOKENS": lambda each: _count(each["max_tokens"]),
}
