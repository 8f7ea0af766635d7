"""What a run's output says, and what of it later steps can read."""

import math
import re
from contextlib import suppress
from typing import Any

from orchestrator_bus.operations.workers import Assignment, Findings, Output
from orchestrator_core.redaction import hide, redact
from orchestrator_core.secrecy import hide_in
from orchestrator_worker import json_text

KEPT_BYTES = 8 * 2**20

_MOST_PROBLEMS = 1000
_MOST_REPORT_CHARACTERS = 2**18
_MOST_NOTES = 50
_MOST_NOTE_CHARACTERS = 2000
_MOST_NOTE_BYTES = 6000  # Of each kind. A thousand events have to fit in a message.
_PROVIDER_ERROR = re.compile(
    r"rate[ -]limited|quota (?:exceeded|exhausted|resets in)|authentication failed|invalid api key",
    re.IGNORECASE,
)
_PLACE = re.compile(r"([^\s:]+):(\d{1,9})(?::(\d{1,9}))?")
_TICKET_WORD = re.compile(r"\b(severity|category)=([\w-]+)")
_FAILED_TEST = re.compile(r"\s*(?:test (\S+) \.\.\. FAILED|FAILED (\S+)|--- FAIL: (\S+))")


class Tail:
    """The last 8 MiB of a stream."""

    def __init__(self) -> None:
        self.total = 0
        self._data = bytearray()

    def add(self, data: bytes) -> None:
        self.total += len(data)
        self._data += data
        del self._data[:-KEPT_BYTES]

    def text(self) -> str:
        text = self._data.decode(errors="replace")
        # Each invalid byte has become three.
        return text.encode()[-KEPT_BYTES:].decode(errors="ignore") if "\ufffd" in text else text


def read(
    assignment: Assignment, exit_code: int, stdout: str, stderr: str
) -> tuple[Output, Findings, list[Any]]:
    """The last is its artifacts. Secrets are hidden after parsing, so that they cannot spoil it."""
    result = json_text.result_text(stdout)
    text = stdout if result is None else result
    reported = json_text.result_object(text)
    output = Output(stdout, stderr, result) if assignment.keeps_output else Output()
    if reported is not None:
        artifacts = [each for each in _listed(reported, "artifacts") if isinstance(each, dict)]
        findings = _findings(assignment, reported)
        findings.notes = _notes(assignment, reported, artifacts)
    else:
        artifacts, findings = _ticket_lines(hide(stdout, assignment.secrets)), Findings()
        findings.invalid = _why_invalid(assignment, exit_code, stdout, stderr)
    if assignment.role == "build":
        errors = _listed(reported, "build_errors") or _build_errors(f"{stdout}\n{stderr}")
        output.build_errors, findings.build_errors = json_text.compact(errors), len(errors)
    elif assignment.role == "test":
        failures = _listed(reported, "test_failures") or _test_failures(f"{stdout}\n{stderr}")
        output.test_failures, findings.test_failures = json_text.compact(failures), len(failures)
    for wanted in assignment.extractions:
        sources = [stderr] if wanted.stream == "stderr" else dict.fromkeys([text, stdout])
        for source in sources:
            if (value := json_text.extract(source, wanted.json_path)) is not None:
                output.extracted[wanted.variable] = value
                break
    findings.artifact_kinds = [json_text.clean(str(each.get("kind"))[:100]) for each in artifacts]
    if assignment.secrets:
        hide_in(output, assignment.secrets)
        hide_in(findings, assignment.secrets)
    return output, findings, artifacts


def _findings(assignment: Assignment, reported: dict[str, Any]) -> Findings:
    findings = Findings(_score(reported.get("confidence")), _score(reported.get("quality_score")))
    if reported.get("should_stop") is True or reported.get("continue") is False:
        findings.stop_reason = json_text.clean(
            hide(str(reported.get("reason") or "guard_stop"), assignment.secrets)[:1000]
        )
    for name in assignment.metrics:
        with suppress(KeyError, TypeError, ValueError, OverflowError):
            if math.isfinite(number := float(reported[name])):
                findings.metrics[name] = number
    if assignment.keeps_report:
        findings.report = json_text.compact(reported)[:_MOST_REPORT_CHARACTERS]
    return findings


