"""What a ticket file says, and the text of those that the engine writes."""

import codecs
import json
import re
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple

from orchestrator_bus.operations.workspaces import ANCHOR

_HEAD = re.compile(r"(?:[^\r\n]*+(?:\r\n?|\n|\Z)){80}")
_FIELD = re.compile(
    r"(?:\A\ufeff?|(?<=[\r\n]))\*\*(Status|QA Document|Source|Item)\*\*:[ \t]*([^\r\n]*)"
)
_CONTROL = re.compile(
    r"\x1b\[[0-9;]*[A-Za-z]|[\x00-\x08\x0a-\x1f\x7f-\x9f\u2028\u2029]"
)  # Colours too.
_UTF_16 = {codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}
_LINE_CHARACTERS = 2000


@dataclass
class Failure:
    """A step's failure, with its text already redacted."""

    task: str
    step: str
    exit_code: int
    artifacts: list[Any]
    stdout: str
    stderr: str


class Ticket(NamedTuple):
    document: str  # ANCHOR if it names none.
    is_active: bool
    is_ours: bool
    is_for_generated_item: bool


def parse(content: bytes) -> Ticket:
    values = {name: match[2].strip() for name, match in _fields(content).items()}
    return Ticket(
        document=_document(values.get("QA Document", "")) or ANCHOR,
        is_active=values.get("Status", "").strip("`*").upper() in ("", "FAILED", "OPEN"),
        is_ours=values.get("Source") == "orchestrator",
        is_for_generated_item=values.get("Item") == "generated",
    )


def closed(content: bytes) -> bytes:
    """One of our tickets with the status CLOSED, and every other byte as it was."""
    fields = _fields(content)
    if match := fields.get("Status"):
        start, old, new = match.start(2), match[2].rstrip(), "CLOSED"
    else:
        match = fields["Source"]
        newline = "\r\n" if "\r\n" in match.string else "\n"
        start, old, new = match.end(), "", f"{newline}**Status**: CLOSED"
    codec = _codec(content)
    before = match.string[:start].encode(*codec)
    return before + new.encode(*codec) + content[len(before) + len(old.encode(*codec)) :]


def compose(document: str, is_generated: bool, stem: str, now: datetime, failure: Failure) -> str:
    """Text from outside never starts a line, so it cannot pass for one of the ticket's fields."""
    is_plain = _document(f"`{document}`") == document and document.isprintable()
    artifacts = [json.dumps(each, ensure_ascii=False, default=str) for each in failure.artifacts]
    paragraphs = [
        f"# Ticket: QA Failure - {stem}",
        f"**Created**: {now:%Y-%m-%d %H:%M:%S} UTC\n"
        f"**QA Document**: {f'`{document}`' if is_plain else json.dumps(document)}\n"
        "**Status**: FAILED\n"
        "**Source**: orchestrator" + ("\n**Item**: generated" if is_generated else ""),
        "## Test Content",
        f"- Task: {_line(failure.task)}\n- Step: {_line(failure.step)}",
        "## Expected Result",
        "The step succeeds and reports no ticket.",
        "## Actual Result",
        f"Exit code: {failure.exit_code}",
        *(["Reported artifacts:", _block(artifacts)] if artifacts else []),
        "## Evidence",
        "The end of stdout:",
        _block(failure.stdout.splitlines()[-20:]),
        "The end of stderr:",
        _block(failure.stderr.splitlines()[-10:]),
        "## Analysis",
        "Not yet analysed. This ticket is closed when a QA or retest step of its item passes.",
    ]
    return "\n\n".join(paragraphs) + "\n"


def _codec(content: bytes) -> tuple[str, str]:
    """An encoding, and the error handler with which any content survives a round trip."""
    encoding = _UTF_16.get(content[:2])
    return (encoding, "surrogatepass") if encoding else ("utf-8", "surrogateescape")


def _fields(content: bytes) -> dict[str, re.Match[str]]:
    encoding, errors = _codec(content)
    text = codecs.getincrementaldecoder(encoding)(errors).decode(content)
    head = _HEAD.match(text)
    assert head
    return {match[1]: match for match in reversed([*_FIELD.finditer(text, 0, head.end())])}


def _document(value: str) -> str:
    """A JSON string is exact: it is how we write a name that backquotes would not preserve."""
    try:
        name: str = json.JSONDecoder().decode(value) if value.startswith('"') else ""
    except ValueError:
        name = ""
    if not name:
        quoted = re.match(r"`+([^`]*)`", value)
        name = re.sub(r"\A(?:\./)+", "", (quoted[1] if quoted else value.replace("`", "")).strip())
    return name.encode(errors="replace").decode()


def _line(text: str) -> str:
    cut = "..." if len(text) > _LINE_CHARACTERS else ""
    return _CONTROL.sub("", text[:_LINE_CHARACTERS]) + cut


def _block(lines: list[str]) -> str:
    return "\n".join(f"    {_line(line)}" for line in lines or ["(nothing)"])
