"""Writing the output of runs, whose lines must not be mixed when they run side by side."""

import os
import sys
import time
from typing import BinaryIO, TextIO

from orchestrator_bus.operations.tasks import FollowPage, LogEntry
from orchestrator_cli.output import plain

_LONGEST_HELD_BYTES = 2**16


class LogPrinter:
    """With `merge`, both streams go to stdout, and each change of run is named on stderr."""

    def __init__(
        self, *, merge: bool = False, timestamps: bool = False, notes: TextIO | None = None
    ) -> None:
        self._notes = (notes or sys.stderr).buffer
        self._merge = merge
        self._timestamps = timestamps
        self._files = {
            "stdout": sys.stdout.buffer,
            "stderr": (sys.stdout if merge else sys.stderr).buffer,
        }
        self._held: dict[tuple[str, str], LogEntry] = {}  # Unfinished lines, by run and stream.
        self._unfinished: dict[BinaryIO, tuple[str, str]] = {}  # Whose line a file is in.
        self._contending: set[str] = set()
        self._last_entries: dict[tuple[str, str], int] = {}
        self._last_run: str | None = None
        self._last_file = sys.stdout.buffer

    @property
    def mid_line(self) -> bool:
        return any(file.isatty() for file in self._unfinished)

    def turn_to(self, page: FollowPage) -> None:
        """Call this before adding a page's entries."""
        running = {each["run_id"] for each in page["running"]}
        is_crowded = len(running | {each["run_id"] for each in page["logs"]}) > 1
        self._contending = running if is_crowded and not page["done"] else set()
        self._last_entries = {(each["run_id"], each["stream"]): each["id"] for each in page["logs"]}
        for source in [source for source in self._held if source not in self._last_entries]:
            if source[0] not in self._contending:
                self._write(self._held.pop(source))

    def add(self, entry: LogEntry) -> None:
        """Write an entry. An unfinished line waits if its end may be coming among other lines."""
        if not entry["run_id"]:  # The daemon's own word, such as that the log has expired.
            self.say(entry["data"].decode().rstrip())
            return
        source = (entry["run_id"], entry["stream"])
        may_wait = source[0] in self._contending or entry["id"] != self._last_entries[source]
        if earlier := self._held.pop(source, None):
            entry = earlier | {"data": earlier["data"] + entry["data"]}
        lines, newline, rest = entry["data"].rpartition(b"\n")
        if may_wait and 0 < len(rest) <= _LONGEST_HELD_BYTES:
            self._held[source] = entry | {"data": rest}
            entry = entry | {"data": lines + newline}
        self._write(entry)

    def say(self, line: str) -> None:
        """Write a line of our own, in its place among the output."""
        for file in [
            file
            for file in self._unfinished
            if os.path.sameopenfile(file.fileno(), self._notes.fileno())
        ]:
            del self._unfinished[file]
            self._put(file, b"\n")
        self._put(self._notes, f"{plain(line)}\n".encode())

    def flush(self) -> None:
        self._last_file.flush()

    def _write(self, entry: LogEntry) -> None:
        data, file = entry["data"], self._files[entry["stream"]]
        if not data:
            return
        source = (entry["run_id"], entry["stream"])
        owner = self._unfinished.pop(file, None)
        if owner not in (None, source):
            self._put(file, b"\n")
        if self._merge and entry["run_id"] != self._last_run:
            self._last_run = entry["run_id"]
            self.say(f"==> {label(entry['step'], entry['item'])} <==")
        if not data.endswith(b"\n"):
            self._unfinished[file] = source
        if self._timestamps:
            stamp = _stamp(entry["time"])
            data = stamp * (owner != source) + data[:-1].replace(b"\n", b"\n" + stamp) + data[-1:]
        self._put(file, data)

    def _put(self, file: BinaryIO, data: bytes) -> None:
        if file is not self._last_file:
            self._last_file.flush()  # Both may end in one place, where the order shows.
            self._last_file = file
        file.write(data)


def label(step: str, item: str | None) -> str:
    return f"{step} {item}" if item and item != "__UNASSIGNED__" else step


def _stamp(seconds: float) -> bytes:
    whole = time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(seconds))
    return f"{whole}.{int(seconds % 1 * 1000):03d}Z ".encode()
