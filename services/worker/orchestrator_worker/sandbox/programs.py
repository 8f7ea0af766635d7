"""The files that the programs on PATH need, and those of our own `orchestrator` command."""

import os
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, lru_cache

from orchestrator_worker.sandbox.mounts import Trail, above, follow, is_under

_SYSTEM = ("/bin", "/sbin", "/usr/bin", "/usr/sbin")
# A directory with all of one of these is an installation, and holds nothing of the user's own.
_SIGNS = (("pyvenv.cfg",), ("conda-meta",), ("shims",), ("pkg/tool",), ("bin", "lib", "include"))
# By the name of a `bin`'s parent that does hold such things: the parts that programs need.
_PARTS = {".cargo": ("registry", "git", "../.rustup"), ".local": ("lib",), "go": ("pkg/mod",)}
_FRESH_SECS = 10


@cache
def own_files() -> list[Trail]:
    imported = sys.path if sys.flags.safe_path else sys.path[1:]  # Not where we were started.
    paths = {sys.prefix, sys.base_prefix, sys.executable, *filter(os.path.isabs, imported)}
    return [follow(path) for path in sorted(paths) if os.path.exists(path)]


def needed_by(search_path: str, changeable: list[str]) -> Iterator[Trail]:
    """A step could have made the links in `changeable`, so they may lead only to installations."""
    for directory in dict.fromkeys(filter(os.path.isabs, search_path.split(":"))):
        if directory not in _SYSTEM:
            with suppress(OSError):
                stamp = os.stat(directory).st_ctime_ns, time.monotonic() // _FRESH_SECS
                trail = _followed(directory, stamp)
                places = [trail.real, *(link for link, _ in trail.links)]
                is_trusted = not any(is_under(e, area) for e in places for area in changeable)
                yield from _needs(trail, is_trusted, stamp)


@lru_cache(maxsize=256)
def _followed(directory: str, _stamp: object) -> Trail:
    return follow(directory)


@lru_cache(maxsize=256)
def _needs(directory: Trail, is_trusted: bool, _stamp: object) -> list[Trail]:
    found, parent = [], os.path.dirname(directory.real)
    if root := _installation(directory.real):
        found.append(directory._replace(real=root))
    elif is_trusted:
        parts = (os.path.join(parent, part) for part in _PARTS.get(os.path.basename(parent), ()))
        found += [directory, *map(follow, filter(os.path.isdir, parts))]
    for program in _linked_programs(directory.real):
        if root := _installation(os.path.dirname(program.real)):
            found.append(program._replace(real=root))
            python = follow(f"{root}/bin/python")  # A tool in an environment of its own.
            if base := _installation(os.path.dirname(python.real)):
                found.append(python._replace(real=base))
        elif is_trusted:
            found.append(program)
    return sorted(set(found))


def _linked_programs(directory: str) -> Iterator[Trail]:
    for entry in list(os.scandir(directory)):
        with suppress(OSError):
            if entry.is_symlink() and entry.is_file() and os.access(entry, os.X_OK):
                yield follow(entry.path)


def _installation(directory: str) -> str | None:
    """The one that a directory of programs belongs to."""
    if modules := [each for each in above(directory) if each.endswith("/node_modules")]:
        return modules[-1]
    root, name = os.path.split(directory)
    if name not in ("bin", "sbin", "shims", "condabin") or os.path.basename(
        root
    ) in _PARTS.keys() - {"go"}:
        return None
    is_one = any(all(os.path.exists(f"{root}/{each}") for each in sign) for sign in _SIGNS)
    return root if is_one else None
