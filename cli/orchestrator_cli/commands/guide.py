"""`guide`: the commands as click declares them, with the examples of `examples.py`."""

import inspect
from collections.abc import Iterator
from typing import TypedDict

import click

from orchestrator_cli import output
from orchestrator_cli.command import GLOBAL_OPTIONS, Command
from orchestrator_cli.examples import EXAMPLES, LEGEND


class Entry(TypedDict):
    command: str
    aliases: list[str]
    category: str | None
    usage: str
    description: str
    options: list[dict[str, str]]
    examples: list[dict[str, str]]


@click.command(cls=Command)
@click.argument("words", nargs=-1, metavar="[COMMAND]")
@click.option("-c", "--category", type=click.Choice(list(EXAMPLES)), help="Only its commands.")
@click.option(
    "-f",
    "--format",
    "form",
    type=click.Choice(["markdown", "json"]),
    default="markdown",
    show_default=True,
    help="The output format.",
)
@click.pass_context
def guide(context: click.Context, words: tuple[str, ...], category: str | None, form: str) -> None:
    """Describe every command, or one and its subcommands, with examples. Needs no daemon."""
    root = context.find_root().command
    path = " ".join(words).split()
    found = _entries(*_find(root, ["agent", *path] if path[:1] == ["session"] else path))
    entries = [each for each in found if category in (None, each["category"])]
    if not entries:
        raise click.UsageError(f"`{' '.join(words)}` is not in the category {category}.")
    order = [*EXAMPLES, None]
    entries.sort(key=lambda each: order.index(each["category"]))
    if form == "json":
        output.show(entries, form)
    else:
        click.echo("\n\n".join(_markdown(entries)))


# A command's path, each word with its aliases.
_Path = list[tuple[str, list[str]]]


def _children(node: click.Command) -> Iterator[tuple[click.Command, tuple[str, list[str]]]]:
    if isinstance(node, click.Group):
        context, aliases = click.Context(node), getattr(node, "aliases", {})
        for name in node.list_commands(context):
            if (child := node.get_command(context, name)) and not child.hidden:
                yield child, (name, [alias for alias in aliases if aliases[alias] == name])


def _find(node: click.Command, words: list[str]) -> tuple[click.Command, _Path]:
    path: _Path = []
    for word in words:
        for child, (name, aliases) in _children(node):
            if word in (name, *aliases):
                node, path = child, [*path, (name, aliases)]
                break
        else:
            message = f"There is no command `{' '.join(words)}`. List them with: orchestrator guide"
            raise click.UsageError(message)
    return node, path


def _entries(node: click.Command, path: _Path) -> Iterator[Entry]:
    if not isinstance(node, click.Group) or node.invoke_without_command:
        yield _entry(node, path)
    for child, word in _children(node):
        yield from _entries(child, [*path, word])


def _entry(node: click.Command, path: _Path) -> Entry:
    context, command = click.Context(node), " ".join(name for name, _ in path)
    short = " ".join(aliases[0] if aliases else name for name, aliases in path)
    category = next((name for name, commands in EXAMPLES.items() if command in commands), None)
    examples = EXAMPLES[category][command] if category else {}
    own = [e for e in node.params if isinstance(e, click.Option) and e not in GLOBAL_OPTIONS]
    records = filter(None, (each.get_help_record(context) for each in own))
    arguments = [e.make_metavar(context) for e in node.params if isinstance(e, click.Argument)]
    return Entry(
        command=command,
        aliases=[short] if short != command else [],
        category=category,
        usage=" ".join(["orchestrator", command, "[OPTIONS]", *arguments]),
        description=inspect.cleandoc(node.help or ""),
        options=[{"option": option, "description": text} for option, text in records],
        examples=[{"command": line, "description": text} for line, text in examples.items()],
    )


def _markdown(entries: list[Entry]) -> Iterator[str]:
    yield f"# orchestrator\n\n{LEGEND}"
    category: str | None = ""
    for entry in entries:
        if entry["category"] != category:
            category = entry["category"]
            yield f"## Category: {category or 'other'}"
        yield f"### {entry['command']}\n\n{entry['description']}"
        yield f"`{entry['usage']}`" + "".join(
            f", or `{each}` for short" for each in entry["aliases"]
        )
        if options := entry["options"]:
            yield "\n".join(f"- `{each['option']}`: {each['description']}" for each in options)
        if examples := entry["examples"]:
            lines = (f"# {each['description']}\n{each['command']}" for each in examples)
            yield "\n".join(["```sh", *lines, "```"])
