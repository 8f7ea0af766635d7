"""Masking known secrets, and the value in `name=value` when the name looks like a secret's."""

import json
import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import AnyStr

MASK = b"[REDACTED]"
_SHORTEST_SECRET = 4
_SHORTEST_LINE = 8
_MOST_HELD = 2**20  # Output that repeats a secret without end must still get through.
_CONTEXT_BYTES = 512  # More than a name and its separator can take.

# What follows the pattern word. A bare value runs to white space, or in JSON to the next entry.
# `tokenizer.py:12` is a place in a file, and no secret. Nor is the count `input_tokens`.
_AFTER_PATTERN = rb"""
    (?! (?<= put_token | max_token ) s )
    [\w-]{0,64}+ (?P<dotted> \. [\w.-]{0,64}+ )? (?P<in_json> \\?["'] )? [ \t]{0,8}+
    (?(in_json) [=:] | (?(dotted) = | [=:] ) ) [ \t]{0,64}+
    (?: \\" (?P<escaped> [^"\\\n]*+ )
      | " (?P<double> (?:[^"\\\n]|\\.|\\\Z)*+ )
      | ' (?P<single> [^'\n]*+ )
      | (?P<bare> (?(in_json) [^\s,}\]\\]*+ | (?:(?:bearer|basic|token)[ ]++)? \S*+ ) ) )
"""


class Redactor:
    """Masks one stream, however it is split. It holds back only what might begin a secret."""

    def __init__(self, patterns: Sequence[str], secrets: Sequence[str] = ()) -> None:
        self._words, self._pattern = _compile(tuple(patterns))
        self._context = b""  # The end of what went before.
        self._masking = False  # Whether that end is within a value that has its mask already.
        self._secrets = _encoded_spellings(tuple(secrets)) if secrets else ()
        self._held = b""
        self._covered = 0  # How much of what is held lies within a secret that has its mask.

    def feed(self, data: bytes) -> bytes:
        if not self._secrets:
            return self._mask_named(data)
        text = self._held + data
        return self._release(text, min(_unfinished_at(text, each) for each in self._secrets))

    def flush(self) -> bytes:
        """What is still held at the end of the stream."""
        return self._release(self._held, len(self._held)) if self._held else b""

    def _release(self, text: bytes, count: int) -> bytes:
        """Mask the first `count` bytes, and hold the rest.

        Names are sought in the secrets too, or the secret `password` would bare `password=x`.
        """
        pieces = []
        seen, covered = 0, self._covered
        for start, end in _occurrences(text, self._secrets, before=count):
            if start >= covered:
                self._mask_named(text[seen:covered])
                pieces.append(self._mask_named(text[covered:start]))
                pieces.append(b"" if self._masking else MASK)
                seen = start
            covered = max(covered, end)
        self._mask_named(text[seen : min(covered, count)])
        pieces.append(self._mask_named(text[covered:count]))
        self._held, self._covered = text[count:], max(covered - count, 0)
        return b"".join(pieces)

    def _mask_named(self, data: bytes) -> bytes:
        if not data:
            return data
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


def redact(text: str, patterns: Sequence[str], secrets: Sequence[str] = ()) -> str:
    redactor = Redactor(patterns, secrets)
    return (redactor.feed(text.encode()) + redactor.flush()).decode(errors="replace")


def hide(text: AnyStr, secrets: Sequence[str]) -> AnyStr:
    """Mask the secrets alone, and leave `token=...` as it is."""
    if not secrets:
        return text
    if isinstance(text, str):
        mask, spellings = MASK.decode(), _spellings(tuple(secrets))
    else:
        mask, spellings = MASK, _encoded_spellings(tuple(secrets))
    pieces: list[AnyStr] = []
    covered = 0
    for start, end in _occurrences(text, spellings, before=len(text)):
        if start >= covered:
            pieces.append(text[covered:start])
        covered = max(covered, end)
    pieces.append(text[covered:])
    return mask.join(pieces)


def settled(text: bytes, secrets: Sequence[str]) -> int:
    """How much of a stream's next bytes can be masked without knowing what follows."""
    spellings = _encoded_spellings(tuple(secrets))
    count = min((_unfinished_at(text, each) for each in spellings), default=len(text))
    for start, end in reversed(_occurrences(text, spellings, count) if count < len(text) else []):
        if start < count < end and len(text) - start < _MOST_HELD:
            count = start
    return count


def _occurrences(text: AnyStr, secrets: Sequence[AnyStr], before: int) -> list[tuple[int, int]]:
    """The spans of the secrets that start before a position, in order. They may overlap."""

    def spans(secret: AnyStr) -> Iterator[tuple[int, int]]:
        size = len(secret)
        limit = before + size - 1
        start = text.find(secret, 0, limit)
        while start >= 0:
            yield start, start + size
            # Of those that overlap this one, the last covers the others.
            overlapping = text.rfind(secret, start + 1, min(start + 2 * size - 1, limit))
            start = overlapping if overlapping >= 0 else text.find(secret, start + size, limit)

    return sorted(span for secret in secrets if secret in text for span in spans(secret))


def _unfinished_at(text: bytes, secret: bytes) -> int:
    """Where the longest end of `text` starts that more bytes could make into the secret."""
    start = text.find(secret[0], max(len(text) - len(secret) + 1, 0))
    while start >= 0 and not secret.startswith(text[start:]):
        start = text.find(secret[0], start + 1)
    return len(text) if start < 0 else start


@lru_cache(maxsize=64)
def _spellings(secrets: tuple[str, ...]) -> tuple[str, ...]:
    """Each secret, also without the white space around it, in JSON, and in JSON within JSON.

    So are its longer lines, since a diff or an unquoted `echo` changes what stands between them.
    """
    plain = {each for secret in secrets for each in (secret, secret.strip())}
    found = {each for each in plain if len(each) >= _SHORTEST_SECRET}
    lines = (line.strip() for secret in secrets for line in secret.splitlines())
    found |= {line for line in lines if len(line) >= _SHORTEST_LINE}
    for _ in range(2):
        found |= {
            json.dumps(each, ensure_ascii=is_ascii)[1:-1]
            for each in found
            for is_ascii in (True, False)
        }
    return tuple(found)


@lru_cache(maxsize=64)
def _encoded_spellings(secrets: tuple[str, ...]) -> tuple[bytes, ...]:
    return tuple(each.encode(errors="surrogateescape") for each in _spellings(secrets))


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
