"""`task trace`."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

import click

from orchestrator_bus.operations.history import (
    TracedCycle,
    TracedStep,
    TraceOverview,
    TracePage,
    TraceTask,
)
from orchestrator_bus.operations.workers import Exit
from orchestrator_cli import output
from orchestrator_cli.command import Command, connect, output_option, setting
from orchestrator_cli.commands.timeline import PRUNED

_MOST_OF_A_RULE = 5
_ANOMALY_COLUMNS: output.Columns = {
    "SEVERITY": "severity",
    "RULE": "rule",
    "AT": "at",
    "MESSAGE": "message",
}
_TOTAL_COLUMNS: output.Columns = {
    name.upper(): name for name in ("cycle", "step", "runs", "failed", "skipped", "agents", "time")
}
_STEP_COLUMNS: output.Columns = {
    "CYCLE": "cycle",
    "STEP": "step_id",
    "ITEM": "item",
    "STARTED": "started_at",
    "TIME": lambda each: _time(each["duration_secs"]),
    "EXIT": lambda each: (
        f"skipped: {each['skip_reason']}" if each["skip_reason"] else each["exit_code"]
    ),
    "AGENT": "agent_id",
    "RUN": "command_run_id",
}


@click.command(cls=Command)
@click.argument("task_id")
@click.option("--json", "as_json", is_flag=True, hidden=True)
@output_option("table")
def trace(task_id: str, as_json: bool, form: str) -> None:
    """Show a task's steps cycle by cycle, and what is odd. With --verbose, every run."""
    client = connect()
    client.timeout = 3600  # The first page reads the whole history.
    pages: Iterator[TracePage] = client.stream(TraceTask(task=task_id))  # type: ignore[type-var]
    first = next(pages)
    overview = first["overview"]
    assert overview
    cycles = joined([first, *pages])
    result = {**overview, "cycles": cycles}
    output.show(result, "json" if as_json else form, lambda: _text(overview, cycles))
    if overview["history_pruned"]:
        output.note(PRUNED)
    if left_out := sum(overview["summary"]["anomaly_counts"].values()) - len(overview["anomalies"]):
        output.note(f"{left_out} more anomalies are counted and not listed.")


def joined(pages: Iterable[TracePage]) -> list[TracedCycle]:
    cycles: list[TracedCycle] = []
    for page in pages:
        for cycle in page["cycles"]:
            if cycles and not cycle["started_at"]:
                cycles[-1]["steps"] += cycle["steps"]
                cycles[-1]["ended_at"] = cycles[-1]["ended_at"] or cycle["ended_at"]
            elif cycle["started_at"] or cycle["steps"]:
                cycles.append(cycle)
    return cycles


def _text(overview: TraceOverview, cycles: list[TracedCycle]) -> str:
    summary = overview["summary"]
    took = f" in {_time(secs)}" if (secs := summary["wall_time_secs"]) is not None else ""
    head = (
        f"Task {overview['task_id']}: {overview['status']}{took}\n"
        f"{summary['total_cycles']} cycle(s), {summary['total_steps']} step(s), "
        f"{summary['total_commands']} run(s), {summary['failed_commands']} failed"
    )
    if setting("verbose"):
        rows = [{**step, "cycle": cycle["cycle"]} for cycle in cycles for step in cycle["steps"]]
        steps = output.table(rows, _STEP_COLUMNS)
    else:
        steps = output.table([row for cycle in cycles for row in _totals(cycle)], _TOTAL_COLUMNS)
    return "\n\n".join([head, steps, _anomalies(overview)])


def _totals(cycle: TracedCycle) -> Iterator[dict[str, Any]]:
    by_step: dict[str, list[TracedStep]] = {}
    for step in cycle["steps"]:
        by_step.setdefault(step["step_id"], []).append(step)
    for step_id, steps in by_step.items():
        skipped = sum(each["skipped"] for each in steps)
        times = [each["duration_secs"] for each in steps if each["duration_secs"] is not None]
        yield {
            "cycle": cycle["cycle"],
            "step": step_id,
            "runs": len(steps) - skipped,
            "failed": sum(each["exit_code"] not in (None, 0, Exit.INTERRUPTED) for each in steps),
            "skipped": skipped,
            "agents": ", ".join(sorted({e["agent_id"] for e in steps if e["agent_id"]})),
            "time": _time(sum(times) if times else None),
        }


def _anomalies(overview: TraceOverview) -> str:
    if not overview["anomalies"]:
        return "No anomalies."
    seen: Counter[str] = Counter()
    shown = []
    for each in overview["anomalies"]:
        seen[each["rule"]] += 1
        if setting("verbose") or seen[each["rule"]] <= _MOST_OF_A_RULE:
            shown.append(each)
    counts = overview["summary"]["anomaly_counts"].items()
    head = "Anomalies: " + ", ".join(f"{count} {severity}" for severity, count in counts if count)
    if len(shown) < len(overview["anomalies"]):
        head += f" (the first {_MOST_OF_A_RULE} of each rule; --verbose shows more)"
    return f"{head}\n{output.table(shown, _ANOMALY_COLUMNS)}"


def _time(secs: float | None) -> str | None:
    if secs is None:
        return None
    minutes, rest = divmod(round(secs), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{rest:02}" if minutes else f"{secs:.2f} s"
