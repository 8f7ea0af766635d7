"""`debug`."""

from typing import get_args

import click

from orchestrator_bus.operations.debug import Component, Inspect
from orchestrator_cli import output
from orchestrator_cli.command import Group, call, output_option
from orchestrator_cli.commands.sandbox_probe import sandbox_probe


@click.group(cls=Group, invoke_without_command=True)
@click.option(
    "--component",
    type=click.Choice(get_args(Component)),
    default="state",
    show_default=True,
    help="Workers, active tasks and the last sweep; or settings and resources.",
)
@click.option("-p", "--project", help="Only this project's tasks or resources.")
@output_option("yaml")
@click.pass_context
def debug(context: click.Context, component: Component, project: str | None, form: str) -> None:
    """Print the daemon's inner state or its active configuration, with secrets masked."""
    if context.invoked_subcommand is None:
        output.show(call(Inspect(component=component, project=project)), form)


debug.add_command(sandbox_probe)
