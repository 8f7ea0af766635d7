"""`store`."""

import sys

import click

from orchestrator_bus.errors import Code, OrchestratorError
from orchestrator_bus.operations.stores import (
    MAX_PAGE_ENTRIES,
    DeleteEntry,
    GetEntry,
    ListEntries,
    PruneStore,
    PutEntry,
)
from orchestrator_cli import output
from orchestrator_cli.command import Command, Group, call, collect, limit_option, output_option
from orchestrator_cli.values import read_value

_SHOWN_CHARACTERS = 60

store_argument = click.argument("name", metavar="STORE")
project_option = click.option(
    "-p", "--project", help="The project; by default the step's own, or else `default`."
)


class Put(Command):
    def parse_args(self, context: click.Context, args: list[str]) -> list[str]:
        """What follows STORE KEY is the value, even `-1` or `- item`, unless it is an option."""
        options = {name for each in self.get_params(context) for name in each.opts}
        is_dashed = [each.startswith("-") for each in args[:3]] == [False, False, True]
        if is_dashed and "--" not in args and args[2].partition("=")[0] not in options:
            args = [*args[3:], "--", *args[:3]]
        return super().parse_args(context, args)


@click.group(cls=Group, aliases={"ls": "list"})
def store() -> None:
    """Keep text between steps and tasks."""


@store.command()
@store_argument
@click.argument("key")
@project_option
@output_option()
def get(name: str, key: str, project: str | None, form: str) -> None:
    """Print a value and a newline. Exit 1 if the key is absent."""
    try:
        entry = call(GetEntry(store=name, key=key, project=project))
    except OrchestratorError as error:
        if error.code != Code.NOT_FOUND:
            raise
        output.note(error.message)
        sys.exit(1)
    if form == "table":
        click.echo(entry["value"].encode())  # As text, it would lose its escape sequences.
    else:
        output.show(entry, form)


@store.command(cls=Put, mutates=True)
@store_argument
@click.argument("key")
@click.argument("value")
@project_option
@click.option("-t", "--task-id", help="The task that it belongs to; by default the step's own.")
@output_option()
def put(
    name: str, key: str, value: str, project: str | None, task_id: str | None, form: str
) -> None:
    """Store a value. With - as VALUE, it is all of stdin."""
    text = read_value(value)
    reply = call(PutEntry(store=name, key=key, value=text, project=project, task_id=task_id))
    output.show(reply, form, reply["message"])


@store.command(mutates=True)
@store_argument
@click.argument("key")
@project_option
@output_option()
def delete(name: str, key: str, project: str | None, form: str) -> None:
    """Delete an entry, if it is there."""
    reply = call(DeleteEntry(store=name, key=key, project=project))
    output.show(reply, form, reply["message"])


@store.command("list")
@store_argument
@project_option
@limit_option(100)
@click.option("--offset", type=click.IntRange(0), default=0, help="Skip this many.")
@output_option("table")
def list_entries(name: str, project: str | None, limit: int, offset: int, form: str) -> None:
    """List a store's entries, newest first."""
    request = ListEntries(
        store=name,
        project=project,
        limit=min(limit, MAX_PAGE_ENTRIES),
        cursor=offset,
        cut_at=_SHOWN_CHARACTERS + 1 if form == "table" else None,
    )
    columns: output.Columns = {
        "KEY": "key",
        "UPDATED": "updated_at",
        "VALUE": lambda each: _shortened(each["value"]),
    }
    output.show_rows(collect(request, "entries", limit), form, columns)


@store.command(mutates=True)
@store_argument
@project_option
@output_option()
def prune(name: str, project: str | None, form: str) -> None:
    """Delete the entries that the store's retention no longer keeps."""
    reply = call(PruneStore(store=name, project=project))
    output.show(reply, form, reply["message"])


def _shortened(value: str) -> str:
    return value if len(value) <= _SHOWN_CHARACTERS else f"{value[: _SHOWN_CHARACTERS - 3]}..."
