"""Relative paths as git writes them: with `/` between names, and none at either end."""

import os
from collections.abc import Container, Iterator, Sequence

Stamp = tuple[int, int, int, int]


def parents(path: str) -> Iterator[str]:
    """The directories above a path, nearest first."""
    while path := path.rpartition("/")[0]:
        yield path


def is_within(path: str, others: Container[str]) -> bool:
    return path in others or any(parent in others for parent in parents(path))


def spared_paths(work_dir: str, spared: Sequence[str]) -> set[str]:
    """Each directory as it is spelled, and as links resolve it. The workspace is never one."""
    root = os.path.realpath(work_dir)
    spelled = [os.path.join(root, each) for each in spared]
    resolved = [os.path.realpath(each) for each in spelled if not os.path.isfile(each)]
    found = {os.path.relpath(each, root) for each in spelled + resolved}
    return {each for each in found if each.partition("/")[0] not in (".", "..")}


def stamp(status: os.stat_result) -> Stamp:
    """What every write to a file changes, even one that sets its time back."""
    return status.st_ctime_ns, status.st_mtime_ns, status.st_size, status.st_ino


def printable(path: str) -> str:
    """A name that is not UTF-8 cannot cross the bus, so its odd bytes are written as `\\xff`."""
    return os.fsencode(path).decode(errors="backslashreplace")
