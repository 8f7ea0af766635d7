"""YAML to plain data that remembers its lines.

PyYAML only parses here. Its own loader follows YAML 1.1, where `on` and `no` are booleans, and it
accepts repeated keys and expands aliases without limit.
"""

import codecs
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import yaml

from orchestrator_bus.operations.resources import MAX_MANIFEST_BYTES
from orchestrator_core.manifests import pasted

MAX_DEPTH = 64
MAX_NODES = 1_000_000

_CORE = "tag:yaml.org,2002:"
_CORE_TAGS = {_CORE + name for name in ("str", "int", "float", "bool", "null", "map", "seq")}
_WORDS = {
    **dict.fromkeys(("", "~", "null", "Null", "NULL")),
    **dict.fromkeys(("true", "True", "TRUE"), True),
    **dict.fromkeys(("false", "False", "FALSE"), False),
}
_INTEGER = re.compile(r"[-+]?[0-9]{1,18}|0o[0-7]{1,20}|0x[0-9a-fA-F]{1,15}")
_FLOAT = re.compile(r"[-+]?(\.[0-9]++|[0-9]++(\.[0-9]*+)?)([eE][-+]?[0-9]++)?")


class ParseError(Exception):
    def __init__(self, message: str, line: int | None, remedy: str) -> None:
        super().__init__(message)
        self.line = line
        self.remedy = remedy


class Located:
    """Where a mapping or list stands in its file, and where each of its entries does."""

    def __init__(self, path: tuple[str | int, ...], line: int) -> None:
        self.path = path
        self.line = line
        self.lines: dict[Any, int] = {}
        self.spellings: dict[Any, str] = {}  # How its numbers and booleans were written.


class Map(Located, dict[str, Any]):
    pass


class Seq(Located, list[Any]):
    pass


@dataclass
class _Node:
    value: Any
    size: int = 1  # Nodes, with aliases expanded.
    depth: int = 0
    text: str | None = None  # A scalar as written.


def read_documents(data: bytes) -> list[tuple[Any, int]]:
    """Each document with its first line. A list at the top counts as several documents."""
    if len(data) > MAX_MANIFEST_BYTES:
        limit = f"the manifest is larger than {MAX_MANIFEST_BYTES >> 20} MiB"
        raise ParseError(limit, None, "Split it into several files.")
    reader = _Reader(yaml.parse(data, Loader=yaml.CSafeLoader))
    try:
        found = list(reader.documents())
    except yaml.MarkedYAMLError as error:
        raise _explain(error, data, reader.last_line) from None
    except yaml.reader.ReaderError as error:
        line = data.count(b"\n", 0, error.position) + 1
        problem = f"this is not UTF-8 or UTF-16 text ({error.reason})"
        raise ParseError(problem, line, "Save the file as UTF-8.") from None
    if not found:
        raise ParseError("the file holds no document", None, "Write one, or remove the file.")
    return found


