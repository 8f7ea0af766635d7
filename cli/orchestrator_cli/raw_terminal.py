"""Lending the user's terminal to a program elsewhere, and getting it back as it was."""

import re
import sys
import termios
import threading
import tty
from contextlib import suppress
from typing import Self

_OUTPUT_FLAGS = 1
# The terminal answers these as if by keys, and old ones have had their answer.
_QUESTION = re.compile(
    rb"\x1b\[[>=?]?[\d;]*(?:[cn]|\$p)|\x1b\[(?:\?u|>0?q)|\x1b\][\d;]+\?(?:\a|\x1b\\)"
)
_MODE = re.compile(rb"\x1b\[\?([\d;]+)([hl])")
# Off in a shell: cursor keys, other screens, reports of the mouse and of focus, marked pastes.
_PROGRAM_MODES = (1, 47, 1047, 1049, 1000, 1002, 1003, 1004, 1006, 2004)
_PLAIN_TEXT_AND_CURSOR = b"\x1b[0m\x1b[?25h"


class RawTerminal:
    def __init__(self) -> None:
        self.keyboard = sys.stdin.fileno()
        self._screen = open(sys.stdout.fileno(), "wb", closefd=False)  # noqa: SIM115
        self._showing = threading.RLock()
        self._modes: dict[bytes, bytes] = {}

    def __enter__(self) -> Self:
        self._saved = termios.tcgetattr(self.keyboard)
        tty.setraw(self.keyboard, termios.TCSANOW)
        raw = termios.tcgetattr(self.keyboard)
        raw[_OUTPUT_FLAGS] |= termios.OPOST | termios.ONLCR  # A session's own does not.
        termios.tcsetattr(self.keyboard, termios.TCSANOW, raw)
        return self

    def __exit__(self, *_: object) -> None:
        with suppress(termios.error):  # It may have hung up.
            termios.tcsetattr(self.keyboard, termios.TCSANOW, self._saved)
        with self._showing, suppress(OSError), self._screen:
            if self._screen.isatty():
                left_on = (n for n in _PROGRAM_MODES if self._modes.get(b"%d" % n) == b"h")
                self.show(b"".join(b"\x1b[?%dl" % n for n in left_on) + _PLAIN_TEXT_AND_CURSOR)

    def show(self, data: bytes, *, is_old: bool = False) -> None:
        with self._showing:
            if not self._screen.closed:
                for numbers, state in _MODE.findall(data):
                    self._modes |= dict.fromkeys(numbers.split(b";"), state)
                self._screen.write(_QUESTION.sub(b"", data) if is_old else data)
                self._screen.flush()
