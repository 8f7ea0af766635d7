"""Files that only their owner reads, and that are whole and on disk once they are written."""

import os
import tempfile
from pathlib import Path


def write(path: Path, *parts: bytes) -> None:
    _make_directory(path.parent)
    descriptor, draft = tempfile.mkstemp(prefix=".draft-", dir=path.parent)
    try:
        with open(descriptor, "wb") as file:
            file.writelines(parts)
            file.flush()
            os.fsync(descriptor)
        os.replace(draft, path)
    except OSError:
        Path(draft).unlink(missing_ok=True)
        raise
    sync(path.parent)


def key_at(path: Path) -> bytes:
    """Read a 256-bit key, which is made if the file is not there."""
    if not path.exists():
        write(path, os.urandom(32))
    return path.read_bytes()


def sync(directory: Path) -> None:
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _make_directory(path: Path) -> None:
    if not path.is_dir():
        _make_directory(path.parent)
        path.mkdir(mode=0o700, exist_ok=True)
        sync(path.parent)
