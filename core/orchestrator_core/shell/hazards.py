"""The places where Bash expands a value a second time, although it is quoted.

`n={x}; echo $((n + 1))` runs the command in `a[$(...)]`. No scan can follow a value through
variables and pipes, so the rule is about the whole command: if it has such a construct anywhere,
it takes no value that the construct would run.
"""

import re
from collections.abc import Callable
from functools import lru_cache

_SUBSTITUTION = re.compile(r"\$[({\[]|`|[<>]\(")
_SUBSCRIPT = re.compile(r"\w\[")
_INERT_SUBSCRIPT = re.compile(r"""\[(?:[^\[\]"'\\`$<>]|"[^"\\`$<>]*+"|'[^'`$<>]*+')*+\]""")
_NESTING = 4


def _substitutes(value: str) -> bool:
    return bool(_SUBSTITUTION.search(value))


def _substitutes_in_subscript(value: str) -> bool:
    rest = value
    for _ in range(_NESTING):
        rest = _INERT_SUBSCRIPT.sub("_", rest)
    return bool(_SUBSCRIPT.search(rest)) and _substitutes(value)


def _substitutes_in_array(value: str) -> bool:
    return value.lstrip().startswith("(") and _substitutes(value)


_DECLARES = r"\b(?:declare|typeset|local|readonly|export)\s"
_HAZARDS: list[tuple[str, str, Callable[[str], bool]]] = [
    (
        "arithmetic",
        r"\(\(|\$\[|\blet\s|\[\[[\s\S]*\s-(?:eq|ne|lt|le|gt|ge)\s|\w\[|\$\{[\w@*]+:[^-=?+]",
        _substitutes_in_subscript,
    ),
    (
        "a variable's name",
        rf"{_DECLARES}|\b(?:read|unset|mapfile|readarray|getopts|wait)\s|\$\{{!"
        r"|(?:\[|\btest|\bprintf|&&|\|\||!)\s+-v\s",
        _substitutes_in_subscript,
    ),
    ("an array", _DECLARES, _substitutes_in_array),
    ("an array", r"[(\s]\[[^\]]*\]\+?=", _substitutes),
    ("the target of >&", r">&\s*(?![\d-]+(?:[\s;&|)]|$))\S", _substitutes),
]


def hazard(template: str, value: str) -> str | None:
    """What in the command could make Bash run part of the value, if anything."""
    return next((name for name, would_run in _present(template) if would_run(value)), None)


@lru_cache(maxsize=4096)
def _present(template: str) -> list[tuple[str, Callable[[str], bool]]]:
    joined = template.replace("\\\n", "")
    return [(name, test) for name, construct, test in _HAZARDS if re.search(construct, joined)]
