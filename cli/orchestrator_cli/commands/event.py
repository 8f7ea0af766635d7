"""`event`."""

import click

from orchestrator_bus.operations.tasks import EventInfo, ListEvents
from orchestrator_cli import output
from orchestrator_cli.command import Group, collect, limit_option, output_option

_TELLING = ("step", "item", "exit_code", "status", "decision", "reason", "error", "worker")


def _gist(event: EventInfo) -> str:
    about = event["payload"]
    return " ".join(f"{key}={about[key]}" for key in _TELLING if about.get(key) is not None)


@click.group(cls=Group, aliases={"ls": "list"})
def event() -> None:
    """Read what happened to a task."""


@event.command("list")
@click.option("--task", required=True, help="The task's id.")
@click.option("--type", "prefix", default="", help="Only types that begin with this.")
@limit_option(50)
@output_option("table")
def list_events(task: str, prefix: str, limit: int, form: str) -> None:
    """List a task's events, newest first."""
    events = collect(
        ListEvents(task=task, type_prefix=prefix, limit=min(limit, 1000)), "events", limit
    )
    output.show_rows(
        events, form, {"ID": "id", "TIME": "created_at", "TYPE": "event_type", "DETAIL": _gist}
    )