class _Reader:
    def __init__(self, events: Iterator[Any]) -> None:
        self._events = events
        self._anchors: dict[str, _Node] = {}
        self._nodes = 0
        self._last_event: Any = None

    @property
    def last_line(self) -> int:
        return _line(self._last_event) if self._last_event else 0

    def documents(self) -> Iterator[tuple[Any, int]]:
        for event in self._events:
            if isinstance(event, yaml.NodeEvent):
                value = self._node(event, ()).value
                if isinstance(value, str) and _is_plain(event):
                    _refuse(pasted.in_value(value, _line(event), (), begins_line=True))
                if isinstance(value, Seq):
                    yield from ((each, value.lines[i]) for i, each in enumerate(value))
                elif value is not None:
                    yield value, _line(event)

    def _node(self, event: Any, path: tuple[str | int, ...]) -> _Node:
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                problem = f"the alias *{event.anchor} has no finished anchor before it"
                raise ParseError(problem, _line(event), "Define the anchor, or quote the value.")
            node = self._anchors[event.anchor]
            self._count(event, node.size, len(path) + node.depth)
            return node
        if event.tag not in (None, "!") and event.tag not in _CORE_TAGS:
            problem = f"the tag {event.tag} is not allowed"
            raise ParseError(problem, _line(event), "Remove the tag, or quote the value.")
        self._count(event, 1, len(path))
        if isinstance(event, yaml.ScalarEvent):
            node = _Node(_scalar(event), text=event.value)
        elif isinstance(event, yaml.MappingStartEvent):
            node = self._mapping(Map(path, _line(event)))
        else:
            node = self._sequence(Seq(path, _line(event)))
        if event.anchor:
            self._anchors[event.anchor] = node
        return node

    def _sequence(self, sequence: Seq) -> _Node:
        node = _Node(sequence)
        while not isinstance(event := next(self._events), yaml.SequenceEndEvent):
            sequence.append(self._entry(node, len(sequence), _line(event), event))
        return node

    def _mapping(self, mapping: Map) -> _Node:
        node = _Node(mapping)
        while not isinstance(event := next(self._events), yaml.MappingEndEvent):
            key, line = self._node(event, mapping.path).text, _line(event)
            if key is None:
                remedy = "Quote a value that begins with `{` or `[`."
                raise ParseError("a key must be plain text", line, remedy)
            if not key.isascii() and _is_plain(event):
                _refuse(pasted.in_key(key, line))
            if key in mapping:
                problem = f"the key '{key}' is already set on line {mapping.lines[key]}"
                raise ParseError(problem, line, "Remove one, or put `---` between two resources.")
            mapping[key] = self._entry(node, key, line, next(self._events))
        if "<<" in mapping:
            _merge(mapping, mapping.pop("<<"))
        return node

    def _entry(self, parent: _Node, key: str | int, line: int, event: Any) -> Any:
        place: Located = parent.value
        child = self._node(event, path := (*place.path, key))
        if child.text and not child.text.isascii() and _is_plain(event):
            at = _line(event)
            _refuse(pasted.in_value(child.text, at, path, begins_line=at > line))
        parent.size += child.size
        parent.depth = max(parent.depth, child.depth + 1)
        place.lines[key] = line
        if child.text is not None and isinstance(child.value, int | float):
            place.spellings[key] = child.text
        return child.value

    def _count(self, event: Any, nodes: int, depth: int) -> None:
        self._nodes += nodes
        self._last_event = event
        if self._nodes > MAX_NODES:
            problem = f"the manifest has more than {MAX_NODES:,} nodes once aliases are expanded"
            raise ParseError(problem, _line(event), "Use fewer aliases, or split the file.")
        if depth > MAX_DEPTH:
            problem = f"the manifest is nested more than {MAX_DEPTH} levels deep"
            raise ParseError(problem, _line(event), "Flatten it.")


def _merge(mapping: Map, merged: Any) -> None:
    for source in merged if isinstance(merged, Seq) else [merged]:
        if not isinstance(source, Map):
            raise ParseError("`<<` merges only mappings", mapping.lines["<<"], "Alias a mapping.")
        for key in [key for key in source if key not in mapping]:
            mapping[key], mapping.lines[key] = source[key], source.lines[key]
            if key in source.spellings:
                mapping.spellings[key] = source.spellings[key]


def _scalar(event: Any) -> Any:
    text: str = event.value
    if event.tag in ("!", _CORE + "str") or (event.style and not event.tag):
        return text
    if text in _WORDS:
        return _WORDS[text]
    if _INTEGER.fullmatch(text):
        return int(text, 0) if text[:2] in ("0o", "0x") else int(text)
    return float(text) if _FLOAT.fullmatch(text) else text


def _line(event: Any) -> int:
    return int(event.start_mark.line) + 1


def _is_plain(event: Any) -> bool:
    return isinstance(event, yaml.ScalarEvent) and not event.style


def _refuse(damage: pasted.Damage | None) -> None:
    if damage:
        raise ParseError(*damage)


def _explain(error: yaml.MarkedYAMLError, data: bytes, last_read: int) -> ParseError:
    line = error.problem_mark.line + 1 if error.problem_mark else None
    suspects = [line] if line else []
    if isinstance(error, yaml.scanner.ScannerError) and error.context_mark:
        suspects.append(error.context_mark.line + 1)  # Where the word that failed began.
    is_utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    lines = io.TextIOWrapper(io.BytesIO(data), "utf-16" if is_utf16 else "utf-8-sig", "replace")
    if damage := pasted.behind_error(lines, suspects, last_read):
        return ParseError(*damage)
    message = str(error.problem)
    if error.context and error.context_mark:
        message += f" {error.context} that begins on line {error.context_mark.line + 1}"
    remedy = "Check the indentation, and quote a value that holds `: ` or begins with `{`."
    return ParseError(message, line, remedy)
