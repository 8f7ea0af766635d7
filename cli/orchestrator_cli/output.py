"""Printing. Results go to stdout, and everything else to stderr."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import click

from orchestrator_bus.errors import Code, Diagnostic, OrchestratorError

# A table's headings, each with the key of its cell or a function of the row.
Columns = Mapping[str, str | Callable[[Any], object]]

# These say nothing that their message does not.
_UNLABELLED = (Code.INVALID_ARGUMENT, Code.NOT_FOUND, Code.NOT_CONNECTED, Code.INVALID_MANIFEST)


def show(data: Any, form: str, text: str | Callable[[], str] | None = None) -> None:
    """Print a result as JSON or YAML, or for `table` as `text` or its fields."""
    if form == "json":
        import json

        click.echo(json.dumps(data, indent=2, ensure_ascii=False))
    elif form == "yaml":
        click.echo(to_yaml([data]), nl=False)
    elif text is None:
        click.echo(
            table(
                [*data.items()],
                {"FIELD": lambda pair: pair[0], "VALUE": lambda pair: _flat(pair[1])},
            )
        )
    else:
        click.echo(text if isinstance(text, str) else text())


def show_rows(rows: Sequence[Any], form: str, columns: Columns) -> None:
    show(rows, form, lambda: table(rows, columns))


def table(rows: Iterable[Any], columns: Columns) -> str:
    lines = [list(columns)]
    lines += [
        [plain(row[cell] if isinstance(cell, str) else cell(row)) for cell in columns.values()]
        for row in rows
    ]
    widths = [max(map(_width, column)) for column in zip(*lines, strict=True)]
    return "\n".join(
        "  ".join(
            cell + " " * (width - _width(cell)) for cell, width in zip(line, widths, strict=True)
        ).rstrip()
        for line in lines
    )


def plain(value: object) -> str:
    """One line, with nothing in it that a terminal would obey."""
    return (
        "-" if value is None or value == "" else re.sub(r"[\x00-\x1f\x7f-\x9f]+", " ", str(value))
    )


def to_yaml(documents: Sequence[Any]) -> str:
    import yaml

    class Dumper(yaml.CSafeDumper):
        def ignore_aliases(self, data: Any) -> bool:
            return True

    def text(dumper: Dumper, value: str) -> yaml.Node:
        # PyYAML writes YAML 1.1, and would leave bare what 1.2 reads as a number.
        is_numeric = re.fullmatch(r"[-+.]?\d[\d.]*(e[-+]?\d+)?|0o\d+", value, re.IGNORECASE)
        style = "|" if "\n" in value else "'" if is_numeric else None
        return dumper.represent_scalar("tag:yaml.org,2002:str", value, style)

    Dumper.add_representer(str, text)
    return yaml.dump_all(documents, Dumper=Dumper, sort_keys=False, allow_unicode=True, width=100)


def note(message: str) -> None:
    click.echo(message, err=True)


def print_error(error: OrchestratorError) -> None:
    print_diagnostics(error.diagnostics)
    label = "" if error.code in _UNLABELLED else f"[{error.code}] "
    note(f"Error: {label}{error.message}")
    for line in error.remedy.splitlines():
        note(f"  {line}")
    if error.request_id:
        note(f"  request_id: {error.request_id}")


def print_diagnostics(diagnostics: Sequence[Diagnostic]) -> None:
    file = click.get_current_context().meta.get("manifest_file", "manifest")
    for each in diagnostics:
        words = (f"[{each['code']}]", each["resource"], each["field"], each["message"])
        where = f" ({file}:{each['line']})" if each["line"] else ""
        line = f"{each['level'].title()}: {' '.join(filter(None, words))}{where}. {each['remedy']}"
        note(plain(line))


def _flat(value: object) -> object:
    import json

    return json.dumps(value, ensure_ascii=False) if isinstance(value, dict | list) else value


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    return sum(1 + (unicodedata.east_asian_width(char) in "WF") for char in text)
