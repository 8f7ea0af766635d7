"""A sandbox's file system. Each path has a kind, and the deepest that covers a file decides."""

import errno
import os
from collections.abc import Iterator
from typing import Literal, NamedTuple

# `scratch` is empty and takes writes, which are thrown away. `hidden` is empty and takes none.
Kind = Literal["read", "write", "scratch", "hidden"]

_EMPTY = ("scratch", "hidden")
_MOST_LINKS = 40


class Trail(NamedTuple):
    """Where a path leads, and the symbolic links on the way, each with its text."""

    real: str
    links: tuple[tuple[str, str], ...] = ()


def follow(path: str) -> Trail:
    real, rest, links = "/", path.split("/")[::-1], list[tuple[str, str]]()
    while rest:
        step = os.path.normpath(os.path.join(real, rest.pop()))
        try:
            text = os.readlink(step)
        except OSError:
            real = step
            continue
        links.append((step, text))
        if len(links) > _MOST_LINKS:
            raise OSError(errno.ELOOP, os.strerror(errno.ELOOP), path)
        real = "/" if text.startswith("/") else real
        rest += text.split("/")[::-1]
    return Trail(real, tuple(links))


def is_under(path: str, directory: str) -> bool:
    return f"{path}/".startswith(f"{directory.rstrip('/')}/")


def above(path: str) -> Iterator[str]:
    """A path and its parents, nearest first."""
    while path:
        yield path
        path = path.rpartition("/")[0]
    yield "/"


class Mounts:
    def __init__(self, root: Kind) -> None:
        self._kinds: dict[str, Kind] = {"/": root}
        self._links: dict[str, str] = {}
        self._sources: dict[str, str] = {}
        self._pinned: set[str] = set()

    def kind_at(self, path: str) -> Kind:
        return self._kinds[self._mount_of(path)]

    def of_kind(self, kind: Kind) -> list[str]:
        return [path for path, its in self._kinds.items() if its == kind]

    def set(self, trail: Trail, kind: Kind) -> None:
        self._kinds[trail.real] = kind
        self._links.update(trail.links)

    def reveal(self, trail: Trail) -> None:
        """Let it be read, if it lies in an emptied directory and is not that directory."""
        self._links.update(trail.links)
        if self.kind_at(trail.real) in _EMPTY:
            self._kinds.setdefault(trail.real, "read")

    def guard(self, path: str) -> None:
        """Keep it from being written, unless it was itself made writable."""
        if self.kind_at(path) == "write":
            self._kinds.setdefault(path, "read")

    def pin(self, path: str) -> None:
        """Keep its parents from being renamed, which would free its name for another file."""
        parent = path.rpartition("/")[0]
        mount = self._mount_of(parent)
        if mount != "/" and self._kinds[mount] == "write":
            self._pinned.update(each for each in above(parent) if len(each) > len(mount))

    def substitute(self, path: str, source: str, kind: Kind = "write") -> None:
        self._kinds[path], self._sources[path] = kind, source

    def options(self) -> list[str]:
        is_open = self._kinds["/"] == "write"
        options = ["--bind" if is_open else "--ro-bind", "/", "/", "--dev", "/dev"]
        # For root, kernel settings would be writable without any capability.
        options += ["--proc", "/proc", "--ro-bind", "/proc/sys", "/proc/sys"]
        options += ["--ro-bind", "/sys", "/sys"] * is_open
        for path in sorted((self._kinds.keys() | self._pinned) - {"/"}):
            kind, source = self.kind_at(path), self._sources.get(path, path)
            if kind in _EMPTY:
                options += ["--tmpfs", path]
            elif (
                kind != self.kind_at(os.path.dirname(path))
                or path in self._pinned
                or source != path
            ):
                options += ["--bind-try" if kind == "write" else "--ro-bind-try", source, path]
        for link, text in self._links.items():
            if self.kind_at(link) in _EMPTY:
                options += ["--symlink", text, link]
        for path in self.of_kind("hidden"):
            options += ["--remount-ro", path]
        return options

    def _mount_of(self, path: str) -> str:
        while path not in self._kinds:
            path = path.rpartition("/")[0] or "/"
        return path
