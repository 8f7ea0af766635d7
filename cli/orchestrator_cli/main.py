"""The root command."""

import importlib
import sys
from typing import Any

import click

from orchestrator_bus.errors import OrchestratorError
from orchestrator_bus.version import VERSION
from orchestrator_cli import output
from orchestrator_cli.command import Group

INTERRUPTED = 130

# Each command with its module, which is imported only when the command is used.
COMMANDS = {
    "agent": "agent",
    "apply": "manifests",
    "attention": "attention",
    "audit": "audit",
    "check": "check",
    "completion": "completion",
    "daemon": "daemon",
    "db": "db",
    "debug": "debug",
    "delete": "resources",
    "describe": "resources",
    "event": "event",
    "get": "resources",
    "guide": "guide",
    "handoff": "handoff",
    "init": "init",
    "manifest": "manifests",
    "metrics": "metrics",
    "qa": "qa",
    "resume": "resume",
    "run": "run",
    "secret": "secret",
    "service": "daemon",
    "store": "store",
    "task": "task",
    "tool": "tool",
    "version": "daemon",
}
ALIASES = {
    "ag": "agent",
    "ap": "apply",
    "ck": "check",
    "dbg": "debug",
    "rm": "delete",
    "desc": "describe",
    "ev": "event",
    "g": "get",
    "gd": "guide",
    "t": "task",
}


class Root(Group):
    def list_commands(self, context: click.Context) -> list[str]:
        return list(COMMANDS)

    def find(self, name: str) -> click.Command | None:
        if name not in COMMANDS:
            return None
        module = importlib.import_module(f"orchestrator_cli.commands.{COMMANDS[name]}")
        command: click.Command = getattr(module, name)
        return command

    def invoke(self, context: click.Context) -> Any:
        try:
            return super().invoke(context)
        except OrchestratorError as error:
            output.print_error(error)
            sys.exit(1)
        except KeyboardInterrupt:
            sys.exit(INTERRUPTED)
        except BrokenPipeError:
            raise  # Click exits quietly.
        except OSError as error:
            remedy = "Check the path and its permissions. A data directory is for one user."
            raise click.ClickException(f"{error}\n  {remedy}") from None


@click.group(
    "orchestrator",
    cls=Root,
    aliases=ALIASES,
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(VERSION, "-V", "--version", message="orchestrator %(version)s")
def main() -> None:
    """Run coding agents through durable workflows."""
