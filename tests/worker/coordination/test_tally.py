import pytest

from orchestrator_worker.coordination.tally import count

CARGO = "test result: {}. {} passed; {} failed; 0 ignored; 0 measured; finished in 0.00s\n"
GO = "--- FAIL: TestB (0.00s)\nFAIL\n"


@pytest.mark.parametrize(
    ("output", "counts"),
    [
        ("..F\n1 failed, 2 passed, 3 xfailed, 1 warning in 0.12s\n", (2, 1)),
        ("\x1b[31m=== \x1b[1m4 passed\x1b[0m, 2 errors in 61.2s (0:01:01) ===\r\n", (4, 2)),
        ("Ran 9 tests in 0.1s\n\nFAILED (failures=1, errors=2, skipped=1)\n", (5, 3)),
        ("Ran 2 tests in 0.1s\n\nOK (expected failures=1)\n", (1, 0)),
        (CARGO.format("ok", 3, 0) + CARGO.format("FAILED", 1, 2), (4, 2)),
        ("Test Suites: 1 failed, 1 total\nTests:       1 failed, 5 passed, 6 total\n", (5, 1)),
        (" Test Files  1 passed (1)\n      Tests  2 failed | 7 passed (9)\n", (7, 2)),
        ("  8 passing (12ms)\n  1 failing\n", (8, 1)),
        ("# tests 3\n# pass 2\n# fail 1\n", (2, 1)),
        (f"=== RUN   TestA\n--- PASS: TestA (0.00s)\n=== RUN   TestB\n{GO}", (1, 1)),
        (GO, (None, 1)),
        ("all is well, and 3 passed by\n", (None, None)),
    ],
)
def test_a_runners_summary_is_counted(output, counts):
    assert count(output) == counts
