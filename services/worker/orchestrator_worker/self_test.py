"""Finding out how a project runs its tests."""

import re
from pathlib import Path

_MAKE_TARGET = re.compile(rb"^(?:[^\s#:=][^#:=\n]*[ \t])?test(?:[ \t][^#:=\n]*)?:(?!:*=)", re.M)
_COMMANDS = {
    "pyproject.toml": "python3 -m pytest -q",
    "pytest.ini": "python3 -m pytest -q",
    "Cargo.toml": "cargo test",
    "go.mod": "go test ./...",
    "package.json": "npm test",
}


def detect_test_command(directory: Path) -> str | None:
    for name in ("GNUmakefile", "makefile", "Makefile"):
        if (directory / name).is_file() and _MAKE_TARGET.search((directory / name).read_bytes()):
            return "make test"
    return next(
        (command for name, command in _COMMANDS.items() if (directory / name).is_file()), None
    )
