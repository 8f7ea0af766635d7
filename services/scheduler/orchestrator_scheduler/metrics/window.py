"""The span of time that a query covers."""

import re
from typing import NamedTuple

from orchestrator_bus.errors import Code, OrchestratorError
from orchestrator_bus.operations.metrics import BUCKETS

DAY_SECS = 86_400
_UNITS = {"m": 60, "h": 3600, "d": DAY_SECS}
_MOST_BUCKETS = 744


class Window(NamedTuple):
    start: float
    end: float
    bucket_secs: int

    def bucket_of(self, moment: float) -> int:
        """Its start. Buckets are aligned to UTC."""
        return int(moment // self.bucket_secs) * self.bucket_secs


def parse_window(length: str, bucket: str | None, *, now: float, most_days: int) -> Window:
    if not re.fullmatch(r"0*[1-9][0-9]{0,8}[mhd]", length) or len(length) > 20:
        raise _invalid(f"{length!r:.60} is not a window", "Write it as 30m, 24h or 7d.")
    seconds = _seconds(length)
    if seconds > most_days * DAY_SECS:
        raise _invalid(
            f"a window may be at most {most_days}d in this project",
            "Shorten it, or raise observability.process_metrics.max_window_days in a policy.",
        )
    fitting = [each for each in BUCKETS if 1 <= seconds / _seconds(each) <= _MOST_BUCKETS]
    if bucket is None:
        bucket = min(fitting, key=lambda each: abs(BUCKETS.index(each) - BUCKETS.index("1h")))
    elif bucket not in fitting:
        raise _invalid(
            f"{bucket!r:.60} is not a bucket for a window of {length}, which takes"
            f" 1 to {_MOST_BUCKETS} of them",
            f"Use one of: {', '.join(fitting)}.",
        )
    return Window(now - seconds, now, _seconds(bucket))


def _seconds(duration: str) -> int:
    return int(duration[:-1]) * _UNITS[duration[-1]]


def _invalid(message: str, remedy: str) -> OrchestratorError:
    return OrchestratorError(Code.INVALID_ARGUMENT, message, remedy)
