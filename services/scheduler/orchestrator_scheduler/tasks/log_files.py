"""The files that hold what runs printed: one per run and stream, indexed by the `logs` table."""

import asyncio
import os
import shutil
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from orchestrator_bus.errors import Code, OrchestratorError
from orchestrator_bus.operations.workers import Chunk
from orchestrator_core.storage.files import sync


class LogFiles:
    def __init__(self, root: Path) -> None:
        self._root = root
        self._put_off: list[str] | None = None  # The removals that wait for a backup.

    def path(self, task_id: str, run_id: str, stream: str) -> Path:
        return self._root / task_id / f"{run_id}.{stream}"

    def write(self, task_id: str, run_id: str, chunks: list[Chunk]) -> None:
        """Write at the given offsets, so that a repeat changes nothing, and sync."""
        try:
            for stream in {chunk.stream for chunk in chunks}:
                path = self.path(task_id, run_id, stream)
                _write(path, [chunk for chunk in chunks if chunk.stream == stream])
        except OSError as error:
            raise OrchestratorError(
                Code.SIDE_EFFECT_UNAVAILABLE,
                f"cannot write the log of run {run_id}: {error.strerror}",
                f"Free some space for {self._root}.",
            ) from error

    def read(self, task_id: str, run_id: str, stream: str, start: int, size: int) -> bytes:
        path = self.path(task_id, run_id, stream)
        try:
            with path.open("rb") as file:
                return os.pread(file.fileno(), size, start)
        except FileNotFoundError:
            return b"" if start else f"[the log file {path} is gone]\n".encode()

    def remove(self, task_id: str) -> None:
        if (put_off := self._put_off) is not None:
            put_off.append(task_id)
        else:
            shutil.rmtree(self._root / task_id, ignore_errors=True)

    @asynccontextmanager
    async def kept(self) -> AsyncIterator[None]:
        """Keep the files of tasks that are deleted meanwhile, until the end."""
        put_off = self._put_off = []
        try:
            yield
        finally:
            self._put_off = None
            for task_id in put_off:
                await asyncio.to_thread(self.remove, task_id)

    def names(self, task_id: str) -> list[str]:
        with suppress(FileNotFoundError):
            return os.listdir(self._root / task_id)
        return []

    def expire(self, task_id: str, names: list[str], kept_runs: set[str]) -> list[int]:
        """Remove the named files, except those of some runs, and return their sizes."""
        sizes = []
        for name in names:
            if name.rpartition(".")[0] not in kept_runs:
                with suppress(FileNotFoundError):
                    size = (path := self._root / task_id / name).stat().st_size
                    path.unlink()
                    sizes.append(size)
        return sizes

    def remove_if_empty(self, task_id: str) -> None:
        with suppress(OSError):
            (self._root / task_id).rmdir()


def _write(path: Path, chunks: list[Chunk]) -> None:
    is_new = chunks[0].offset == 0
    if is_new:
        path.parent.mkdir(mode=0o700, exist_ok=True)
        path.touch(mode=0o600)
    with open(os.open(path, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
        for chunk in chunks:
            file.seek(chunk.offset)
            file.write(chunk.data)
        file.flush()
        os.fsync(file.fileno())
    for directory in path.parents[:2] if is_new else ():
        sync(directory)
