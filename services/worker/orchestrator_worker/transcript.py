"""A terminal's masked output, kept until sessiond has it on disk."""

import asyncio
import time
from pathlib import Path

from orchestrator_bus.link import Link
from orchestrator_bus.operations.terminals import AppendTranscript
from orchestrator_bus.operations.workers import Assignment, Chunk, Stream
from orchestrator_core.live_redaction import LiveRedactor
from orchestrator_worker.run_log import RunLog, Waiting

_ECHO_SECS = 0.2  # Output this soon after a key is its echo, and before this much quiet a prompt.


class Transcript(RunLog):
    def __init__(self, assignment: Assignment, link: Link, scratch: Path) -> None:
        super().__init__(assignment.run, [], link, scratch)
        self.total = 0
        self._task = assignment.task
        self._redactor = LiveRedactor(assignment.runner.redaction_patterns, assignment.secrets)
        self._key_at = self._output_at = 0.0
        self._quiet: asyncio.Handle | None = None

    def note_key(self) -> None:
        self._key_at = time.monotonic()

    def take(self, raw: bytes) -> None:
        self.total += len(raw)
        self._output_at = time.monotonic()
        self._add_masked("stdout", 0, self._redactor.show(raw, is_awaited=self._is_awaited()))
        self.send()
        self._await_quiet()

    def close(self) -> None:
        if self._quiet:
            self._quiet.cancel()
        self._add_masked("stdout", 0, self._redactor.show(b"", is_last=True))

    def _is_awaited(self) -> bool:
        is_echo = self._output_at - self._key_at < _ECHO_SECS
        return is_echo or time.monotonic() - self._output_at >= _ECHO_SECS

    def _await_quiet(self) -> None:
        if self._quiet:
            self._quiet.cancel()
        self._quiet = asyncio.get_running_loop().call_later(1.1 * _ECHO_SECS, self._show_prompt)

    def _show_prompt(self) -> None:
        self._add_masked("stdout", 0, self._redactor.show(b"", is_awaited=True))
        if self._returned or self._backlog:  # sessiond may hold the end of it back too.
            self._backlog.append(Waiting("stdout", self._offsets["stdout"], 0, 0, b""))
        self.send()

    async def _append(self, chunks: list[Chunk], *, is_last: bool) -> dict[Stream, int]:
        data = b"".join(chunk.data for chunk in chunks)
        is_all = chunks[0].offset + len(data) == self._offsets["stdout"]
        request = AppendTranscript(
            task=self._task,
            run=self._run,
            offset=chunks[0].offset,
            data=data,
            is_awaited=is_all and self._is_awaited(),
            is_last=is_last,
        )
        held = await self._link.call(request)
        return {"stdout": held} if held else {}
