"""Writes the reference pages from what the code declares. With --check, only compares."""

import dataclasses
import inspect
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, get_args

import click

from orchestrator_bus import operations
from orchestrator_cli.main import main as orchestrator
from orchestrator_core.coordination import TOOLS
from orchestrator_supervisor.main import main as orchestratord

DOCS = Path(__file__).parents[1] / "docs"
NOTICE = "<!-- Written by scripts/reference.py. -->"


def commands() -> Iterator[str]:
    yield "# Commands\n"
    yield "Results go to stdout, and warnings and errors to stderr. The exit code is 0, 1 on an"
    yield "error and 2 on bad usage. Options that a command shares with its parent are shown once."
    for program in (orchestrator, orchestratord):
        yield from command(program, [str(program.name)], set())


def command(node: click.Command, path: list[str], listed: set[click.Parameter]) -> Iterator[str]:
    context = click.Context(node)
    arguments = [
        each.make_metavar(context) for each in node.params if isinstance(each, click.Argument)
    ]
    yield f"\n{'#' * min(len(path) + 1, 3)} {' '.join(path + arguments)}\n"
    yield inspect.cleandoc(node.help or "")
    if aliases := getattr(node, "aliases", None):
        yield "\nAliases: " + ", ".join(f"`{a}` for `{name}`" for a, name in aliases.items()) + "."
    records = [
        each.get_help_record(context)
        for each in node.params
        if isinstance(each, click.Option) and each not in listed
    ]
    if rows := [(f"`{record[0]}`", record[1]) for record in records if record]:
        yield from table(("Option", "Meaning"), rows)
    if isinstance(node, click.Group):
        for name in node.list_commands(context):
            yield from command(
                node.get_command(context, name), [*path, name], listed | {*node.params}
            )


def bus_operations() -> Iterator[str]:
    yield "# Operations\n"
    yield "Every request that the bus carries. The classes, and the types of their replies, are in"
    yield "`orchestrator_bus.operations`. [The Python client](python-client.md) sends them."
    for name, operation in sorted(operations.load_all().items()):
        declaration = operation.declaration
        module = operation.__module__.rpartition(".")[2]
        reply = type_name(get_args(operation.__orig_bases__[0])[0])
        yield f"\n## {name}\n\n{inspect.cleandoc(operation.__doc__)}\n"
        yield f"`{module}.{operation.__name__}`, to `{declaration.service}`, gives `{reply}`."
        facts = [f"Needs `{declaration.access}`."]
        facts += ["Audited, and safe to retry."] * bool(declaration.target)
        facts += ["A step may call it."] * declaration.for_runs
        yield " ".join(facts)
        fields = [
            (f"`{f.name}`", f"`{type_name(f.type)}`", default(f))
            for f in dataclasses.fields(operation)
        ]
        if fields:
            yield from table(("Field", "Type", "Default"), fields)


def tools() -> Iterator[str]:
    yield "# Tool reference\n"
    yield "The [coordination tools](tools.md), in the words that an agent is shown."
    for name, tool in TOOLS.items():
        yield f"\n## {name}\n\n{inspect.cleandoc(tool.__doc__)}"
        schema = tool.model_json_schema()
        rows = [*arguments(schema, "")]
        for element in schema.get("$defs", {}).values():
            rows += arguments(element, "items[].")
        if rows:
            yield from table(("Argument", "Type", "Required", "Meaning"), rows)


def arguments(schema: dict[str, Any], prefix: str) -> Iterator[tuple[str, ...]]:
    for name, about in schema["properties"].items():
        kind = ", ".join(f"`{each}`" for each in about.get("enum", ())) or about["type"]
        is_required = name in schema.get("required", ())
        yield f"`{prefix}{name}`", kind, "yes" if is_required else "no", about["description"]


def type_name(annotation: Any) -> str:
    text = annotation.__name__ if type(annotation) is type else str(annotation)
    text = re.sub(r"(\w+\.)+|<class '|'>", "", text).replace("NoneType", "None")
    # Python versions differ in how they print an optional type.
    return re.sub(r"Optional\[(.*)\]", r"\1 | None", text)


def default(field: dataclasses.Field[Any]) -> str:
    if field.default_factory is not dataclasses.MISSING:
        return "empty"
    return "required" if field.default is dataclasses.MISSING else f"`{field.default!r}`"


def table(headings: tuple[str, ...], rows: list[Any]) -> Iterator[str]:
    yield "\n| " + " | ".join(headings) + " |\n" + "|---" * len(headings) + "|"
    for row in rows:
        yield "| " + " | ".join(cell.replace("|", "\\|") for cell in row) + " |"


PAGES = {"commands": commands(), "operations": bus_operations(), "tool-reference": tools()}
for name, lines in PAGES.items():
    file, page = DOCS / f"{name}.md", "\n".join([NOTICE, *lines]) + "\n"
    if "--check" not in sys.argv:
        file.write_text(page)
    elif file.read_text() != page:
        sys.exit(f"{file.name} is out of date. Run: python scripts/reference.py")
