"""`audit`."""

import sys
from typing import Any, get_args

import click

from orchestrator_bus.operations.audit import AuditStatus, GetAudit, ListAudit, VerifyAudit
from orchestrator_cli import output
from orchestrator_cli.command import Group, call, output_option

_COLUMNS: output.Columns = {
    "REQUEST": "request_id",
    "TIME": "created_at",
    "ACTOR": "actor",
    "ACTION": "action",
    "STATUS": "status",
    "ERROR": "error_code",
    "TARGET": "target_id",
}


@click.group(cls=Group)
def audit() -> None:
    """Read the record of who changed what."""


@audit.command("list")
@click.option("-p", "--project", required=True, help="`_system` holds what belongs to no project.")
@click.option("--actor", help="Such as uid:1000.")
@click.option("--target-type", help="Such as task or workflow.")
@click.option("--target-id", help="A task's id or a resource's name.")
@click.option("--action", help="Such as task.pause.")
@click.option("--status", type=click.Choice(get_args(AuditStatus)), help="The outcome.")
@click.option("--from", "since", metavar="TIME", help="From this time on (RFC 3339).")
@click.option("--to", "until", metavar="TIME", help="Before this time.")
@click.option(
    "-l",
    "--limit",
    type=click.IntRange(1, 500),
    default=100,
    show_default=True,
    help="At most this many.",
)
@click.option(
    "--cursor",
    type=click.IntRange(0),
    default=0,
    metavar="CURSOR",
    help="Go on from the page that printed this.",
)
@output_option("table")
def list_records(form: str, **filters: Any) -> None:
    """List a project's audit records, newest first."""
    page = call(ListAudit(**filters))
    for service in page["behind"]:
        output.note(f"Warning: the {service} is not running, so its newest records may be missing.")
    if not page["done"]:
        count = len(page["records"])
        output.note(f"Showing {count} record(s); for older ones, add --cursor {page['cursor']}")
    output.show_rows(page["records"], form, _COLUMNS)


@audit.command()
@click.argument("request_id")
@click.option("-p", "--project", help="Look only in this project.")
@output_option("yaml")
def get(request_id: str, project: str | None, form: str) -> None:
    """Print the audit record of a request."""
    output.show(call(GetAudit(request_id=request_id, project=project)), form)


@audit.command()
@output_option()
def verify(form: str) -> None:
    """Check the hash chain. Exits 1, and names the first bad record, if it is broken."""
    verdict = call(VerifyAudit())
    text = f"Audit chain is intact: {verdict['records']} record(s), head {verdict['head']}"
    if not verdict["valid"]:
        sequence, request_id = verdict["first_bad_sequence"], verdict["first_bad_request_id"]
        text = f"Audit chain is broken at record {sequence} ({request_id})"
    output.show(verdict, form, text)
    sys.exit(0 if verdict["valid"] else 1)
