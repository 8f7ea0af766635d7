"""Masking the value in `name=value` or `name: value` when the name looks like a secret's."""

import re
from collections.abc import Sequence
from functools import lru_cache

MASK = b"[REDACTED]"
_CONTEXT_BYTES = 512  # More than a name and its separator can take.

# What follows the pattern word. A bare value runs to white space, or in JSON to the next entry.
# `tokenizer.py:12` is a place in a file, and no secret.
_AFTER_PATTERN = rb"""
    [\w-]{0,64}+ (?P<dotted> \. [\w.-]{0,64}+ )? (?P<in_json> \\?["'] )? [ \t]{0,8}+
    (?(in_json) [=:] | (?(dotted) = | [=:] ) ) [ \t]{0,64}+
    (?: \\" (?P<escaped> [^"\\\n]*+ )
      | " (?P<double> (?:[^"\\\n]|\\.|\\\Z)*+ )
      | ' (?P<single> [^'\n]*+ )
      | (?P<bare> (?(in_json) [^\s,}\]\\]*+ | (?:(?:bearer|basic|token)[ ]++)? \S*+ ) ) )
"""


class Redactor:
    """Masks one stream. It holds nothing back, yet a value that spans reads is masked whole."""

    def __init__(self, patterns: Sequence[str]) -> None:
        self._words, self._pattern = _compile(tuple(patterns))
        self._context = b""  # The end of what went before.
        self._masking = False  # Whether that end is within a value that has its mask already.

    def feed(self, data: bytes) -> bytes:
        text = self._context + data
        copied = len(self._context)
        kept_from = max(len(text) - _CONTEXT_BYTES, 0)
        was_masking, self._masking = self._masking, False
        pieces = []
        # Plain searches rule out most text many times faster than the pattern would.
        is_suspect = any(map(text.lower().__contains__, self._words))
        matches = self._pattern.finditer(text) if is_suspect else ()
        for match in matches:
            start, end = match.span(match.lastgroup or 0)
            if end > max(start, copied):
                if not (was_masking and start < copied):
                    pieces += [text[copied:start], MASK]
                copied = end
            if text[end:] in (b"", b"\\"):  # The value may go on in the next read.
                self._masking = start < end
                self._context = text[match.start() : start] + _shortened(text[start:])
                break
            kept_from = max(kept_from, end)
        else:
            self._context = text[kept_from:]
        return b"".join([*pieces, text[copied:]])


def redact(text: str, patterns: Sequence[str]) -> str:
    return Redactor(patterns).feed(text.encode()).decode(errors="replace")


def _shortened(value: bytes) -> bytes:
    """Enough of an unfinished value to tell where it ends."""
    if len(value) <= _CONTEXT_BYTES:
        return value
    backslashes = len(value) - len(value.rstrip(b"\\"))
    return b"x" + b"\\" * (backslashes % 2)


@lru_cache(maxsize=64)
def _compile(patterns: tuple[str, ...]) -> tuple[list[bytes], re.Pattern[bytes]]:
    spellings = {each for word in patterns for each in (word, word.replace("_", "-"))}
    words = sorted(word.encode().lower() for word in spellings if word)
    names = b"|".join(map(re.escape, words))
    return words, re.compile(b"(?:%s)%s" % (names, _AFTER_PATTERN), re.IGNORECASE | re.VERBOSE)
