"""`handoff`."""

import click

from orchestrator_bus.operations.history import GenerateHandoff, GetHandoff, Handoff, Milestone
from orchestrator_cli import output
from orchestrator_cli.command import Group, call, call_patiently, output_option


@click.group(cls=Group)
def handoff() -> None:
    """Brief the next person or agent on a task. A briefing never changes, and resumes nothing."""


@handoff.command(mutates=True)
@click.argument("task_id")
@click.option("--cursor", type=int, help="As of this event id; by default the latest.")
@output_option("table")
def generate(task_id: str, cursor: int | None, form: str) -> None:
    """Store and print a briefing. The same cursor gives the same one."""
    made = call_patiently(GenerateHandoff(task=task_id, cursor=cursor))
    found = call(GetHandoff(id=made["id"]))
    output.show({**found, "request_id": made["request_id"]}, form, lambda: _text(found))


@handoff.command()
@click.argument("handoff_id")
@output_option("table")
def get(handoff_id: str, form: str) -> None:
    """Print a stored briefing."""
    found = call(GetHandoff(id=handoff_id))
    output.show(found, form, lambda: _text(found))


def _text(snapshot: Handoff) -> str:
    briefing = snapshot["briefing"]
    state, success, failure = (
        briefing["current_state"],
        briefing["last_success"],
        briefing["failure"],
    )
    sections = {
        "Handoff": [snapshot["id"]],
        "Task": [f"{snapshot['task_id']}, as of event {snapshot['source_event_cursor']}"],
        "Generated": [f"{snapshot['created_at']} by {snapshot['generated_by']}"],
        "Content hash": [snapshot["content_hash"]],
        "Goal": briefing["goal"].splitlines(),
        "State": [f"{state['status']}, cycle {state['cycle']}"],
        "Last success": [_milestone(success)] if success else [],
        "Failure": [_milestone(failure)] if failure else [],
        "Tests": [_milestone(each) for each in briefing["test_evidence"]],
        "Changed files": briefing["changed_files"],
        "Constraints": briefing["constraints"],
        "Decisions": briefing["decisions"],
        "Open questions": briefing["open_questions"],
        "Next": briefing["recommendations"],
    }
    return "\n".join(
        f"{'' if index else name + ':':17}{output.plain(line) if line else ''}".rstrip()
        for name, lines in sections.items()
        for index, line in enumerate(lines)
    )


def _milestone(milestone: Milestone) -> str:
    summary = milestone["summary"]
    code, run = summary["exit_code"], summary["command_run_id"]
    parts = [
        summary["step_id"] or milestone["event_type"],
        summary["reason"] or (code and f"exit code {code}") or (code == 0 and "passed"),
        run and f"orchestrator://runs/{run}",
    ]
    return ", ".join(str(part) for part in parts if part)
