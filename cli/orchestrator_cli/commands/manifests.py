"""`apply` and `manifest`."""

import os
import sys
from collections.abc import Callable
from typing import BinaryIO

import click

from orchestrator_bus.errors import Code, OrchestratorError
from orchestrator_bus.operations.resources import (
    MAX_MANIFEST_BYTES,
    ApplyManifest,
    ExportResources,
    ResourceChange,
    ValidateManifest,
)
from orchestrator_cli import output
from orchestrator_cli.command import Command, Function, Group, call, output_option, project_option


def file_option(*, required: bool) -> Callable[[Function], Function]:
    return click.option(
        "-f", "--file", type=click.File("rb"), required=required, help="A manifest, or - for stdin."
    )


def read(file: BinaryIO) -> bytes:
    click.get_current_context().meta["manifest_file"] = file.name
    return file.read(MAX_MANIFEST_BYTES + 1)  # One byte too many is enough to be refused.


def describe_change(change: ResourceChange, wording: str = "{}") -> str:
    project = f" (project: {change['project']})" if change["project"] else ""
    kind = f"crd({change['defines']})" if change["defines"] else change["kind"].lower()
    return f"{kind}/{change['name']} {wording.format(change['action'])}{project}"


@click.command(cls=Command, mutates=True)
@file_option(required=True)
@project_option
@click.option("--dry-run", is_flag=True, help="Check it and say what would change.")
@click.option("--prune", is_flag=True, help="Delete the resources of its kinds that it leaves out.")
@output_option()
def apply(file: BinaryIO, project: str | None, dry_run: bool, prune: bool, form: str) -> None:
    """Store the resources of a manifest: all of them, or none."""
    data, here = read(file), os.getcwd()
    if dry_run:
        reply = call(ValidateManifest(manifest=data, project=project, directory=here, prune=prune))
        lines = [describe_change(each, "would be {} (dry run)") for each in reply["changes"]]
    else:
        reply = done = call(
            ApplyManifest(manifest=data, project=project, directory=here, prune=prune)
        )
        lines = [
            *map(describe_change, done["changes"]),
            f"configuration version: {done['version']}",
        ]
    output.print_diagnostics(reply["warnings"])
    output.show(reply, form, "\n".join(lines))


@click.group(cls=Group)
def manifest() -> None:
    """Check, export and describe manifests."""


@manifest.command()
@file_option(required=True)
@project_option
@output_option()
def validate(file: BinaryIO, project: str | None, form: str) -> None:
    """Check a manifest against the stored resources, and store nothing."""
    try:
        preview = call(
            ValidateManifest(manifest=read(file), project=project, directory=os.getcwd())
        )
    except OrchestratorError as error:
        if error.code == Code.INVALID_MANIFEST:
            output.show(
                {"valid": False, "diagnostics": error.diagnostics}, form, "Validation failed"
            )
        raise
    output.print_diagnostics(preview["warnings"])
    output.show({"valid": True, "diagnostics": preview["warnings"]}, form, "Manifest is valid")


@manifest.command()
@click.option("-p", "--project", help="Only this project.")
@output_option("yaml")
def export(project: str | None, form: str) -> None:
    """Print every resource as a manifest that can be applied again."""
    documents = call(ExportResources(project=project))
    if form == "yaml":
        click.echo(output.to_yaml(documents), nl=False)
        return
    columns: output.Columns = {
        "KIND": "kind",
        "PROJECT": lambda each: each["metadata"].get("project"),
        "NAME": lambda each: each["metadata"]["name"],
    }
    output.show_rows(documents, form, columns)


@manifest.command()
@output_option("json")
def schema(form: str) -> None:
    """Print the JSON Schema of the built-in kinds, for editors. It needs no daemon."""
    import json
    import subprocess

    # The models are in another process, because no command may wait for their imports.
    command = [sys.executable, "-P", "-m", "orchestrator_core.manifests.editor_schema"]
    printed = subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout
    output.show(json.loads(printed), "yaml" if form == "yaml" else "json")
