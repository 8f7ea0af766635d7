"""Process metrics, and the health of the whole install."""

from dataclasses import field
from typing import TypedDict

from orchestrator_bus.access import Access
from orchestrator_bus.operation import Operation
from orchestrator_bus.operations.upkeep import MOST_DAYS

BUCKETS = ("1m", "5m", "15m", "1h", "6h", "1d")


class Bucket(TypedDict):
    start: str
    sample_count: int
    sum: float
    min: float
    max: float


class Metric(TypedDict):
    name: str
    labels: dict[str, str]
    sample_count: int
    sum: float
    min: float | None
    max: float | None
    value: float  # A count's total, a sample's mean, or the ratio.
    numerator: int | None
    denominator: int | None
    histogram: dict[str, int] | None  # Cumulative, for samples in seconds.
    buckets: list[Bucket]


class ProjectorHealth(TypedDict):
    projector: str
    project_id: str
    cursor: str | None  # The time of the newest change that it has taken in.
    lag_count: int  # Tasks of the window whose latest runs the metrics leave out.
    failure_count: int  # Since the scheduler started, as are the next three.
    last_error_code: str | None
    last_success_at: str | None
    updated_at: str | None


class ProcessMetrics(TypedDict):
    schema_version: int
    project_id: str
    window_start: str
    window_end: str
    bucket_seconds: int
    generated_at: str
    coverage_start: str
    partial: bool
    collection_enabled: bool
    metrics: list[Metric]
    projector_health: list[ProjectorHealth]


class Reworked(TypedDict):
    affected_rows: int
    message: str
    request_id: str


class Executions(TypedDict):
    task_execution_metrics_total: int
    task_execution_metrics_last_24h: int
    task_completion_rate: float


class Diagnosis(TypedDict):
    observability: Executions


class GetProcessMetrics(Operation[ProcessMetrics], name="metrics.process", access=Access.READ_ONLY):
    """Measure a project's work in a window that ends now."""

    project: str
    window: str = "24h"
    bucket: str | None = None  # By default 1h, or the nearest size that suits the window.


class PruneMetrics(
    Operation[Reworked], name="metrics.prune", access=Access.OPERATOR, target="daemon"
):
    """Delete the optional samples of all projects that are past their retention."""

    retention_days: int | None = field(default=None, metadata={"ge": 0, "le": MOST_DAYS})


class RebuildMetrics(
    Operation[Reworked], name="metrics.rebuild", access=Access.OPERATOR, target="daemon"
):
    """Compute a project's rollups again from the optional samples that are kept."""

    project: str


class Diagnose(Operation[Diagnosis], name="qa.doctor", access=Access.READ_ONLY):
    """Count how often tasks have completed or failed, in all projects."""
