"""`attention`."""

import json
import sys
from typing import Any, get_args

import click

from orchestrator_bus.operation import Operation
from orchestrator_bus.operations.attention import (
    AskQuestion,
    AttentionChanged,
    AttentionInfo,
    AwaitAnswer,
    ClaimAttention,
    ExecuteAction,
    FollowAttention,
    GetAttention,
    Kind,
    ListAttention,
    ResolveAttention,
    Severity,
    SnoozeAttention,
    State,
)
from orchestrator_cli import output
from orchestrator_cli.command import Function, Group, call, connect, output_option, setting
from orchestrator_cli.values import read_value

_COLUMNS: output.Columns = {
    "ID": "id",
    "VERSION": "version",
    "SEVERITY": "severity",
    "STATE": "state",
    "KIND": "kind",
    "COUNT": "occurrence_count",
    "ASSIGNEE": "assignee",
    "TASK": "task_id",
    "SUMMARY": "summary",
}
_FIELDS = {
    "Task": "task_id",
    "Item": "task_item_id",
    "Project": "project_id",
    "Assignee": "assignee",
    "Occurrences": "occurrence_count",
    "Last seen": "last_occurred_at",
    "Snoozed until": "snoozed_until",
}

item_argument = click.argument("attention_item", metavar="ID")
version_option = click.option(
    "--expected-version", type=int, required=True, help="The version that you have read."
)


def filter_options(command: Function) -> Function:
    """Each is named after its field of Filters."""
    states = click.Choice([*get_args(State), "all"])
    options = (
        click.option("-p", "--project", help="Only this project's items."),
        click.option("--state", type=states, help="By default, open and claimed."),
        click.option("--kind", type=click.Choice(get_args(Kind)), help="Only this kind."),
        click.option("--severity", type=click.Choice(get_args(Severity)), help="Likewise."),
        click.option("--assignee", help="`me`, `unassigned`, or an actor such as uid:1000."),
        click.option("--task", help="Only this task's items."),
    )
    for option in reversed(options):
        command = option(command)
    return command


@click.group(cls=Group, aliases={"ls": "list"})
def attention() -> None:
    """See to what needs a person. An id may be cut to any unique prefix."""


@attention.command("list")
@filter_options
@click.option(
    "-l",
    "--limit",
    type=click.IntRange(1, 500),
    default=100,
    show_default=True,
    help="At most this many.",
)
@click.option("--cursor", type=click.IntRange(0), default=0, help="Go on from an earlier page.")
@output_option("table")
def list_items(form: str, **fields: Any) -> None:
    """List items: by severity; then mine, nobody's and others'; then the latest first."""
    page = call(ListAttention(**fields))
    if hidden := ", ".join(page["hidden_projects"]):
        output.note(f"Not shown, because attention_inbox_enabled is off: project {hidden}")
    if not page["done"]:
        output.note(f"There are more items; add --cursor {page['cursor']} to see the next.")
    shown = {"items": page["items"], "latest_change_id": page["latest_change_id"]}
    output.show(shown, form, lambda: output.table(page["items"], _COLUMNS))


@attention.command()
@item_argument
@output_option("table")
def get(attention_item: str, form: str) -> None:
    """Show what an item asks for, and the command for each of its actions."""
    item = call(GetAttention(attention_item=attention_item))
    output.show(item, form, lambda: _describe(item))


@attention.command()
@click.option(
    "--after",
    "cursor",
    type=click.IntRange(0),
    default=0,
    help="A change's id, such as a list's latest_change_id.",
)
@filter_options
@click.option(
    "-o",
    "--output",
    "form",
    type=click.Choice(["json", "yaml"]),
    default="json",
    show_default=True,
    help="One JSON object a line, or YAML documents.",
)
def follow(form: str, **fields: Any) -> None:
    """Print each change to the queue, until you stop it."""
    for page in connect().stream(FollowAttention(**fields)):
        for delta in page["deltas"]:
            if form == "json":
                click.echo(json.dumps(delta, ensure_ascii=False))
            else:
                click.echo(f"---\n{output.to_yaml([delta])}", nl=False)


