import pytest

from orchestrator_scheduler.metrics.window import parse_window
from support.resources import refusal


@pytest.mark.parametrize(
    ("length", "bucket", "expected"),
    [
        ("24h", None, (86_400, 3600)),
        ("30m", None, (1800, 900)),
        ("1m", None, (60, 60)),
        ("90d", None, (7_776_000, 21_600)),
        ("744m", "1m", (44_640, 60)),
    ],
)
def test_a_window_and_its_bucket(length, bucket, expected):
    window = parse_window(length, bucket, now=10**9, most_days=90)

    assert (window.end - window.start, window.bucket_secs) == expected


@pytest.mark.parametrize(
    ("length", "bucket"),
    [
        *(
            (bad, None)
            for bad in ("", "0h", "-1h", "1.5h", "24", "1w", "31d", "٣h", "9" * 5000 + "d")
        ),
        *(("745m", "1m"), ("30m", "1h"), ("24h", "2h")),
    ],
)
def test_what_is_refused(length, bucket):
    error = refusal(parse_window, length, bucket, now=10**9, most_days=30)

    assert error.code == "invalid_argument" and error.remedy
