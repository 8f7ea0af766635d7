"""`run`."""

import os
import sys
from contextlib import suppress
from typing import Any, BinaryIO

import click

from orchestrator_bus.errors import Code, OrchestratorError
from orchestrator_bus.operations.resources import ApplyManifest, ResourceChange, ValidateManifest
from orchestrator_bus.operations.tasks import CreateTask, PauseTask, RehearseTask, TaskRequest
from orchestrator_cli import on_demand, output, progress
from orchestrator_cli.command import Command, call, connect, output_option, pairs
from orchestrator_cli.commands import manifests
from orchestrator_cli.commands.task import change, creation_options


def _exit_codes(
    context: click.Context, option: click.Parameter, given: tuple[str, ...]
) -> dict[str, int]:
    codes = click.IntRange(0, 255)
    return {k: codes(v, option, context) for k, v in pairs(context, option, given).items()}


@click.command(cls=Command, mutates=True)
@manifests.file_option(required=False)
@creation_options
@click.option("--template", help="Run this StepTemplate as the only step, with no workflow.")
@click.option("--agent-capability", "capability", help="With --template; by default its name.")
@click.option("--profile", help="With --template: the ExecutionProfile.")
@click.option("--detach", is_flag=True, help="Print the task's id and return.")
@click.option("--dry-run", is_flag=True, help="Show what would run. Start and store nothing.")
@click.option(
    "--stub",
    "stubs",
    multiple=True,
    callback=_exit_codes,
    metavar="STEP=EXIT",
    help="With --dry-run: a step's exit code, in place of 0. Repeatable.",
)
@output_option()
def run(
    file: BinaryIO | None,
    detach: bool,
    dry_run: bool,
    stubs: dict[str, int],
    form: str,
    **fields: Any,
) -> None:
    """Create a task, show its output, and exit 0 only if it completes.

    With --file, the manifest is applied first, and a daemon is started if none is running.
    Ctrl-C pauses the task.
    """
    if (stubs and not dry_run) or (dry_run and detach):
        raise click.UsageError("--stub needs --dry-run, and --detach does not go with it.")
    connect(start_daemon=file is not None)
    if dry_run:
        _rehearse(file, RehearseTask(**fields, stubs=stubs), form)
    request = CreateTask(**fields)
    if file:
        _apply(file, request)
    request.path = on_demand.own_path()
    if detach:
        change(request, form)
        return
    see_through(call(request)["task_id"], form)


def see_through(task_id: str, form: str) -> None:
    """Follow a task that we have made to its end, and exit as it did."""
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
    progress.sum_up(task)
    progress.exit_as(task)


def _rehearse(file: BinaryIO | None, request: RehearseTask, form: str) -> None:
    from orchestrator_cli import dry_run

    if file:
        request.manifest, request.directory = manifests.read(file), os.getcwd()
        request.manifest_project = request.project
        preview = call(
            ValidateManifest(
                manifest=request.manifest, project=request.project, directory=request.directory
            )
        )
        output.print_diagnostics(preview["warnings"])
        _fill_in(request, preview["changes"])
    dry_run.show(call(request), form)


def _apply(file: BinaryIO, request: CreateTask) -> None:
    applied = call(
        ApplyManifest(
            manifest=manifests.read(file),
            project=request.project,
            directory=os.getcwd(),
            keep_work_dirs=True,
        )
    )
    output.print_diagnostics(applied["warnings"])
    for each in applied["changes"]:
        if each["action"] != "unchanged":
            output.note(manifests.describe_change(each))
    _fill_in(request, applied["changes"])


def _fill_in(request: TaskRequest, changes: list[ResourceChange]) -> None:
    """Take from the manifest whatever the command line leaves open."""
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
