"""File locks. The kernel releases them however their holder dies, so they never go stale."""

import fcntl
import os
import time
from pathlib import Path


def acquire(path: Path, *, patience: float) -> int | None:
    """Return a descriptor that holds the lock, or None if another kept it for `patience` secs."""
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
    give_up = time.monotonic() + patience
    while not _try_lock(descriptor, fcntl.LOCK_EX):
        if time.monotonic() >= give_up:
            os.close(descriptor)
            return None
        time.sleep(0.01)
    return descriptor


def running_pid(pid_file: Path) -> int | None:
    """The id in a PID file, provided that the process which wrote it still holds its lock."""
    try:
        with open(pid_file) as file:
            text = "" if _try_lock(file.fileno(), fcntl.LOCK_SH) else file.read().strip()
    except (FileNotFoundError, NotADirectoryError):
        return None
    return int(text) if text else None


def _try_lock(descriptor: int, mode: int) -> bool:
    try:
        fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
