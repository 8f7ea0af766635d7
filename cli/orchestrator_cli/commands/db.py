"""`db`."""

import os

import click

from orchestrator_bus.operations.upkeep import (
    BackUp,
    CleanUpLogs,
    DatabaseStatus,
    GetDatabaseStatus,
    ListMigrations,
    Vacuum,
)
from orchestrator_bus.sizes import format_size
from orchestrator_cli import output
from orchestrator_cli.command import Group, call, call_patiently, output_option
from orchestrator_cli.commands.event import older_than_option

_SERVICE_COLUMNS: output.Columns = {
    "SERVICE": "service",
    "VERSION": lambda each: f"{each['current_version']}/{each['target_version']}",
    "SIZE": lambda each: format_size(each["db_size_bytes"]),
    "DATABASE": "db_path",
}


@click.group(cls=Group)
def db() -> None:
    """Look after the databases and the logs."""


@db.command()
@output_option("yaml")
def status(form: str) -> None:
    """Print each service's schema version, and the sizes of what is stored."""
    found = call(GetDatabaseStatus())
    output.show(found, form, lambda: _overview(found))


@db.group(cls=Group, aliases={"ls": "list"})
def migrations() -> None:
    """Look at the schema's history. A service applies its migrations when it starts."""


@migrations.command("list")
@output_option("table")
def list_migrations(form: str) -> None:
    """List every service's migrations."""
    found = call(ListMigrations())
    columns = {key.upper(): key for key in ("service", "version", "name", "applied")}
    output.show(found, form, lambda: output.table(found["migrations"], columns))


@db.command(mutates=True)
@output_option("yaml")
def vacuum(form: str) -> None:
    """Reclaim the space of deleted rows, while tasks go on."""
    reply = call_patiently(Vacuum())
    output.show(reply, form, reply["message"])


@db.command(mutates=True)
@older_than_option
@output_option("yaml")
def cleanup(days: int, form: str) -> None:
    """Delete the logs of tasks that ended long ago. The tasks and their runs stay."""
    reply = call_patiently(CleanUpLogs(older_than_days=days))
    output.show(reply, form, reply["message"])


@db.command(mutates=True)
@click.argument("path", type=click.Path(readable=False))
@click.option("--include-keys", is_flag=True, help="Add the secret keys. Needs the role admin.")
@output_option("yaml")
def backup(path: str, include_keys: bool, form: str) -> None:
    """Copy every service's data to the new directory PATH, while tasks go on."""
    reply = call_patiently(BackUp(path=os.path.abspath(path), include_keys=include_keys))
    output.show(reply, form, reply["message"])


def _overview(found: DatabaseStatus) -> str:
    return (
        f"{output.table(found['services'], _SERVICE_COLUMNS)}\n\n"
        f"Logs: {format_size(found['logs_size_bytes'])}\n"
        f"Event archive: {format_size(found['archive_size_bytes'])}"
    )
