import json
from types import SimpleNamespace

import pytest

from orchestrator_bus.operations.workers import Findings
from orchestrator_worker import output


def read(stdout, stderr="", exit_code=0, role=None, agent=None):
    agent = None if agent is None else SimpleNamespace(needs_json=agent == "strict")
    assignment = SimpleNamespace(agent=agent, role=role, keeps_output=True, extractions=[])
    return output.read(assignment, exit_code, stdout, stderr)


@pytest.mark.parametrize(
    "stdout",
    [
        '{\n  "confidence": 0.5\n}',
        'Done.\n```json\n{"confidence": 0.1}\n```\n'
        '```json\n{"confidence": 0.5}\n```\n{"confidence": 0.9}',
        '{"confidence": 0.1}\n{"confidence": 0.5}\nbye {',
        json.dumps({"type": "result", "result": 'Done\n{"confidence": 0.5}'})
        + '\n{"type": "other"}',
    ],
)
def test_where_the_result_object_is_found(stdout):
    assert read(stdout, agent="strict")[1] == Findings(confidence=0.5)


def test_odd_values_in_the_result_do_no_harm():
    stdout = '{"confidence": 7, "quality_score": NaN, "artifacts": [3, {"kind": "\\ud800"}]}'

    assert read(stdout)[1] == Findings(confidence=1.0, quality_score=0.0, artifact_kinds=["?"])


@pytest.mark.parametrize(
    ("options", "is_invalid"),
    [
        ({"stdout": "words", "agent": "strict"}, True),
        ({"stdout": "words", "agent": "lax"}, False),
        ({"stdout": "", "stderr": "Quota exceeded", "agent": "lax"}, True),
        ({"stdout": "Rate limited", "agent": "lax"}, False),
        ({"stdout": "Rate limited", "agent": "lax", "exit_code": 1}, True),
        ({"stdout": "{}", "stderr": "invalid api key", "agent": "strict"}, False),
        ({"stdout": "", "stderr": "invalid api key"}, False),
    ],
)
def test_when_output_is_invalid(options, is_invalid):
    assert bool(read(**options)[1].invalid) == is_invalid


def test_build_errors_and_test_failures_are_read_from_plain_output():
    built, _ = read("ok\n", "a.c:3:7: error: no\nerror[E1]: bad", role="build")
    tested, findings = read(
        "test a::b ... FAILED\nFAILED t.py::c - x\n--- FAIL: TestD (0s)", role="test"
    )

    assert [(e["file"], e["line"], e["column"]) for e in json.loads(built.build_errors)] == [
        ("a.c", 3, 7),
        (None, None, None),
    ]
    assert [each["test_name"] for each in json.loads(tested.test_failures)] == [
        "a::b",
        "t.py::c",
        "TestD",
    ]
    assert findings.test_failures == 3
