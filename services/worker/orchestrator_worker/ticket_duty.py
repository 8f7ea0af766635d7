"""Writing or closing an item's tickets as a step ends."""

from typing import Any

from orchestrator_bus.errors import OrchestratorError
from orchestrator_bus.operations.workers import Assignment, Result, TicketNews
from orchestrator_core.redaction import redact
from orchestrator_worker import json_text, tickets

_EVIDENCE_CHARACTERS = 2**16


def perform(
    assignment: Assignment, result: Result, artifacts: list[Any], stdout: str, stderr: str
) -> TicketNews:
    duty, news = assignment.tickets, TicketNews()
    assert duty
    place = (assignment.work_dir, duty.directory, duty.document)
    has_failed = result.exit_code != 0
    has_reported = "ticket" in result.findings.artifact_kinds
    is_due = duty.calls_for_one(has_failed=has_failed, has_reported=has_reported)

    def masked(text: str) -> str:
        return redact(text, assignment.runner.redaction_patterns, assignment.secrets)

    try:
        news.active = tickets.active(*place)
        if news.active and duty.calls_for_closing(has_failed=has_failed, has_reported=has_reported):
            news.closed = tickets.close(*place)
            news.active = [path for path in news.active if path not in news.closed]
        if is_due and not news.active:
            failure = tickets.Failure(
                task=assignment.task,
                step=duty.step,
                exit_code=int(result.exit_code),
                artifacts=[masked(json_text.compact(each)) for each in artifacts],
                stdout=masked(stdout)[-_EVIDENCE_CHARACTERS:],
                stderr=masked(f"{stderr}{result.error or ''}")[-_EVIDENCE_CHARACTERS:],
            )
            news.active = news.written = [tickets.write(*place, failure)]
    except OrchestratorError as error:
        news.error = f"its tickets could not be kept: {error.message}"
    except Exception as error:  # A run that never reports would hold its task for ever.
        news.error = f"its tickets could not be kept: {error!a:.300}"
    return news
