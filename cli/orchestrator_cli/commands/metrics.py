"""`metrics`."""

import click

from orchestrator_bus.operations.metrics import (
    BUCKETS,
    GetProcessMetrics,
    Metric,
    PruneMetrics,
    RebuildMetrics,
)
from orchestrator_bus.operations.upkeep import MOST_DAYS
from orchestrator_cli import output
from orchestrator_cli.command import Group, call, call_patiently, output_option

_project_option = click.option("-p", "--project", required=True, help="The project.")


def _basis(metric: Metric) -> str:
    if metric["denominator"] is not None:
        return f"{metric['numerator']} of {metric['denominator']}"
    is_mean = metric["histogram"] is not None or metric["name"].endswith("_bytes")
    return f"mean of {metric['sample_count']}" if is_mean else ""


_COLUMNS: output.Columns = {
    "METRIC": "name",
    "LABELS": lambda metric: ",".join(f"{k}={v}" for k, v in metric["labels"].items()),
    "VALUE": lambda metric: f"{metric['value']:.3f}".rstrip("0").rstrip("."),
    "BASIS": _basis,
}


@click.group(cls=Group)
def metrics() -> None:
    """See how the work went, and how much of it needed a person."""


@metrics.command()
@_project_option
@click.option("--window", default="24h", show_default=True, help="Such as 30m, 24h or 7d.")
@click.option(
    "--bucket",
    type=click.Choice(BUCKETS),
    help="By default 1h, or the nearest size that suits the window.",
)
@output_option("table")
def process(project: str, window: str, bucket: str | None, form: str) -> None:
    """Measure a project's work in a window that ends now."""
    found = call(GetProcessMetrics(project=project, window=window, bucket=bucket))
    if found["partial"]:
        output.note(f"Warning: retention has removed data from before {found['coverage_start']}.")
    if not found["collection_enabled"]:
        output.note("Warning: optional samples are not being collected in this project.")
    if lag := sum(each["lag_count"] for each in found["projector_health"]):
        output.note(f"Warning: the runs of {lag} task(s) are not counted yet. Ask again shortly.")
    heading = f"Project {project}, {found['window_start']} to {found['window_end']}"
    output.show(found, form, lambda: f"{heading}\n\n{output.table(found['metrics'], _COLUMNS)}")


@metrics.command(mutates=True)
@click.option(
    "--retention-days",
    type=click.IntRange(0, MOST_DAYS),
    metavar="DAYS",
    help="Keep this many; by default what the policy of `_system` says, or 90.",
)
@output_option()
def prune(retention_days: int | None, form: str) -> None:
    """Delete the optional samples that are past their retention, in all projects."""
    reply = call_patiently(PruneMetrics(retention_days=retention_days))
    output.show(reply, form, reply["message"])


@metrics.command(mutates=True)
@_project_option
@output_option()
def rebuild(project: str, form: str) -> None:
    """Compute a project's rollups again from the optional samples that are kept."""
    reply = call_patiently(RebuildMetrics(project=project))
    output.show(reply, form, reply["message"])
