"""`tool`."""

import click

from orchestrator_bus.operations.secrets import SetSecret
from orchestrator_cli import output
from orchestrator_cli.command import Group, call, output_option, project_option
from orchestrator_cli.values import read_value


@click.group(cls=Group)
def tool() -> None:
    """Helpers for scripts."""


@tool.command("secret-rotate", mutates=True)
@click.argument("store")
@click.argument("key")
@click.option(
    "--value", required=True, help="The new value, or - for stdin, which `ps` cannot see."
)
@project_option
@output_option()
def secret_rotate(store: str, key: str, value: str, project: str | None, form: str) -> None:
    """Set one value of a SecretStore, and keep its others."""
    text = read_value(value)
    if value == "-":  # The line end that `echo` or an editor adds is no part of a secret.
        text = text.removesuffix("\n").removesuffix("\r")
    reply = call(SetSecret(secret_store=store, key=key, value=text, project=project))
    output.show(reply, form, reply["message"])
