"""Private, durable files, in trees that may change while they are read."""

import errno
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from orchestrator_bus.errors import Code, OrchestratorError


def sync(path: str | Path) -> None:
    """Put a file's contents, or a directory's names, on the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def sync_tree(root: Path) -> None:
    for entry in _walk(root):
        sync(entry.path)
    sync(root)


def make_directory(path: Path) -> None:
    """Make it and its missing parents, each private and on the disk."""
    if not path.is_dir():
        make_directory(path.parent)
        path.mkdir(mode=0o700, exist_ok=True)
        sync(path.parent)


def copy_tree(source: Path, target: Path) -> None:
    """Make a private copy, if there is a source. What vanishes meanwhile is left out."""
    if not source.is_dir():
        return
    make_directory(target)
    for entry in _walk(source):
        copy = target / Path(entry.path).relative_to(source)
        if entry.is_dir():
            copy.mkdir(mode=0o700)
            continue
        try:
            shutil.copyfile(entry.path, copy)
            copy.chmod(0o600)
        except FileNotFoundError as error:
            if error.filename != entry.path:
                raise


def tree_size(root: Path) -> int:
    return sum(file_size(entry.path) for entry in _walk(root) if entry.is_file())


def file_size(path: str | Path) -> int:
    with suppress(FileNotFoundError):
        return os.stat(path).st_size
    return 0


@contextmanager
def explained(action: str) -> Iterator[None]:
    """Turn a failure of the file system into an error that a user can act on."""
    try:
        yield
    except OSError as error:
        is_full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        raise OrchestratorError(
            Code.RESOURCE_EXHAUSTED if is_full else Code.INVALID_ARGUMENT,
            f"cannot {action}: {error}",
            "Free some space there." if is_full else "Check the path and its permissions.",
        ) from None


def _walk(directory: str | Path) -> Iterator[os.DirEntry[str]]:
    """Files and directories, each directory before what it holds."""
    try:
        entries = list(os.scandir(directory))
    except (FileNotFoundError, NotADirectoryError):
        return
    for entry in entries:
        if entry.is_dir():
            yield entry
            yield from _walk(entry.path)
        elif entry.is_file():
            yield entry
