"""`event`."""

import click

from orchestrator_bus.operations.tasks import EventInfo, ListEvents
from orchestrator_bus.operations.upkeep import (
    MOST_DAYS,
    CleanUpEvents,
    GetEventStats,
    PreviewEventCleanup,
)
from orchestrator_cli import output
from orchestrator_cli.command import (
    Group,
    call,
    call_patiently,
    collect,
    limit_option,
    output_option,
)

_TELLING = ("step", "item", "exit_code", "status", "decision", "reason", "error", "worker")

older_than_option = click.option(
    "--older-than",
    "days",
    type=click.IntRange(0, MOST_DAYS),
    default=30,
    show_default=True,
    metavar="DAYS",
    help="Since the task ended; 0 is every task that has.",
)


def _gist(event: EventInfo) -> str:
    about = event["payload"]
    return " ".join(f"{key}={about[key]}" for key in _TELLING if about.get(key) is not None)


@click.group(cls=Group, aliases={"ls": "list"})
def event() -> None:
    """Read what happened to tasks, and clear it away."""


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


@event.command()
@output_option("yaml")
def stats(form: str) -> None:
    """Count the stored events, by the status of their tasks."""
    output.show(call(GetEventStats()), form)


@event.command(mutates=True)
@older_than_option
@click.option("--dry-run", is_flag=True, help="Only count them.")
@click.option("--archive", is_flag=True, help="Write them to the daemon's JSONL archive first.")
@output_option("yaml")
def cleanup(days: int, dry_run: bool, archive: bool, form: str) -> None:
    """Delete the events of tasks that ended long ago."""
    if dry_run:
        reply = call(PreviewEventCleanup(older_than_days=days))
    else:
        reply = call_patiently(CleanUpEvents(older_than_days=days, archive=archive))
    output.show(reply, form, reply["message"])
