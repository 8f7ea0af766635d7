"""Which values of a dotenv file are worth hiding, and which must stay out of a commit."""

import fnmatch
import io
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

_FILE_NAMES = (".env", ".env.*", ".env-*", "*.env", ".envrc", ".flaskenv", ".dev.vars")
_SECRET_NAME = re.compile(r"pass|pwd|secret|token|key|credential|auth|salt", re.IGNORECASE)
_URL_PASSWORD = re.compile(r"://[^/:@\s]*:([^/@\s]+)@")
# A word, a number, or an address on this machine: code has its own reasons to hold one.
_COMMONPLACE = re.compile(
    r"[A-Za-z][a-z]{,15}|[\d.]{,15}|(\w+://)?(localhost|127\.0\.0\.1)(:\d+)?[\w/]{,20}"
)
# Masking a shorter one, such as `true` or `8080`, would shred the logs.
_SHORTEST, _SHORTEST_IF_NAMED_SECRET = 8, 6


class Secret(NamedTuple):
    name: str
    value: str
    is_telling: bool  # Whether a file that holds it must have got it from here.


def secrets_in(file: Path) -> Iterator[Secret]:
    if not any(fnmatch.fnmatch(file.name, each) for each in _FILE_NAMES):
        return
    from dotenv.parser import parse_stream  # Unlike `dotenv_values`, it keeps a name's every value.

    text = file.read_text("utf-8-sig", errors="surrogateescape")
    for name, value, *_ in parse_stream(io.StringIO(text)):
        if not (name and value):
            continue
        is_named = bool(_SECRET_NAME.search(name))
        passwords = ((each, True) for each in _URL_PASSWORD.findall(value))
        for each, is_secret in ((value, is_named), *passwords):
            if len(each) >= (_SHORTEST_IF_NAMED_SECRET if is_secret else _SHORTEST):
                yield Secret(name, each, is_secret or not _COMMONPLACE.fullmatch(each))
