"""The two ends of a conversation with a program: the lines that it prints, and its stdin."""

import asyncio
import os
from contextlib import suppress
from pathlib import Path

_LONGEST_LINE = 32 * 2**20  # A longer one is dropped.


class Lines:
    def __init__(self) -> None:
        self._begun = bytearray()

    def feed(self, data: bytes) -> list[bytes]:
        *ended, rest = data.split(b"\n")
        if ended:
            ended[0], self._begun = bytes(self._begun) + ended[0], bytearray()
        if len(self._begun) <= _LONGEST_LINE:
            self._begun += rest
        return [line for line in ended if line and len(line) <= _LONGEST_LINE]


class Stdin:
    """A named pipe. We hold both of its ends, so it can be written before the program starts."""

    def __init__(self, path: Path) -> None:
        os.mkfifo(path, 0o600)
        self._pipe: int | None = os.open(path, os.O_RDWR | os.O_NONBLOCK)
        self._unsent = bytearray()

    def write(self, text: str) -> None:
        self._unsent += text.encode()
        self._send()

    def close(self) -> None:
        if self._pipe is not None:
            asyncio.get_running_loop().remove_writer(self._pipe)
            os.close(self._pipe)
            self._pipe = None

    def _send(self) -> None:
        if self._pipe is None:
            return
        with suppress(BlockingIOError):
            del self._unsent[: os.write(self._pipe, self._unsent)]
        if self._unsent:
            asyncio.get_running_loop().add_writer(self._pipe, self._send)
        else:
            asyncio.get_running_loop().remove_writer(self._pipe)
