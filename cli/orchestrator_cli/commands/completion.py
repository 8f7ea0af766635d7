"""`completion`."""

import click
from click.shell_completion import shell_complete

from orchestrator_cli.command import Command


@click.command(cls=Command)
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def completion(context: click.Context, shell: str) -> None:
    """Print the script with which a shell completes commands, options and task ids.

    Load it from the shell's start-up file; for zsh, after `compinit`.
    """
    root = context.find_root().command
    shell_complete(root, {}, "orchestrator", "_ORCHESTRATOR_COMPLETE", f"{shell}_source")