def _notes(
    assignment: Assignment, reported: dict[str, Any], artifacts: list[dict[str, Any]]
) -> dict[str, list[str]]:
    """What a handoff and the timeline's evidence take from the result object."""
    files = [name for each in artifacts for name in _texts(each, "files")]
    found = {
        "changed_files": [*files, *_texts(reported, "changed_files")],
        "constraints": _texts(reported, "constraints"),
        "decisions": _texts(reported, "decisions"),
        "open_questions": [*_texts(reported, "open_questions"), *_texts(reported, "questions")],
        "artifacts": [json_text.compact(each) for each in artifacts[:_MOST_NOTES]],
    }
    return {kind: _kept(assignment, texts) for kind, texts in found.items() if texts}


def _texts(reported: dict[str, Any], key: str) -> list[str]:
    values = _listed(reported, key) or [reported.get(key)]
    return [json_text.clean(each) for each in values if isinstance(each, str) and each.strip()]


def _kept(assignment: Assignment, texts: list[str]) -> list[str]:
    kept, room = list[str](), _MOST_NOTE_BYTES
    for text in list(dict.fromkeys(texts))[:_MOST_NOTES]:
        # Secrets go before the cut, which could leave half of one.
        masked = redact(text, assignment.runner.redaction_patterns, assignment.secrets)
        note = masked[:_MOST_NOTE_CHARACTERS].encode()[:room].decode(errors="ignore")
        if kept and len(note) < len(masked[:_MOST_NOTE_CHARACTERS]):
            break
        kept.append(note)
        room -= len(note.encode())
    return kept


def _ticket_lines(stdout: str) -> list[dict[str, Any]]:
    lines = (
        [line for line in stdout.split("\n") if "[TICKET:" in line] if "[TICKET:" in stdout else []
    )
    return [
        {"kind": "ticket", **dict(_TICKET_WORD.findall(line[:1000])), "content": line[:1000]}
        for line in lines[:_MOST_PROBLEMS]
    ]


def _score(value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float):
        return 1.0
    return 0.0 if isinstance(value, float) and math.isnan(value) else float(min(max(value, 0), 1))


def _listed(reported: dict[str, Any] | None, key: str) -> list[Any]:
    value = reported.get(key) if reported else None
    return value[:_MOST_PROBLEMS] if isinstance(value, list) else []


def _why_invalid(assignment: Assignment, exit_code: int, stdout: str, stderr: str) -> str | None:
    if not assignment.agent or assignment.agent.driver or exit_code < 0:
        return None
    found = _PROVIDER_ERROR.search(stderr) or (
        _PROVIDER_ERROR.search(stdout) if exit_code else None
    )
    if found:
        return f"the agent reported '{found[0].lower()}'"
    if assignment.agent.needs_json:
        return (
            'the agent printed no JSON object; end its output with one, such as {"confidence": 1}'
        )
    return None


def _build_errors(text: str) -> list[dict[str, Any]]:
    errors = []
    lines = [line for line in text.split("\n") if line.startswith("error") or ": error" in line]
    for line in lines[:_MOST_PROBLEMS]:
        file, row, column = place.groups() if (place := _PLACE.match(line)) else (None,) * 3
        errors.append(
            {
                "file": file,
                "line": row and int(row),
                "column": column and int(column),
                "message": line.strip()[:1000],
                "level": "error",
            }
        )
    return errors


def _test_failures(text: str) -> list[dict[str, Any]]:
    matches = [found for line in text.split("\n") if (found := _FAILED_TEST.match(line[:1000]))]
    return [
        {
            "test_name": found[found.lastindex or 0],
            "file": None,
            "line": None,
            "message": found.string.strip(),
        }
        for found in matches[:_MOST_PROBLEMS]
    ]
