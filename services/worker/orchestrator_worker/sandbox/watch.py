"""A slot's side of a sandbox: starting bubblewrap, and watching what runs inside."""

import os
from contextlib import suppress
from typing import NamedTuple

from orchestrator_worker.processes import MARK_VARIABLE

SAMPLE_SECS = 0.1
NOT_SET_UP = "not_set_up"

_PAGE_BYTES = os.sysconf("SC_PAGE_SIZE")


class Confinement(NamedTuple):
    bwrap: str
    options: list[bytes]
    scratch: list[bytes]  # The directories whose files are held in memory.
    max_memory_mb: int | None
    max_processes: int | None


class Watch:
    def __init__(self, confinement: Confinement) -> None:
        self._confinement = confinement
        self.has_limits = bool(confinement.max_memory_mb or confinement.max_processes)
        self._status = os.memfd_create("status", 0)
        self._options = os.memfd_create("options", 0)

    def command(
        self, argv: list[bytes], env: dict[bytes, bytes]
    ) -> tuple[list[bytes], dict[bytes, bytes]]:
        """Bubblewrap's line and environment. The command's environment goes in a file.

        In bubblewrap's own, `LD_PRELOAD` would act on the host. On its line, `ps` would show it.
        """
        words = [*self._confinement.options]
        for name, value in env.items():
            words += (b"--setenv", name, value)
        if any(b"\0" in word for word in words):
            raise ValueError("embedded null byte")
        os.pwrite(self._options, b"\0".join(words) + b"\0", 0)
        own = f"--args {self._options} --json-status-fd {self._status} --".encode().split()
        mark = {name: env[name] for name in [MARK_VARIABLE.encode()] if name in env}
        return [os.fsencode(self._confinement.bwrap), *own, *argv], mark

    def excess(self, bwrap: int) -> str | None:
        """The limit that its processes together are over."""
        limits, pids = self._confinement, inside(bwrap)
        if limits.max_processes and len(pids) > limits.max_processes:
            return "processes_limit_exceeded"
        if limits.max_memory_mb and pids:
            room = (limits.max_memory_mb << 20) - sum(_in_files(pids[0], e) for e in limits.scratch)
            # The quick count has shared pages once for each process.
            if sum(map(_resident, pids)) > room and sum(map(_share, pids)) > room:
                return "memory_limit_exceeded"
        return None

    def close(self) -> bool:
        """Say whether the command ran. Bubblewrap's own failure exits with 1, as commands do."""
        has_run = b'"exit-code"' in os.pread(self._status, 4096, 0)
        os.close(self._status)
        os.close(self._options)
        return has_run


def inside(bwrap: int) -> list[int]:
    """The step's processes, less bubblewrap's two: our child, and the first inside."""
    ours = _children(os.getpid())  # The second becomes our child when the other ends.
    firsts = [pid for pid in ours if pid != bwrap] + (_children(bwrap) if bwrap in ours else [])
    found = [pid for first in firsts for pid in _children(first)]
    for pid in found:  # It grows as it is read.
        found += _children(pid)
    return found


def _children(pid: int) -> list[int]:
    found: list[int] = []
    with suppress(OSError):
        for thread in os.listdir(f"/proc/{pid}/task"):
            found += map(int, _read(f"/proc/{pid}/task/{thread}/children").split())
    return found


def _resident(pid: int) -> int:
    counts = _read(f"/proc/{pid}/statm").split()
    return int(counts[1]) * _PAGE_BYTES if counts else 0


def _share(pid: int) -> int:
    """Its part of the memory that no file on disk backs."""
    lines = (line.split() for line in _read(f"/proc/{pid}/smaps_rollup").splitlines())
    parts = [int(line[1]) << 10 for line in lines if line[0] in (b"Pss_Anon:", b"Pss_Shmem:")]
    return sum(parts) if parts else _resident(pid)


def _in_files(pid: int, directory: bytes) -> int:
    with suppress(OSError):
        usage = os.statvfs(b"/proc/%d/root%s" % (pid, directory))
        return (usage.f_blocks - usage.f_bfree) * usage.f_frsize
    return 0


def _read(path: str) -> bytes:
    with suppress(OSError), open(path, "rb", buffering=0) as file:
        return file.readall()
    return b""
