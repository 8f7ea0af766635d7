import json
from types import SimpleNamespace

import pytest

from orchestrator_bus.operations.workers import Findings
from orchestrator_worker import output


def read(stdout, stderr="", exit_code=0, role=None, agent=None, secrets=()):
    agent = None if agent is None else SimpleNamespace(needs_json=agent == "strict", driver=None)
    assignment = SimpleNamespace(
        agent=agent,
        role=role,
        keeps_output=True,
        extractions=[],
        metrics=["size"],
        keeps_report=False,
        secrets=secrets,
        runner=SimpleNamespace(redaction_patterns=["token"]),
    )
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

    assert read(stdout)[1] == Findings(
        quality_score=0.0, artifact_kinds=["?"], notes={"artifacts": ['{"kind":"?"}']}
    )


def test_notes_are_taken_from_the_result_with_no_secret_in_them():
    result = {
        "artifacts": [{"kind": "code_change", "files": ["b.py", 7, "a.py", "b.py"]}],
        "constraints": "keep token=abc123 out",
        "decisions": ["x" * 1995 + "hunter2-hunter2", {"not": "text"}, " "],
        "questions": ["Why?"],
        "open_questions": [],
    }

    assert read(json.dumps(result), secrets=["hunter2-hunter2"])[1].notes == {
        "changed_files": ["b.py", "a.py"],
        "constraints": ["keep token=[REDACTED] out"],
        "decisions": ["x" * 1995 + "[REDA"],
        "open_questions": ["Why?"],
        "artifacts": ['{"kind":"code_change","files":["b.py",7,"a.py","b.py"]}'],
    }


def test_notes_are_bounded():
    result = {
        "changed_files": [f"{number}.py" for number in range(5000)],
        "decisions": [f"{number}{'決' * 9000}" for number in range(60)],
    }

    notes = read(json.dumps(result))[1].notes

    assert len(notes["changed_files"]) == 50
    assert notes["decisions"] == ["0" + "決" * 1999]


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
    built, *_ = read("ok\n", "a.c:3:7: error: no\nerror[E1]: bad", role="build")
    tested, findings, _ = read(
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


@pytest.mark.parametrize(
    ("said", "reason"),
    [
        ({"should_stop": True, "reason": "done"}, "done"),
        ({"continue": False}, "guard_stop"),
        ({"should_stop": "no"}, None),
    ],
)
def test_a_guard_s_verdict(said, reason):
    assert read(json.dumps(said))[1].stop_reason == reason


@pytest.mark.parametrize(
    ("value", "metrics"), [(3, {"size": 3}), ("0.5", {"size": 0.5}), ("inf", {}), ([], {})]
)
def test_a_metric_is_a_finite_number(value, metrics):
    assert read(json.dumps({"size": value}))[1].metrics == metrics


def test_a_secret_is_hidden_after_the_output_is_parsed():
    kept, findings, _ = read('{"confidence": 0.1234}', secrets=["1234"])

    assert (kept.stdout, findings.confidence) == ('{"confidence": 0.[REDACTED]}', 0.1234)
