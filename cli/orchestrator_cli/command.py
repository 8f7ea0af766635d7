"""What all commands share: aliases, the common options, and the call to the daemon."""

import sys
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeVar

import click

from orchestrator_bus import Client
from orchestrator_bus.client import AnyPage
from orchestrator_bus.errors import Code, OrchestratorError
from orchestrator_bus.operation import Operation, Reply
from orchestrator_cli import on_demand, output, task_ids

Function = TypeVar("Function", bound=Callable[..., Any])


def _remember(context: click.Context, option: click.Parameter, value: Any) -> None:
    if value:
        context.meta[str(option.name)] = value


def _shared(*names: str, **details: Any) -> click.Option:
    """An option that is read with `setting`, wherever on the line it stands."""
    return click.Option(names, expose_value=False, callback=_remember, **details)


def setting(name: str) -> Any:
    return click.get_current_context().meta.get(name)


GLOBAL_OPTIONS = [
    _shared("-v", "--verbose", is_flag=True, help="Show more."),
    _shared("--control-plane-config", metavar="PATH", help="A remote daemon's client settings."),
]
_MUTATION = [
    _shared(
        "--idempotency-key", metavar="KEY", help="A repeat with this key has no second effect."
    ),
    _shared("--reason", help="Why, for the audit log."),
]


class Command(click.Command):
    def __init__(self, *args: Any, mutates: bool = False, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.params += _MUTATION + GLOBAL_OPTIONS if mutates else GLOBAL_OPTIONS
        task_ids.offer(self.params)


class Group(click.Group):
    command_class = Command

    def __init__(self, *args: Any, aliases: Mapping[str, str] = {}, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.aliases = aliases
        self.params += GLOBAL_OPTIONS

    def find(self, name: str) -> click.Command | None:
        return self.commands.get(name)

    def get_command(self, context: click.Context, name: str) -> click.Command | None:
        return self.find(self.aliases.get(name, name))

    def format_epilog(self, context: click.Context, formatter: click.HelpFormatter) -> None:
        if self.aliases:
            with formatter.section("Aliases"):
                formatter.write_text(", ".join(f"{a}={name}" for a, name in self.aliases.items()))


project_option = click.option("-p", "--project", help="The project; by default `default`.")
force_option = click.option("-f", "--force", is_flag=True, help="Do not ask first.")


def output_option(default: str | None = None) -> Callable[[Function], Function]:
    """With no default, a command prints its own line of text, as it does for `table`."""
    return click.option(
        "-o",
        "--output",
        "form",
        type=click.Choice(["table", "json", "yaml"]),
        default=default or "table",
        show_default=default is not None,
        help="The output format.",
    )


def limit_option(default: int) -> Callable[[Function], Function]:
    return click.option(
        "-l",
        "--limit",
        type=click.IntRange(1),
        default=default,
        show_default=True,
        help="At most this many.",
    )


def connect(*, start_daemon: bool = False) -> Client:
    """This command's one client. A daemon that was started on demand is started again."""
    context = click.get_current_context()
    if "client" not in context.meta:
        starter = on_demand.start if start_daemon else on_demand.restart
        client = Client(config=setting("control_plane_config"), start_daemon=starter)
        context.meta["client"] = context.find_root().with_resource(client)
    found: Client = context.meta["client"]
    return found


def call(request: Operation[Reply]) -> Reply:
    client, started = connect(), time.monotonic()
    reply = client.call(
        request, idempotency_key=setting("idempotency_key"), reason=setting("reason")
    )
    if setting("verbose"):
        took = 1000 * (time.monotonic() - started)
        output.note(f"{request.declaration.name} at {client.address.socket}: {took:.0f} ms")
    return reply


def call_patiently(request: Operation[Reply]) -> Reply:
    """For work that takes as long as there is data."""
    connect().timeout = 86_400
    return call(request)


def collect(request: Operation[AnyPage], key: str, limit: int | None = None) -> list[Any]:
    """Read a paged list up to `limit`, and say on stderr if there is more."""
    rows: list[Any] = []
    pages: Iterator[Any] = connect().stream(request)
    for page in pages:
        rows += page[key]
        if limit and len(rows) >= limit:
            if len(rows) > limit or not page["done"]:
                output.note(f"Showing the first {limit} {key}; raise --limit to see more.")
            break
    return rows[:limit]


def confirm(question: str, *, force: bool) -> None:
    if force:
        return
    if not sys.stdin.isatty():
        raise OrchestratorError(Code.INVALID_ARGUMENT, f"not confirmed: {question}", "Add --force.")
    click.confirm(question, abort=True, err=True)


def pairs(
    _context: click.Context, _option: click.Parameter, given: tuple[str, ...]
) -> dict[str, str]:
    """The callback of a repeatable `key=value` option."""
    for text in given:
        if "=" not in text:
            raise click.BadParameter(f"{text!r} is not key=value")
    return dict(text.split("=", 1) for text in given)
