"""The `orchestratord` command line."""

import sys
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from orchestrator_bus.access import parse_role
from orchestrator_bus.data_dir import DATA_DIR_VARIABLE, DataDir
from orchestrator_bus.errors import OrchestratorError
from orchestrator_bus.local_role import LocalRole
from orchestrator_bus.operations.upkeep import MOST_DAYS
from orchestrator_bus.version import VERSION
from orchestrator_core.manifests.model import NAME, NAME_RULE
from orchestrator_core.settings import Settings
from orchestrator_supervisor import daemon, host, retention

_ROLE = click.Choice(["read-only", "read_only", "operator", "admin"])
_DAYS = click.IntRange(0, MOST_DAYS)
_DIRECTORY = click.Path(file_okay=False, path_type=Path)


def _option(*names: str, help: str, envvar: str | None = None, **details: Any) -> click.Option:
    variable = envvar or "ORCHESTRATORD_" + names[0][2:].upper().replace("-", "_")
    return click.Option(
        names, help=help, envvar=variable, show_envvar=True, show_default=True, **details
    )


# These may stand before or after a service's name.
_SETTINGS = [
    _option(
        "--data-dir",
        envvar=DATA_DIR_VARIABLE,
        type=_DIRECTORY,
        help="Where everything is kept, by default ~/.orchestratord. Clients read the variable.",
    ),
    _option("--workers", type=click.IntRange(0, 256), default=1, help="Local worker processes."),
    _option("--slots", type=click.IntRange(1, 4096), default=8, help="Steps at once per worker."),
    _option("--database-url", help="A PostgreSQL URL, in place of SQLite files."),
    _option(
        "--control-plane-dir",
        type=_DIRECTORY,
        help="Where uds-policy.yaml is, by default control-plane/ in the data directory.",
    ),
    _option(
        "--uds-max-role",
        envvar="ORCHESTRATOR_UDS_MAX_ROLE",
        type=_ROLE,
        default="operator",
        help="The role of local callers when there is no uds-policy.yaml.",
    ),
    _option(
        "--drain-secs",
        type=click.FloatRange(0, 86_400),
        default=10,
        help="How long running steps may take to finish at a stop.",
    ),
    _option(
        "--lease-secs",
        type=click.FloatRange(1, 86_400),
        default=30,
        help="How long a worker may be silent before its tasks pause.",
    ),
    _option(
        "--stall-timeout-mins",
        type=click.FloatRange(0),
        default=30,
        help="How long a silent worker's runs are waited for; 0 is for ever.",
    ),
    _option(
        "--event-retention-days",
        type=_DAYS,
        default=30,
        help="How long a task's events are kept after it ends; 0 is for ever.",
    ),
    _option("--log-retention-days", type=_DAYS, default=30, help="Likewise for its output."),
    _option("--task-retention-days", type=_DAYS, default=0, help="Likewise for the whole task."),
    _option(
        "--event-cleanup-interval-secs",
        type=click.IntRange(1, 365 * 86_400),
        default=3600,
        help="The time between two sweeps for all three.",
    ),
    _option(
        "--event-archive-enabled", is_flag=True, help="Write events to JSONL before they expire."
    ),
    _option(
        "--event-archive-dir",
        type=_DIRECTORY,
        help="Where to, by default archive/events/ in the data directory.",
    ),
    _option(
        "--log-level",
        type=click.Choice(["debug", "info", "warning", "error"]),
        default="info",
        help="The least level that is logged.",
    ),
    _option(
        "--log-format", type=click.Choice(["text", "json"]), default="text", help="Of the log."
    ),
]


class _Main(click.Group):
    def invoke(self, context: click.Context) -> Any:
        try:
            return super().invoke(context)
        except OrchestratorError as error:
            raise click.ClickException(f"{error.message}\n  {error.remedy}") from None
        except OSError as error:
            raise click.ClickException(f"{error}\n  Check the data directory.") from None


@click.group(
    "orchestratord",
    cls=_Main,
    invoke_without_command=True,
    context_settings={"help_option_names": ["-h", "--help"]},
    params=[
        _option("--foreground", "-f", is_flag=True, help="Stay attached, and log to stderr."),
        click.Option(["--on-demand"], is_flag=True, hidden=True),
        *_SETTINGS,
    ],
)
@click.version_option(VERSION, "-V", "--version", message="orchestratord %(version)s")
@click.pass_context
def main(context: click.Context, /, foreground: bool, on_demand: bool, **_: Any) -> None:
    """Start and supervise every service of Agent Orchestrator, or run one of them alone."""
    if context.invoked_subcommand is None:
        settings = replace(_settings(context), on_demand=on_demand)
        if on_demand:
            source = context.get_parameter_source
            unset = [name for name in context.params if source(name) is ParameterSource.DEFAULT]
            settings = retention.recall(settings, unset)
        sys.exit(daemon.start(settings, foreground=foreground))


def _alone(service: str) -> Callable[..., None]:
    @click.pass_context
    def run(context: click.Context, /, name: str = service, **_: Any) -> None:
        if not NAME.fullmatch(name) or (name != service and name in host.ENTRY_POINTS):
            raise click.BadParameter(
                f"{NAME_RULE} Do not use a service's name.", param_hint="--name"
            )
        settings = replace(_settings(context), instance=name)
        if service == "broker":
            daemon.forget_killed_supervisor(settings)
        host.run(service, settings)

    return run


for _service in host.ENTRY_POINTS:
    _named = [_option("--name", default="local-1", help="Unique among the workers.")]
    main.add_command(
        click.Command(
            _service,
            callback=_alone(_service),
            params=[*(_named if _service == "worker" else []), *_SETTINGS],
            help=f"Run the {_service} alone, in the foreground.",
        )
    )


@main.group("control-plane")
def control_plane() -> None:
    """Manage who may do what."""


@control_plane.command(
    "set-local-role",
    params=[each for each in _SETTINGS if each.name in ("data_dir", "control_plane_dir")],
)
@click.argument("role", type=_ROLE)
@click.pass_context
def set_local_role(context: click.Context, /, role: str, **_: Any) -> None:
    """Set the role of callers on the local socket. It takes effect at once."""
    local_role = LocalRole(_settings(context).control_plane_dir)
    if aside := local_role.set(parse_role(role)):
        click.echo(f"The earlier file was not valid, so it was replaced; see {aside}", err=True)
    click.echo(f"Local callers now hold the role {parse_role(role)} ({local_role.file})")


def _settings(context: click.Context) -> Settings:
    """Merge the options from both sides of the subcommand, and make the data directory."""
    given = {str(each.name): context.find_root().params[str(each.name)] for each in _SETTINGS}
    for name in given:
        if context.get_parameter_source(name) is ParameterSource.COMMANDLINE:
            given[name] = context.params[name]
    data_dir = DataDir(given["data_dir"])
    data_dir.create()
    given["control_plane_dir"] = (given["control_plane_dir"] or data_dir.control_plane).absolute()
    archive = given["event_archive_dir"] or data_dir.path / "archive" / "events"
    given["event_archive_dir"] = archive.expanduser().absolute()
    given["uds_max_role"] = parse_role(given["uds_max_role"])
    given["data_dir"] = data_dir
    return Settings(**given)
