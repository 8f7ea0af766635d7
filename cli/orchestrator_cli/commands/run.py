"""`run`."""

import os
import sys
from contextlib import suppress
from typing import Any, BinaryIO

import click

from orchestrator_bus.errors import Code, OrchestratorError
from orchestrator_bus.operations.resources import ApplyManifest
from orchestrator_bus.operations.tasks import CreateTask, PauseTask
from orchestrator_cli import on_demand, output, progress
from orchestrator_cli.command import Command, call, connect, output_option
from orchestrator_cli.commands import manifests
from orchestrator_cli.commands.task import change, creation_options


@click.command(cls=Command, mutates=True)
@manifests.file_option(required=False)
@creation_options
@click.option("--template", help="Run this StepTemplate as the only step, with no workflow.")
@click.option("--agent-capability", "capability", help="With --template; by default its name.")
@click.option("--profile", help="With --template: the ExecutionProfile.")
@click.option("--detach", is_flag=True, help="Print the task's id and return.")
@output_option()
def run(file: BinaryIO | None, detach: bool, form: str, **fields: Any) -> None:
    """Create a task, show its output, and exit 0 only if it completes.

    With --file, the manifest is applied first, and a daemon is started if none is running.
    Ctrl-C pauses the task.
    """
    request = CreateTask(**fields)
    if file:
        connect(start_daemon=True)
        _apply(file, request)
    request.path = on_demand.own_path()
    if detach:
        change(request, form)
        return
    task_id = call(request)["task_id"]
    try:
        output.note(f"Following task {task_id} ...")
        # A structured result has stdout to itself.
        task = progress.follow(task_id, sys.stderr, logs=form == "table", interval=1)
    except KeyboardInterrupt:
        _pause(task_id)
        raise
    except BrokenPipeError:
        output.note(f"The output was closed. The task goes on: orchestrator task watch {task_id}")
        raise
    if form != "table":
        output.show(task, form)
    progress.exit_as(task)


def _apply(file: BinaryIO, request: CreateTask) -> None:
    """Apply the manifest, and take from it whatever the command line leaves open."""
    applied = call(
        ApplyManifest(
            manifest=manifests.read(file),
            project=request.project,
            directory=os.getcwd(),
            keep_work_dirs=True,
        )
    )
    output.print_diagnostics(applied["warnings"])
    changes = applied["changes"]
    for each in changes:
        if each["action"] != "unchanged":
            output.note(manifests.describe_change(each))
    kind, name = (
        ("StepTemplate", request.template) if request.template else ("Workflow", request.workflow)
    )
    choices = [each for each in changes if each["kind"] == kind and name in (None, each["name"])]
    if len(choices) != 1 and not (name and not choices):
        names = ", ".join(f"{each['name']} (project: {each['project']})" for each in choices)
        message = f"the manifest has {len(choices)} workflows to choose from"
        raise OrchestratorError(
            Code.INVALID_ARGUMENT, message, f"Name one with --workflow. {names}"
        )
    if choices:
        request.project = choices[0]["project"]
        request.workflow = request.workflow if request.template else choices[0]["name"]
    workspaces = [
        e["name"] for e in changes if e["kind"] == "Workspace" and e["project"] == request.project
    ]
    if len(workspaces) == 1:
        request.workspace = request.workspace or workspaces[0]


def _pause(task_id: str) -> None:
    with suppress(OrchestratorError):  # It may have ended just now.
        connect().call(PauseTask(task=task_id))
        output.note(f"\nTask paused: {task_id}\nTo go on: orchestrator task resume {task_id}")
