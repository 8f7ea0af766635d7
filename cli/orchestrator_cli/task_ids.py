"""Completing task ids in a shell."""

from typing import TYPE_CHECKING

import click

from orchestrator_bus import Client, OrchestratorError, sockets
from orchestrator_cli.output import plain

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem

_ANSWER_SECS = 1


def offer(parameters: list[click.Parameter]) -> None:
    """Have a shell complete those that take a task's id."""
    for each in parameters:
        if each.name in ("task_id", "task_ids") or "--task" in each.opts:
            each.type = _TaskId()


class _TaskId(click.types.StringParamType):
    def shell_complete(
        self, context: click.Context, parameter: click.Parameter, incomplete: str
    ) -> "list[CompletionItem]":
        """Someone is typing, so this starts no daemon, waits for none, and prints no error."""
        from click.shell_completion import CompletionItem

        from orchestrator_bus.operations.completion import MatchTasks

        try:
            config = context.meta.get("control_plane_config")
            with Client(config=config, timeout=_ANSWER_SECS, patience=0) as client:
                if sockets.probe(client.address.socket):
                    return []
                found = client.call(MatchTasks(prefix=incomplete))
        except (OrchestratorError, OSError):
            return []
        return [
            CompletionItem(e["id"], help=plain(f"{e['status']} {e['name']:.60}")) for e in found
        ]
