"""Following the shell's quoting through a command, to learn where each placeholder stands."""

import re
from collections.abc import Callable
from enum import Enum, auto
from functools import lru_cache
from itertools import groupby
from typing import NamedTuple

from orchestrator_core.templates import PLACEHOLDER


class Place(Enum):
    BARE = auto()
    SINGLE_QUOTES = auto()
    DOLLAR_QUOTES = auto()
    DOUBLE_QUOTES = auto()  # And here-documents, which expand in the same way.
    ARITHMETIC = auto()


class Hole(NamedTuple):
    name: str
    place: Place
    by_reference: bool = False  # Even a plain value would change the meaning of its neighbours.


class _HereDocument(NamedTuple):
    part: int  # Where its delimiter word is among the parts.
    delimiter: str
    quoted: bool
    strips_tabs: bool


_LOOK = 200  # How far the neighbours of a placeholder are examined.
_WORD_BREAKS = " \t\n;&|()`"
_HERE = re.compile(r"""(<<(-?)[ \t]*)((?:[^\s;&|<>()'"\\]|'[^']*'|"[^"]*"|\\.)+)""")
_KEYWORD = re.compile(r"(case|esac|let|\[\[|\]\]|(?:declare|local|typeset) +-\w*i\w*)(?![^\s;&|)])")
_COMMAND_START = re.compile(r"(?:^|[;&|(){!`\n]|\b(?:if|then|elif|else|do|while|until))\s*\Z")
_COMPARISON = r"-(?:eq|ne|lt|le|gt|ge|v)"
_AFTER_COMPARISON = re.compile(rf"\s{_COMPARISON}\s+\S*\Z")
_BEFORE_COMPARISON = re.compile(rf"\S*\s+{_COMPARISON}\s")
_ASSIGNED_ELEMENT = re.compile(r"[A-Za-z_]\w*\[(?=[^\]\n]*\]\+?=)")
_PARAMETER = re.compile(r"[#!]?(?:\w+|[@*])")
# Where a plain value, shown as NUL, would become part of `$name`, `2>` or `{1..3}`.
_MERGES = re.compile(r"\$\w+\0|\0[<>]|(?<!\$)\{\0\}")


@lru_cache(maxsize=4096)
def scan(template: str) -> tuple[str | Hole, ...]:
    scanner = _Scanner(template, [])
    scanner.commands(closer=None)
    parts: list[str | Hole] = []
    for is_text, group in groupby(scanner.parts, key=lambda part: isinstance(part, str)):
        run = list(group)
        parts += ["".join(map(str, run))] if is_text else run
    return tuple(parts)


