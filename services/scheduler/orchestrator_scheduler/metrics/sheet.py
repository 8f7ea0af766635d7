"""Every metric, and the sheet on which one query adds up their values."""

import math
from bisect import bisect_left
from collections import defaultdict
from dataclasses import dataclass, field
from itertools import accumulate, groupby
from typing import Literal

from orchestrator_bus.operations.metrics import Bucket, Metric
from orchestrator_core.times import format_time
from orchestrator_scheduler.metrics.window import Window

Kind = Literal["count", "gauge", "sample", "ratio"]

# Each with its kind and the names of its labels.
METRICS: dict[str, tuple[Kind, *tuple[str, ...]]] = {
    "attention_open_total": ("count", "kind", "severity"),
    "attention_active": ("gauge", "kind", "severity"),
    "attention_time_to_claim_seconds": ("sample",),
    "attention_time_to_resolution_seconds": ("sample",),
    "process_human_attention_seconds": ("count",),
    "process_autonomous_completion_ratio": ("ratio",),
    "handoff_generation_seconds": ("sample",),
    "handoff_to_productive_action_seconds": ("sample",),
    "resume_attempt_total": ("count", "mode", "result"),
    "session_attachment_total": ("count", "mode", "result"),
    "process_repeated_failure_rate": ("ratio",),
    "process_degenerate_loop_rate": ("ratio",),
    "timeline_projection_seconds": ("sample",),
    "timeline_response_bytes": ("sample",),
}
_BOUNDS = (1, 5, 10, 30, 60, 300, 900, 3600, 14_400, 86_400, math.inf)


def band_of(value: float) -> int:
    return bisect_left(_BOUNDS, value)


@dataclass(slots=True)
class Sum:
    count: int = 0
    total: float = 0
    least: float = math.inf
    most: float = -math.inf

    def add(self, other: "Sum") -> None:
        self.count += other.count
        self.total += other.total
        self.least, self.most = min(self.least, other.least), max(self.most, other.most)


@dataclass
class Series:
    buckets: defaultdict[int, Sum] = field(default_factory=lambda: defaultdict(Sum))
    # Those that are not in `buckets` yet. Summing up each list at once is far quicker.
    values: defaultdict[float, list[float]] = field(default_factory=lambda: defaultdict(list))
    bands: list[int] = field(default_factory=lambda: [0] * len(_BOUNDS))
    level: tuple[int, int] = (0, 0)  # For a gauge or a ratio: its sum, and of how many.

    def merge(self, bucket: int, band: int, part: Sum) -> None:
        self.buckets[bucket].add(part)
        self.bands[band] += part.count

    def sum_up(self) -> None:
        while self.values:
            bucket, values = self.values.popitem()
            for band, group in groupby(sorted(values), band_of):
                part = list(group)
                self.merge(int(bucket), band, Sum(len(part), sum(part), part[0], part[-1]))


class Sheet:
    def __init__(self, window: Window) -> None:
        self.window = window
        self._series: defaultdict[tuple[str, ...], Series] = defaultdict(Series)
        self._series |= {(name,): Series() for name, shape in METRICS.items() if not shape[1:]}

    def observe(self, name: str, at: float, value: float = 1, labels: tuple[str, ...] = ()) -> None:
        """What lies outside the window is passed over."""
        start, end, width = self.window
        if start <= at < end:
            self._series[name, *labels].values[at // width * width].append(value)

    def merge(self, name: str, at: float, band: int, part: Sum) -> None:
        self._series[name,].merge(self.window.bucket_of(at), band, part)

    def gauge(self, name: str, value: int, labels: tuple[str, ...]) -> None:
        self._series[name, *labels].level = (value, 1)

    def ratio(self, name: str, numerator: int, denominator: int) -> None:
        self._series[name,].level = (numerator, denominator)

    def metrics(self) -> list[Metric]:
        return [_metric(key[0], key[1:], self._series[key]) for key in sorted(self._series)]


def _metric(name: str, labels: tuple[str, ...], series: Series) -> Metric:
    kind, *label_names = METRICS[name]
    series.sum_up()
    whole = Sum(count=series.level[1], total=series.level[0])
    for part in series.buckets.values():
        whole.add(part)
    is_timed = kind == "sample" and name.endswith("_seconds")
    histogram = zip(_BOUNDS, accumulate(series.bands), strict=True)
    return Metric(
        name=name,
        labels=dict(zip(label_names, labels, strict=True)),
        sample_count=whole.count,
        sum=whole.total,
        min=whole.least if series.buckets else None,
        max=whole.most if series.buckets else None,
        value=whole.total if kind == "count" or not whole.count else whole.total / whole.count,
        numerator=series.level[0] if kind == "ratio" else None,
        denominator=series.level[1] if kind == "ratio" else None,
        histogram={f"le_{bound}": count for bound, count in histogram} if is_timed else None,
        buckets=[
            Bucket(
                start=format_time(at), sample_count=s.count, sum=s.total, min=s.least, max=s.most
            )
            for at, s in sorted(series.buckets.items())
        ],
    )
