"""Finding JSON in what a program printed."""

import json
import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Any

_OPENING = re.compile(r"""\{\s*["}]|\[\s*(?:[-\d"{\[\]]|true|false|null)""")
_STRING_OR_WORD = re.compile(r'"(?:[^"\\\n]|\\.)*+"?|(?<![\w.])[A-Za-z_][\w./-]*')
_DECODER = json.JSONDecoder()


def parse(text: str) -> Any:
    """The value, or None if the text is not JSON."""
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None


def result_text(stdout: str) -> str | None:
    """The `result` of the last line that is a `"type": "result"` object."""
    for line in reversed(stdout.split("\n")) if '"result"' in stdout else ():
        found = parse(line) if '"result"' in line else None
        if isinstance(found, dict) and found.get("type") == "result":
            return clean(found["result"]) if isinstance(found.get("result"), str) else None
    return None


def result_object(text: str) -> dict[str, Any] | None:
    """The text as a JSON object; else its last fenced block that is one; else its last line."""
    if "{" not in text:
        return None
    for candidate in (text, *reversed(_fenced(text)), *reversed(text.split("\n"))):
        if candidate.lstrip().startswith("{") and isinstance(found := parse(candidate), dict):
            return found
    return None


def extract(text: str, path: str) -> str | None:
    """The value at `path` in the first candidate that has it: a string as it is, else as JSON."""
    return next(map(_as_text, _values(_candidates(text), path)), None)


def extract_array(text: str, path: str) -> list[Any] | None:
    return next((each for each in _values(_candidates(text), path) if isinstance(each, list)), None)


def field(element: Any, path: str) -> str | None:
    """As `extract`, in a value that is parsed already. A null is no value."""
    return next((_as_text(each) for each in _values([element], path) if each is not None), None)


def compact(value: Any) -> str:
    return clean(json.dumps(value, ensure_ascii=False, separators=(",", ":")))


def clean(text: str) -> str:
    """JSON can spell half of a surrogate pair, which nothing else can carry."""
    return text.encode(errors="replace").decode()


def _values(candidates: Iterable[Any], path: str) -> Iterator[Any]:
    query = _compile(path)
    for candidate in candidates:
        # The library would take a string for a document that is still to be parsed.
        is_container = isinstance(candidate, dict | list)
        if found := query.findall(candidate) if is_container else [candidate] * (path == "$"):
            yield found if "[*]" in path else found[0]


def _as_text(value: Any) -> str:
    return clean(value if isinstance(value, str) else compact(value))


def _candidates(text: str) -> Iterator[Any]:
    for attempt in range(2):
        if attempt:  # Models often leave keys and words unquoted.
            text = _STRING_OR_WORD.sub(_quoted, text)
        for block in (text, *_fenced(text)):
            found = parse(block)
            if found is not None and (not attempt or isinstance(found, dict | list)):
                yield found
        yield from _embedded(text)


def _quoted(match: re.Match[str]) -> str:
    word = match[0]
    return word if word[0] == '"' or word in ("true", "false", "null") else f'"{word}"'


def _fenced(text: str) -> list[str]:
    return [re.sub(r"\A[A-Za-z][\w-]*", "", block) for block in text.split("```")[1:-1:2]]


def _embedded(text: str) -> Iterator[Any]:
    """Each JSON object or array among other text, in time that is linear in its length."""
    budget, at = 32 * len(text) + 2**20, 0
    while budget > 0 and (opening := _OPENING.search(text, at)):
        start, at, window = opening.start(), opening.start() + 1, 128
        while True:
            # An error costs as much as the text before it, so decode a slice, and widen it.
            piece = text[start : start + window]
            budget -= len(piece)
            try:
                value, length = _DECODER.raw_decode(piece)
            except json.JSONDecodeError as error:
                ran_out = error.pos > len(piece) - 16 or error.msg.startswith("Unterminated")
                if ran_out and len(piece) == window:
                    window *= 8
                    continue
            except (ValueError, RecursionError):
                at = start + len(piece)
            else:
                at = start + length
                yield value
            break


@lru_cache(maxsize=1024)
def _compile(path: str) -> Any:
    import jsonpath  # Few steps need it.

    rooted = path if path.startswith("$") else f"$.{path}"
    # In brackets, a key may hold a dash or begin with a digit.
    return jsonpath.compile(re.sub(r"\['[^']*'\]|\.([\w-]+)", _bracketed, rooted))


def _bracketed(match: re.Match[str]) -> str:
    return f"['{match[1]}']" if match[1] else match[0]
