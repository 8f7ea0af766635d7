"""The worker's end of a pseudo-terminal. A slot starts the step on the other."""

import asyncio
import hashlib
import os
import termios
from collections.abc import Callable
from contextlib import suppress

from orchestrator_bus.operations.terminals import Typed, TypeInput

_ROWS, _COLUMNS = 40, 120
_READ_BYTES = 2**16
_MOST_UNREAD = 2**20  # A terminal holds less; only a process that outlived SIGKILL writes more.
_TAKE_SECS = 2
_RETRY_SECS = 0.01
_IUTF8 = 0x4000  # Backspace then erases a whole character. Python has no name for it yet.


class Terminal:
    def __init__(self, on_output: Callable[[bytes], None]) -> None:
        # We keep the step's end open too, or ours would read as hung up until the step opens it.
        self._ours, self._theirs = os.openpty()
        self.path = os.ttyname(self._theirs)
        modes = termios.tcgetattr(self._theirs)
        modes[0] |= _IUTF8
        modes[1] &= ~termios.ONLCR
        termios.tcsetattr(self._theirs, termios.TCSANOW, modes)
        termios.tcsetwinsize(self._theirs, (_ROWS, _COLUMNS))
        os.set_blocking(self._ours, False)
        self._on_output = on_output
        self._is_open = True
        self._typing = asyncio.Lock()
        self._highest_token = 0
        self._typed: dict[str, tuple[bytes, Typed]] = {}  # By id, each with its digest.
        asyncio.get_running_loop().add_reader(self._ours, self._read, _READ_BYTES)

    async def type(self, given: TypeInput) -> Typed:
        digest = hashlib.sha256(given.data).digest()
        async with self._typing:
            if earlier := self._typed.get(given.id):
                return earlier[1] if earlier[0] == digest else "conflict"
            if given.fencing_token < self._highest_token:
                return "fenced"
            self._highest_token = given.fencing_token
            if not (count := await self._write(given.data)):
                return "blocked" if self._is_open else "gone"
            outcome: Typed = "written" if count == len(given.data) else "torn"
            self._typed[given.id] = digest, outcome
            return outcome

    def close(self) -> None:
        """Pass on what is still unread."""
        self._is_open = False
        asyncio.get_running_loop().remove_reader(self._ours)
        self._read(_MOST_UNREAD)
        os.close(self._theirs)
        os.close(self._ours)

    async def _write(self, data: bytes) -> int:
        loop, count = asyncio.get_running_loop(), 0
        give_up = loop.time() + _TAKE_SECS
        while self._is_open:
            with suppress(OSError):
                count += os.write(self._ours, data[count:])
            if count == len(data) or loop.time() > give_up:
                break
            await asyncio.sleep(_RETRY_SECS)
        return count

    def _read(self, most: int) -> None:
        data = bytearray()
        with suppress(OSError):
            while len(data) < most and (more := os.read(self._ours, _READ_BYTES)):
                data += more
        if data:
            self._on_output(bytes(data))
