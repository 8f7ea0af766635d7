"""`qa`."""

import click

from orchestrator_bus.operations.metrics import Diagnose
from orchestrator_cli import output
from orchestrator_cli.command import Group, call, output_option


@click.group(cls=Group)
def qa() -> None:
    """Check the health of the whole install."""


@qa.command()
@output_option("table")
def doctor(form: str) -> None:
    """Count how often tasks have completed or failed, in all projects."""
    found = call(Diagnose())
    columns: output.Columns = {"METRIC": lambda row: row[0], "VALUE": lambda row: round(row[1], 3)}
    output.show(found, form, output.table(found["observability"].items(), columns))
