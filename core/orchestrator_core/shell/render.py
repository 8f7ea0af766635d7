"""Filling the holes of a scanned command."""

import re
from collections.abc import Mapping, Sequence

from orchestrator_core.shell.hazards import hazard
from orchestrator_core.shell.scan import Hole, Place, scan
from orchestrator_core.templates import names_in

MAX_VALUE_BYTES = 120 * 2**10  # Linux takes 128 KiB in one argument or environment variable.

_PLAIN = re.compile(r"[A-Za-z0-9_./:-]{1,4096}")
_INTEGER = re.compile(r"\s*(-?[0-9]{1,18})\s*")
_REFERENCES = {
    Place.BARE: '"${%s}"',
    Place.DOUBLE_QUOTES: "${%s}",
    Place.SINGLE_QUOTES: "'\"${%s}\"'",
    Place.DOLLAR_QUOTES: "'\"${%s}\"$'",
}


class UnsafeValue(Exception):
    def __init__(self, name: str, problem: str) -> None:
        super().__init__(f"{{{name}}} {problem}")
        self.name = name


def render_command(
    template: str, variables: Mapping[str, str], ticket_paths: Sequence[str] | None = None
) -> tuple[str, dict[str, str]]:
    """Return the command, and the environment variables that it refers to.

    A bare `{ticket_paths}` is one word for each path: those given, or else those of its value.
    """
    if names_in(template).isdisjoint(variables):
        return template, {}
    carriers: dict[str, str] = {}  # From each value to the variable that carries it.

    def fill(hole: Hole, value: str) -> str:
        if hole.place is Place.ARITHMETIC:
            # Bash evaluates what a variable holds here, and `a[$(...)]` is an expression.
            if integer := _INTEGER.fullmatch(value):
                return integer[1]
            raise UnsafeValue(hole.name, "is used in arithmetic and is not an integer")
        if _PLAIN.fullmatch(value) and not hole.by_reference:
            return value
        if "\0" in value:
            raise UnsafeValue(hole.name, "holds a NUL byte")
        if len(value.encode()) > MAX_VALUE_BYTES:
            raise UnsafeValue(hole.name, f"is larger than {MAX_VALUE_BYTES >> 10} KiB")
        if construct := hazard(template, value):
            raise UnsafeValue(hole.name, f"holds a command that Bash would run as {construct}")
        carrier = carriers.setdefault(value, f"ORCH_VALUE_{len(carriers) + 1}")
        return _REFERENCES[hole.place] % carrier

    pieces = []
    for part in scan(template):
        if isinstance(part, str):
            pieces.append(part)
        elif part.name not in variables:
            pieces.append(f"{{{part.name}}}")
        elif part.name == "ticket_paths" and part.place is Place.BARE:
            paths = variables[part.name].split() if ticket_paths is None else ticket_paths
            pieces.append(" ".join(fill(part, path) for path in paths))
        else:
            pieces.append(fill(part, variables[part.name]))
    return "".join(pieces), {carrier: value for value, carrier in carriers.items()}
