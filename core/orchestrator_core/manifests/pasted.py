"""What a chat, a web page or a word processor does to YAML that is copied from it.

Most of it is hard to see, and the parser's own message points elsewhere, or there is none.
"""

import re
import unicodedata
from collections.abc import Iterable
from itertools import islice
from typing import NamedTuple

_SPACES = "\u00a0\u2000-\u200b\u202f\u205f"
_WIDE_SPACE = "\u3000"  # Chinese prose may begin with it.
_QUOTES = "\u2018\u2019\u201a\u201c\u201d\u201e"

_ODD_SPACE = re.compile(f"[{_SPACES}{_WIDE_SPACE}]")
_SPACE_AS_SYNTAX = re.compile(rf"[ \t-]*+([\w.-]++:)?{_ODD_SPACE.pattern}")
_SPACED_VALUE = re.compile(rf"(-|[\w.-]++:)?[{_SPACES}]|{_WIDE_SPACE}\s*+- ")
_FENCES = ("```", "~~~")
_QUOTE = re.compile(f"[{_QUOTES}]")
_QUOTED_WORD = re.compile(rf"[{_QUOTES}][!-~]*+[{_QUOTES}]")
_QUOTED_SYNTAX = re.compile(rf"(^|[-:,\[{{]) *+[{_QUOTES}][^{_QUOTES}]*?(: |[][{{}}#])")
_NEVER_CLOSED = re.compile(rf"""[-:] ++("[^"]*[{_QUOTES}]|'[^']*[{_QUOTES}])\s*$""")
_LONGEST_LINE = 4096  # Of what is searched.

# Under these keys typographic quotes are the user's text, and under those they never are.
_PROSE = {"annotations", "data", "description", "goal", "message", "prompt", "question", "reason"}
_CODE = {"command", "root_path", "when", "work_dir"}


class Damage(NamedTuple):
    message: str
    line: int
    remedy: str


def in_key(text: str, line: int) -> Damage | None:
    """Look at an unquoted key."""
    if text.isascii():
        return None
    if _SPACE_AS_SYNTAX.match(text):
        return _space(text, line)
    return _quotes(line) if _QUOTE.match(text) else None


def in_value(
    text: str, line: int, path: tuple[str | int, ...], *, begins_line: bool
) -> Damage | None:
    """Look at an unquoted value, or a whole document that is one."""
    if not path and text.startswith(_FENCES):
        return _fence(line)
    if text.isascii():
        return None
    if begins_line and _SPACED_VALUE.match(text):
        return _space(text, line)
    is_code = bool(path) and path[-1] in _CODE
    is_quoted = _QUOTE.match(text) if is_code else _QUOTED_WORD.fullmatch(text)
    return _quotes(line) if is_quoted and _PROSE.isdisjoint(path) else None


def behind_error(lines: Iterable[str], suspects: list[int], last_read: int) -> Damage | None:
    """Look for the cause of a syntax error in the lines that it names, and in the last good one."""
    shown = dict.fromkeys((*suspects, last_read), "")
    for number, text in enumerate(islice(lines, max(shown)), 1):
        if number in shown:
            shown[number] = text[:_LONGEST_LINE]
        # An indented fence may belong to a prompt.
        if (text.lstrip() if number in suspects else text).startswith(_FENCES):
            return _fence(number)
    for number, text in shown.items():
        if _NEVER_CLOSED.search(text) or (number in suspects and _QUOTED_SYNTAX.search(text)):
            return _quotes(number)
        if number in suspects and re.match(r" *\t", text):
            return Damage("this line is indented with a tab", number, "Indent with spaces.")
        if _SPACE_AS_SYNTAX.match(text):
            return _space(text, number)
    return None


def _fence(line: int) -> Damage:
    remedy = "Remove the ``` lines, and any text before and after the manifest."
    return Damage("this line is a Markdown code fence, which is not YAML", line, remedy)


def _space(text: str, line: int) -> Damage:
    found = _ODD_SPACE.search(text)
    assert found
    name = f"{unicodedata.name(found[0]).lower()} (U+{ord(found[0]):04X})"
    remedy = "Replace each with a plain space; they come with text copied from a web page."
    return Damage(f"the {name} in this line is not a space to YAML", line, remedy)


def _quotes(line: int) -> Damage:
    remedy = """Use straight ones, " or '. To keep them as text, put straight ones around it."""
    return Damage("the typographic quotes in this line are not quotes to YAML", line, remedy)