class _Scanner:
    def __init__(self, text: str, parts: list[str | Hole], *, is_body: bool = False) -> None:
        self.text = text
        self.at = 0
        self.parts = parts
        self._is_body = is_body  # Of a here-document, which a value must not be able to end.
        self._documents: list[_HereDocument] = []  # Opened on this line.
        self._in_test = False  # Between [[ and ]].
        self._in_let = False  # In a command whose arguments are arithmetic.

    def commands(self, closer: str | None) -> None:
        outer = self._in_test, self._in_let
        self._in_test = self._in_let = False
        depth = cases = 0
        while char := self._peek():
            if char == closer and (closer == "`" or not (depth or cases)):
                self._take(1)
                break
            starts_word = self.at == 0 or self.text[self.at - 1] in _WORD_BREAKS
            if starts_word and (keyword := self._keyword()):
                cases = max(cases + (keyword == "case") - (keyword == "esac"), 0)
            elif starts_word and char == "#":
                self._take(len(self.text[self.at :].partition("\n")[0]))
            elif starts_word and (element := _ASSIGNED_ELEMENT.match(self.text, self.at)):
                self._take(len(element[0]))
                self._arithmetic("[", "]")
            elif self._skip("(("):
                self._arithmetic("(", ")", depth=2)
            elif not (self._skip("<<<") or self._open_document() or self._word_part(Place.BARE)):
                depth = max(depth + (char == "(") - (char == ")"), 0)
                self._in_let &= char not in ";&|\n"
                self._take(1)
                if char == "\n":
                    self._read_documents()
        self._in_test, self._in_let = outer

    def expanding(self, closer: str | None) -> None:
        """The inside of double quotes, or the body of a here-document."""

        def piece() -> bool:
            if self._peek() == "\\" and PLACEHOLDER.match(self.text, self.at + 1):
                self.parts.append("\\")  # It is literal here, and must not escape our `$`.
                return False
            return self._escape() or self._hole(Place.DOUBLE_QUOTES) or self._expansion(bare=False)

        self._until(closer, piece)

    def _word_part(self, place: Place) -> bool:
        if self._skip("'"):
            self._until("'", lambda: self._hole(Place.SINGLE_QUOTES))
        elif self._skip("$'"):
            self._until("'", lambda: self._escape() or self._hole(Place.DOLLAR_QUOTES))
        else:
            return self._unquoted_part(place, bare=True)
        return True

    def _unquoted_part(self, place: Place, *, bare: bool) -> bool:
        if self._skip('"'):
            self.expanding('"')
            return True
        return self._escape() or self._hole(place) or self._expansion(bare=bare)

    def _expansion(self, *, bare: bool) -> bool:
        if self._skip("$(("):
            self._arithmetic("(", ")", depth=2)
        elif self._skip("$["):
            self._arithmetic("[", "]")
        elif self._skip("$("):
            self.commands(closer=")")
        elif self._skip("`"):
            self.commands(closer="`")
        elif self._skip("${"):
            self._parameter(bare=bare)
        else:
            return self._skip("$$")
        return True

    def _parameter(self, *, bare: bool) -> None:
        if name := _PARAMETER.match(self.text, self.at):
            self._take(len(name[0]))
        if self._skip("["):
            self._arithmetic("[", "]")
        if self._peek() == ":" and self.text[self.at + 1 : self.at + 2] not in "-=?+":
            self._arithmetic("{", "}")  # An offset and a length.
        elif bare:
            self._until("}", lambda: self._word_part(Place.BARE))
        else:
            self._until("}", lambda: self._unquoted_part(Place.BARE, bare=False))

    def _arithmetic(self, opener: str, closer: str, depth: int = 1) -> None:
        outer, self._in_let = self._in_let, True
        while depth and (char := self._peek()):
            if not self._word_part(Place.ARITHMETIC):
                depth += (char == opener) - (char == closer)
                self._take(1)
        self._in_let = outer

    def _keyword(self) -> str | None:
        found = _KEYWORD.match(self.text, self.at)
        if not found or (found[1] != "]]" and not _COMMAND_START.search(self._before())):
            return None
        word = found[1]
        if word in ("[[", "]]"):
            self._in_test = word == "[["
        elif word not in ("case", "esac"):
            self._in_let = True
        self._take(len(word))
        return word

    def _hole(self, place: Place) -> bool:
        found = PLACEHOLDER.match(self.text, self.at)
        if not found:
            return False
        before = self._before()
        is_compared = self._in_test and (
            _AFTER_COMPARISON.search(before) or _BEFORE_COMPARISON.match(self.text, found.end())
        )
        if self._in_let or is_compared:
            place = Place.ARITHMETIC
        around = f"{before}\0{self.text[found.end() : found.end() + 1]}"
        self.parts.append(Hole(found[1], place, self._is_body or bool(_MERGES.search(around))))
        self.at = found.end()
        return True

    def _open_document(self) -> bool:
        found = _HERE.match(self.text, self.at)
        if not found:
            return False
        delimiter = re.sub(r"""\\(.)|['"]""", r"\1", found[3])
        self.parts += [found[1], found[3]]
        self.at = found.end()
        quoted = delimiter != found[3]
        self._documents.append(
            _HereDocument(len(self.parts) - 1, delimiter, quoted, bool(found[2]))
        )
        return True

    def _read_documents(self) -> None:
        documents, self._documents = self._documents, []
        for document in documents:
            tabs = r"\t*" if document.strips_tabs else ""
            last_line = re.compile(rf"^{tabs}{re.escape(document.delimiter)}$|\Z", re.MULTILINE)
            end = last_line.search(self.text, self.at)
            assert end
            body, terminator = self.text[self.at : end.start()], end[0]
            self.at = end.end()
            if not document.quoted:
                _Scanner(body, self.parts, is_body=True).expanding(closer=None)
            elif PLACEHOLDER.search(body):
                terminator = self._unquote(document, body)
            else:
                self.parts.append(body)
            self.parts.append(terminator)
            self._skip("\n")

    def _unquote(self, document: _HereDocument, body: str) -> str:
        """No reference can stand in a quoted here-document, so write it as an unquoted one."""
        delimiter = "ORCH_END"
        while delimiter in body:
            delimiter += "_"
        self.parts[document.part] = delimiter
        for index, piece in enumerate(PLACEHOLDER.split(body)):
            if index % 2:
                self.parts.append(Hole(piece, Place.DOUBLE_QUOTES, by_reference=True))
            else:
                self.parts.append(re.sub(r"[\\$`]", r"\\\g<0>", piece))
        return delimiter if body.endswith("\n") else f"\n{delimiter}"

    def _until(self, closer: str | None, piece: Callable[[], bool]) -> None:
        """Go up to and past `closer`. What `piece` does not take is ordinary text."""
        while self._peek() and not (closer and self._skip(closer)):
            if not piece():
                self._take(1)

    def _escape(self) -> bool:
        return self._peek() == "\\" and self._skip(self.text[self.at : self.at + 2])

    def _before(self) -> str:
        return self.text[max(self.at - _LOOK, 0) : self.at]

    def _peek(self) -> str:
        return self.text[self.at : self.at + 1]

    def _skip(self, expected: str) -> bool:
        if not self.text.startswith(expected, self.at):
            return False
        self._take(len(expected))
        return True

    def _take(self, length: int) -> None:
        self.parts.append(self.text[self.at : self.at + length])
        self.at += length
