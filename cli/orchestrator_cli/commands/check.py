"""`check`."""

import sys

import click

from orchestrator_bus.operations.checks import Checks, RunChecks
from orchestrator_cli import output
from orchestrator_cli.command import Command, call, output_option, project_option, setting


@click.command(cls=Command)
@click.option("--workflow", help="Only this workflow, and the agents that it can use.")
@project_option
@output_option("table")
def check(workflow: str | None, project: str | None, form: str) -> None:
    """Look for what would go wrong if the stored resources ran. Exits 1 on an error."""
    result = call(RunChecks(project=project, workflow=workflow))
    output.show(result, form, lambda: _text(result))
    sys.exit(1 if any(each["blocking"] for each in result["checks"]) else 0)


def _text(result: Checks) -> str:
    lines = [
        f"ok: [{each['rule']}] {each['scope']}"
        if each["passed"]
        else f"{each['severity']}: [{each['rule']}] {each['message']}. {each['suggested_fix']}"
        for each in result["checks"]
        if setting("verbose") or not each["passed"]
    ]
    summary = "{total} checks: {passed} passed, {errors} error(s), {warnings} warning(s)"
    return "\n".join([*map(output.plain, lines), summary.format_map(result["summary"])])
