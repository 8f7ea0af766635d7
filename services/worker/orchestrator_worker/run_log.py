"""A run's masked output, kept until the scheduler has it on disk."""

import asyncio
import os
import tempfile
import time
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, NamedTuple

from orchestrator_bus.errors import OrchestratorError
from orchestrator_bus.link import Link
from orchestrator_bus.operations.workers import AppendLog, Chunk, Stream
from orchestrator_core.redaction import Redactor

_INLINE_BYTES = 4096
_PARCEL_BYTES = 4 * 2**20
_PARCEL_CHUNKS = 1000
_MEMORY_BYTES = 8 * 2**20  # Past this, what waits for the scheduler waits on disk.
_RETRY_SECS = 0.25
_STREAMS: tuple[Stream, ...] = ("stdout", "stderr")


class Waiting(NamedTuple):
    stream: Stream
    offset: int
    time: float
    size: int
    data: bytes | int  # The bytes, or where they are in the spool.


class RunLog:
    """Past `max_bytes` the middle is dropped, and the last `end_bytes` follow a marker."""

    def __init__(
        self,
        run: str,
        patterns: list[str],
        link: Link,
        scratch: Path,
        max_bytes: int = 2**30,
        end_bytes: int = 8 * 2**20,
        secrets: Sequence[str] = (),
    ) -> None:
        self._run = run
        self._link = link
        self._scratch = scratch
        self._room, self._end_bytes = max_bytes - end_bytes, end_bytes
        self._redactors = {stream: Redactor(patterns, secrets) for stream in _STREAMS}
        self._offsets = {"stdout": 0, "stderr": 0}
        self._backlog: deque[Waiting] = deque()
        self._in_memory = 0
        self._spool: IO[bytes] | None = None
        self._sending: asyncio.Task[None] | None = None
        self._end: deque[tuple[Stream, float, bytes]] = deque()
        self._end_size = self._dropped = 0
        self._returned: list[Chunk] = []  # What the scheduler wants again, with what follows it.

    def add(self, stream: Stream, at: float, raw: bytes) -> None:
        self._add_masked(stream, at, self._redactors[stream].feed(raw))

    def close(self) -> None:
        """What was held back as the possible start of a secret turns out not to be one."""
        for stream, redactor in self._redactors.items():
            if rest := redactor.flush():
                self._add_masked(stream, time.time(), rest)

    def _add_masked(self, stream: Stream, at: float, data: bytes) -> None:
        if not self._end and len(data) <= self._room:
            self._room -= len(data)
            self._queue(stream, at, data)
            return
        self._end.append((stream, at, data))
        self._end_size += len(data)
        while self._end_size > self._end_bytes and len(self._end) > 1:
            size = len(self._end.popleft()[2])
            self._end_size -= size
            self._dropped += size

    def send(self) -> None:
        if self._backlog and (self._sending is None or self._sending.done()):
            self._sending = asyncio.create_task(self._send_backlog())

    def take_if_short(self) -> list[Chunk] | None:
        """The whole log, if it is small enough to be committed with the run's result."""
        if self._sending or self._end or self._spool or self._in_memory > _INLINE_BYTES:
            return None
        return [self._chunk(waiting) for waiting in self._backlog]

    async def finish(self) -> None:
        """Return once all of it is stored."""
        if self._dropped:
            marker = f"\n[... {self._dropped} bytes of output dropped ...]\n"
            self._queue(self._end[0][0], time.time(), marker.encode())
        while self._end:
            self._queue(*self._end.popleft())
        self.send()
        if self._sending:
            await self._sending
        if self._returned:
            await self._store([], is_last=True)

    def _queue(self, stream: Stream, at: float, data: bytes) -> None:
        if data:
            kept = self._keep(data)
            self._backlog.append(Waiting(stream, self._offsets[stream], at, len(data), kept))
            self._offsets[stream] += len(data)

    def _keep(self, data: bytes) -> bytes | int:
        if self._in_memory + len(data) > _MEMORY_BYTES:
            with suppress(OSError):  # With the disk full, memory is all that is left.
                self._spool = self._spool or self._open_spool()
                position = self._spool.tell()
                if self._spool.write(data) == len(data):
                    return position
        self._in_memory += len(data)
        return data

    def _open_spool(self) -> IO[bytes]:
        return tempfile.TemporaryFile(dir=self._scratch, buffering=0)

    def _chunk(self, waiting: Waiting) -> Chunk:
        data = waiting.data
        if isinstance(data, int):
            assert self._spool
            data = os.pread(self._spool.fileno(), waiting.size, data)
        return Chunk(waiting.stream, waiting.offset, waiting.time, data)

    async def _send_backlog(self) -> None:
        """One parcel at a time, so that the scheduler sets the pace."""
        while self._backlog:
            chunks: list[Chunk] = []
            size = 0
            for waiting in self._backlog:
                chunks.append(self._chunk(waiting))
                size += waiting.size
                if size >= _PARCEL_BYTES or len(chunks) >= _PARCEL_CHUNKS:
                    break
            await self._store(chunks)
            for _ in chunks:
                sent = self._backlog.popleft()
                self._in_memory -= sent.size if isinstance(sent.data, bytes) else 0
        if self._spool:
            self._spool.close()
            self._spool = None

    async def _append(self, chunks: list[Chunk], *, is_last: bool) -> dict[Stream, int]:
        return await self._link.call(AppendLog(run=self._run, chunks=chunks, is_last=is_last))

    async def _store(self, new: list[Chunk], *, is_last: bool = False) -> None:
        chunks = [*self._returned, *new]
        while True:
            try:
                held = await self._append(chunks, is_last=is_last)
                break
            except (OrchestratorError, TimeoutError):
                await asyncio.sleep(_RETRY_SECS)
        self._returned = []
        for stream, count in held.items():
            own = [chunk for chunk in chunks if chunk.stream == stream]
            data, end = b"".join(chunk.data for chunk in own), own[-1].offset + len(own[-1].data)
            self._returned.append(Chunk(stream, end - count, own[-1].time, data[-count:]))
