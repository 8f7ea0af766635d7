"""Finding out from a project's files how it is set up, and how it runs its tests.

The command line imports this too, so it keeps to the standard library.
"""

import json
import re
import shlex
import tomllib
from collections.abc import Callable, Container
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

_MAKE_TARGET = re.compile(r"^(?:[^\s#:=][^#:=\n]*[ \t])?test(?:[ \t][^#:=\n]*)?:(?!:*=)", re.M)
_TEST_NAMES = ("test", "tests", "testing")
_REQUIREMENTS = ("requirements[-_]{}.txt", "{}[-_]requirements.txt", "requirements/{}.txt")
_PIP = ".venv/bin/pip install --quiet --disable-pip-version-check"


class Toolchain(NamedTuple):
    test: str | None = None
    setup: tuple[str, ...] = ()  # Commands that make a new worktree ready for the tests.
    caches: tuple[str, ...] = ()  # What those leave under HOME for the tests to read.
    is_guess: bool = False  # Projects in other languages have such files too.


@dataclass(frozen=True)
class _Files:
    directory: Path
    only: Container[str] | None

    def find(self, *patterns: str) -> list[str]:
        paths = (path for each in patterns for path in sorted(self.directory.glob(each)))
        names = (str(path.relative_to(self.directory)) for path in paths if path.is_file())
        return [name for name in names if self.only is None or name in self.only]

    def read(self, name: str) -> str:
        return (self.directory / name).read_text("utf-8-sig", "replace") if self.find(name) else ""

    def table(self, name: str, parse: Callable[[str], Any], *keys: str) -> dict[str, Any]:
        """Empty if the file is broken, which its own tool will explain better than we could."""
        with suppress(ValueError, LookupError, TypeError):
            found = parse(self.read(name))
            for key in keys:
                found = found[key]
            return dict(found)
        return {}

    def pyproject(self, *keys: str) -> dict[str, Any]:
        return self.table("pyproject.toml", tomllib.loads, *keys)


def detect(directory: Path, only: Container[str] | None = None) -> Toolchain:
    """`only` has the relative paths that count, if not all do."""
    files = _Files(directory, only)
    found = [each for kind in (_python, _cargo, _go, _node) if (each := kind(files))]
    found.sort(key=lambda each: (not each.test, each.is_guess))
    makefiles = files.find("GNUmakefile", "makefile", "Makefile")
    if any(_MAKE_TARGET.search(files.read(name)) for name in makefiles):
        used = [each for each in found if not each.is_guess] or found
        setup = tuple(command for each in used for command in each.setup)
        return Toolchain("make test", setup, tuple(path for each in used for path in each.caches))
    return found[0] if found else Toolchain()


def _python(files: _Files) -> Toolchain | None:
    is_package = bool(
        files.pyproject("project")
        or files.pyproject("build-system")
        or files.find("setup.py")
        or "[options]" in files.read("setup.cfg")
    )
    is_sure = is_package or files.find("pytest.ini") or files.pyproject("tool", "pytest")
    signs = "pyproject.toml", "requirements*.txt", "test_*.py", "test*/test_*.py", "conftest.py"
    if not (is_sure or files.find(*signs)):
        return None
    # Nothing installs such sources, so the tests would not find them.
    path = "PYTHONPATH=src " if not is_package and files.find("src/*.py", "src/*/*.py") else ""
    uses_uv = files.pyproject("project") and (
        files.find("uv.lock") or files.pyproject("tool", "uv")
    )
    setup = _uv_setup(files) if uses_uv else _pip_setup(files, is_package)
    return Toolchain(f"{path}python3 -m pytest -q", setup, is_guess=not is_sure)


def _uv_setup(files: _Files) -> tuple[str, ...]:
    extras, groups = _extras_and_groups(files)
    wanted = [*(f"--extra {name}" for name in extras), *(f"--group {name}" for name in groups)]
    # Through its usual hard links, a sandboxed step could change the user's own cache.
    options = "--quiet --link-mode copy"
    return " ".join(["uv sync", options, *wanted]), f"uv pip install {options} pytest"


def _pip_setup(files: _Files, is_package: bool) -> tuple[str, ...]:
    extras, groups = _extras_and_groups(files)
    lists = files.find("requirements.txt", "requirements/base.txt", "test*/requirements.txt")
    for names in (_TEST_NAMES, ["dev"]):
        if more := files.find(*(each.format(name) for name in names for each in _REQUIREMENTS)):
            lists += more
            break
    package = ["-e", f".[{','.join(extras)}]" if extras else "."] if is_package else []
    installs = [
        ["pip>=25.1"] if groups else [],  # The first to know of groups.
        # By themselves, since pip takes nothing without a hash together with those that have one.
        [word for name in lists for word in ("-r", name)],
        [*package, *(word for name in groups for word in ("--group", name)), "pytest"],
    ]
    return "python3 -m venv .venv", *(f"{_PIP} {shlex.join(each)}" for each in installs if each)


def _extras_and_groups(files: _Files) -> tuple[list[str], list[str]]:
    """Those that are meant for tests, or else for development."""
    config = files.read("setup.cfg").partition("[options.extras_require]")[2].partition("\n[")[0]
    script = files.read("setup.py").partition("extras_require")[2]
    extras = {
        *files.pyproject("project", "optional-dependencies"),
        *files.pyproject("tool", "setuptools", "dynamic", "optional-dependencies"),
        *re.findall(r"^(\w+) *=", config, re.M),
        *re.findall(r"""["'](\w+)["'] *:""", script),
    }
    groups = files.pyproject("dependency-groups")
    names = _TEST_NAMES if {*extras, *groups}.intersection(_TEST_NAMES) else ("dev",)
    return [name for name in names if name in extras], [name for name in names if name in groups]


def _cargo(files: _Files) -> Toolchain | None:
    caches = "~/.cargo/registry", "~/.cargo/git", "~/.cargo/config.toml", "~/.rustup"
    return Toolchain("cargo test", ("cargo fetch",), caches) if files.find("Cargo.toml") else None


def _go(files: _Files) -> Toolchain | None:
    found = Toolchain("go test ./...", ("go mod download",), ("~/go/pkg/mod",))
    return found if files.find("go.mod") else None


def _node(files: _Files) -> Toolchain | None:
    if not files.find("package.json"):
        return None
    named = str(files.table("package.json", json.loads).get("packageManager"))
    caches: tuple[str, ...] = ("~/.cache/node/corepack",)
    if named.startswith("pnpm@") or files.find("pnpm-lock.yaml"):
        # Through its usual hard links, a sandboxed step could change the user's own store.
        manager, setup = "pnpm", "pnpm install --package-import-method clone-or-copy"
    elif named.startswith("yarn@") or files.find("yarn.lock"):
        manager, setup, caches = "yarn", "yarn install", (*caches, "~/.yarn/berry")
    else:
        is_locked = files.find("package-lock.json", "npm-shrinkwrap.json")
        manager, setup, caches = "npm", "npm ci" if is_locked else "npm install", ()
    script = files.table("package.json", json.loads, "scripts").get("test")
    has_tests = script and "no test specified" not in str(script)  # What `npm init` writes.
    return Toolchain(f"{manager} test" if has_tests else None, (setup,), caches)
