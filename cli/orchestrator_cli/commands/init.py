"""`init`."""

import os
from pathlib import Path

import click

from orchestrator_bus.operations.daemon import Initialize
from orchestrator_cli import output, templates
from orchestrator_cli.command import Command, call, output_option


@click.command(cls=Command, mutates=True)
@click.argument("root", required=False, type=click.Path(exists=True, file_okay=False))
@click.option("--template", type=click.Choice([*templates.GOALS]), help="The workflow to write.")
@click.option(
    "--agent",
    type=click.Choice(["claude", "codex", "gemini"]),
    help="With --template; by default the first of these that is on PATH.",
)
@click.option(
    "--test", metavar="COMMAND", help="With --template: the test command, if not the detected one."
)
@output_option()
def init(
    root: str | None, template: str | None, agent: str | None, test: str | None, form: str
) -> None:
    """Write a ready manifest for the repository at ROOT, or confirm that storage is ready.

    With --template it writes orchestrator.yaml, and needs no daemon. Without, ROOT becomes the
    default workspace if there is none.
    """
    if template:
        _write_manifest(Path(os.path.realpath(root or ".")), template, agent, test, form)
    elif agent or test:
        raise click.UsageError("--agent and --test need --template.")
    else:
        reply = call(Initialize(root=root and os.path.abspath(root)))
        output.show(reply, form, reply["message"])


def _write_manifest(
    root: Path, template: str, agent: str | None, test: str | None, form: str
) -> None:
    from orchestrator_cli.templates.starter import Starter

    starter = Starter(root, template, agent, test)
    starter.write()
    result = {
        "path": click.format_filename(starter.path),
        "template": template,
        "project": starter.project,
        "agent": starter.agent,
        "setup": " && ".join(starter.setup) or None,
        "test": starter.test,
        "next": click.format_filename(starter.next_command),
    }
    notes = [*starter.notes()]
    lines = [
        f"Wrote {output.plain(result['path'])}",
        f"  Project: {starter.project}",
        f"  Agent:   {starter.agent}, in a sandbox, with a budget of {starter.budget} a run",
        "  Setup:   " + ("\n           ".join(starter.setup) or "none"),
        f"  Tests:   {starter.test}",
        *(f"Note: {note}" for note in notes),
        f"Next: {result['next']}",
    ]
    output.show(result | {"notes": notes}, form, "\n".join(lines))