@attention.command(mutates=True)
@item_argument
@version_option
@output_option()
def claim(form: str, **fields: Any) -> None:
    """Tell others that you are seeing to an item."""
    _change(ClaimAttention(**fields), form)


@attention.command(mutates=True)
@item_argument
@version_option
@click.option("--until", required=True, metavar="TIME", help="When it comes back (RFC 3339).")
@output_option()
def snooze(form: str, **fields: Any) -> None:
    """Take an item out of the queue for a while."""
    _change(SnoozeAttention(**fields), form)


@attention.command(mutates=True)
@item_argument
@version_option
@output_option()
def resolve(form: str, **fields: Any) -> None:
    """Close an item; this needs --reason. A step that waits on it is rejected."""
    if not setting("reason"):
        raise click.UsageError("Missing option '--reason'.")
    _change(ResolveAttention(**fields), form)


@attention.command(mutates=True)
@item_argument
@click.argument("action")
@version_option
@click.option("--input", "given", default="{}", metavar="JSON", help="The action's input.")
@click.option("--answer", help="""Short for --input '{"answer": "TEXT"}'.""")
@output_option()
def action(given: str, answer: str | None, form: str, **fields: Any) -> None:
    """Do one of an item's actions, which resolves it."""
    try:
        values = {**json.loads(given), **({} if answer is None else {"answer": answer})}
    except (ValueError, TypeError, RecursionError):
        message = """it must be a JSON object, such as '{"answer": "yes"}'"""
        raise click.BadParameter(message, param_hint="--input") from None
    _change(ExecuteAction(**fields, input=values), form)


@attention.command(mutates=True)
@click.argument("question")
def ask(question: str) -> None:
    """In a step: ask a person, wait, and print the answer. Exits 1 if they reject it.

    With `-`, the question is read from stdin.
    """
    client = connect()
    client.patience = client.timeout = 86_400  # The step waits out any outage of the daemon.
    asked = call(AskQuestion(question=read_value(question)))["attention_id"]
    output.note(f"Waiting for a person: orchestrator attention get {asked}")
    while not (decision := client.call(AwaitAnswer(attention_item=asked))):
        pass
    if decision["answer"]:
        click.echo(decision["answer"].encode())  # As text, it would lose its escape sequences.
    if not decision["approved"]:
        output.note(f"Rejected by {decision['actor']}.")
        sys.exit(1)


def _change(request: Operation[AttentionChanged], form: str) -> None:
    item = call(request)
    text = f"{item['id']} is {item['state']} (version {item['version']})"
    is_decision = item["kind"] in ("approval_required", "agent_question")
    if is_decision and item["resolution"]:
        is_approved = getattr(request, "action", None) == "approve_decision"
        text += f"; step '{item['step_id']}' is told: {'approved' if is_approved else 'rejected'}"
    output.show(item, form, text)


def _describe(item: AttentionInfo) -> str:
    fields: dict[str, Any] = dict(item)
    head = f"{item['kind']}, {item['severity']}, {item['state']}, version {item['version']}"
    lines = [f"{item['id']}: {item['title']} ({head})", item["summary"], ""]
    lines += [f"{name + ':':15}{fields[key]}" for name, key in _FIELDS.items() if fields[key]]
    if resolution := item["resolution"]:
        lines.append(f"{'Resolved:':15}by {resolution['actor']}: {resolution['reason']}")
    lines += ["", "Requested decision:"]
    lines += [f"  {line}" for line in item["requested_decision"].expandtabs().splitlines()]
    commands = [
        f"attention action {item['id']} {each['id']} --expected-version {item['version']}"
        + " [--answer TEXT]" * bool(each["input_schema"]["properties"])
        for each in item["actions"]
    ]
    commands[:0] = [f"agent session read {item['session_id']}"] if item["session_id"] else []
    commands[:0] = [f"task timeline {item['task_id']}"] if item["task_id"] else []
    lines += ["", "Next:", *(f"  orchestrator {each}" for each in commands)] if commands else []
    return "\n".join(line and output.plain(line) for line in lines)
