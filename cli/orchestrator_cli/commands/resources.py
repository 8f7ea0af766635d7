"""`get`, `describe` and `delete`."""

import sys

import click
from click.core import ParameterSource

from orchestrator_bus.operations.resources import (
    DeleteResource,
    GetResource,
    ListResources,
    PreviewDelete,
)
from orchestrator_cli import output
from orchestrator_cli.command import (
    Command,
    call,
    confirm,
    force_option,
    output_option,
    pairs,
    project_option,
)

_COLUMNS: output.Columns = {
    "NAME": "name",
    "GENERATION": "generation",
    "UPDATED": "updated_at",
    "LABELS": lambda each: ",".join(map("=".join, each.get("labels", {}).items())),
    "DESCRIPTION": lambda each: each.get("description"),
}


def _selector(context: click.Context, option: click.Parameter, text: str | None) -> dict[str, str]:
    return pairs(context, option, tuple(map(str.strip, text.split(","))) if text else ())


def _reference(resource: str, name: str | None) -> str:
    return f"{resource}/{name}" if name else resource


@click.command(cls=Command)
@click.argument("resource", metavar="KIND[/NAME]")
@click.argument("name", required=False)
@project_option
@click.option("-l", "--selector", callback=_selector, help="Labels to match: key=value,key=value.")
@output_option("table")
def get(
    resource: str, name: str | None, project: str | None, selector: dict[str, str], form: str
) -> None:
    """List the resources of a kind, or print one as YAML."""
    reference = _reference(resource, name)
    if "/" in reference:
        is_default = (
            click.get_current_context().get_parameter_source("form") is ParameterSource.DEFAULT
        )
        output.show(
            call(GetResource(resource=reference, project=project)), "yaml" if is_default else form
        )
    else:
        found = call(ListResources(kind=resource, project=project, labels=selector))
        output.show([each["name"] for each in found], form, lambda: output.table(found, _COLUMNS))


@click.command(cls=Command)
@click.argument("resource", metavar="KIND/NAME")
@click.argument("name", required=False)
@project_option
@output_option("yaml")
def describe(resource: str, name: str | None, project: str | None, form: str) -> None:
    """Print one resource."""
    output.show(call(GetResource(resource=_reference(resource, name), project=project)), form)


@click.command(cls=Command, mutates=True)
@click.argument("resource", metavar="KIND/NAME")
@click.argument("name", required=False)
@project_option
@force_option
@click.option("--dry-run", is_flag=True, help="Say what would be deleted.")
@output_option()
def delete(
    resource: str, name: str | None, project: str | None, force: bool, dry_run: bool, form: str
) -> None:
    """Delete a resource. A project takes its resources and tasks with it."""
    reference = _reference(resource, name)
    if dry_run or not force:
        preview = call(PreviewDelete(resource=reference, project=project))
        output.print_diagnostics(preview["warnings"])
        if dry_run:
            output.show(preview, form, preview["message"])
            return
        confirm(f"Delete {reference}?", force=preview["is_custom"] and not sys.stdin.isatty())
    reply = call(DeleteResource(resource=reference, project=project))
    output.print_diagnostics(reply["warnings"] if force else [])
    output.show(reply, form, reply["message"])
