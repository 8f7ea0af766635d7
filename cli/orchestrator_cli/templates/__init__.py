"""The manifests of `init --template`, which are the YAML files beside this one.

A line `# include NAME` stands for `parts/NAME.yaml`, at its own indentation. `__NAME__` stands for
a value. A line whose value is None is left out, with the comment above it.
"""

import json
import re
import textwrap
from collections.abc import Mapping, Sequence
from pathlib import Path

# Each with the `--goal` that it needs.
GOALS = {
    "fix-tests": None,
    "plan-implement-review": "What to build",
    "qa-loop": None,
    "best-of-n": "What to build",
    "issue-to-pr": "Fix #123",
}

_HERE = Path(__file__).parent


def render(name: str, values: Mapping[str, str | None]) -> str:
    """`values` are YAML already."""
    text = _read(f"{name}.yaml")
    for key in (key for key, value in values.items() if value is None):
        text = re.sub(rf"^(?: *#.*\n)*.*__{key.upper()}__.*\n", "", text, flags=re.M)
    return re.sub(r"__([A-Z_]+)__", lambda found: str(values[found[1].lower()]), text)


def scalar(text: str) -> str:
    """Bare where that cannot be taken for anything else."""
    is_plain = re.fullmatch(r"[A-Za-z][ \w./=-]*[\w.]", text, re.ASCII)
    is_word = text.lower() in ("true", "false", "null")
    return text if is_plain and not is_word else json.dumps(text, ensure_ascii=False)


def sequence(texts: Sequence[str]) -> str:
    return f"[{', '.join(map(json.dumps, texts))}]"


def script(commands: Sequence[str]) -> str:
    """For a field of `spec`."""
    return "|\n" + textwrap.indent(" &&\n".join(commands), "    ")


def _read(path: str) -> str:
    def part(found: re.Match[str]) -> str:
        return textwrap.indent(_read(f"parts/{found[2]}.yaml"), found[1])

    return re.sub(r"^( *)# include (\S+)\n", part, (_HERE / path).read_text("utf-8"), flags=re.M)
