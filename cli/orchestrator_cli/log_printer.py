"""Writing the output of runs, whose lines must not be mixed when they run side by side."""

import sys
import time
from collections.abc import Iterable
from typing import BinaryIO

from orchestrator_bus.operations.tasks import FollowPage, LogEntry
from orchestrator_cli.output import plain

_LONGEST_HELD_BYTES = 2**16


class LogPrinter:
    """With `merge`, both streams go to stdout, and each change of run is named on stderr."""

    def __init__(self, *, merge: bool = False, timestamps: bool = False) -> None:
        self._merge = merge
        self._timestamps = timestamps
        self._files = {
            "stdout": sys.stdout.buffer,
            "stderr": (sys.stdout if merge else sys.stderr).buffer,
        }
        self._held: dict[tuple[str, str], LogEntry] = {}  # Unfinished lines, by run and stream.
        self._unfinished: dict[BinaryIO, tuple[str, str]] = {}  # Whose line a file is in.
        self._last_run: str | None = None
        self._last_file = sys.stdout.buffer

    @property
    def mid_line(self) -> bool:
        return any(file.isatty() for file in self._unfinished)

    def add(self, entry: LogEntry) -> None:
        source = (entry["run_id"], entry["stream"])
        if earlier := self._held.pop(source, None):
            entry = earlier | {"data": earlier["data"] + entry["data"]}
        lines, newline, rest = entry["data"].rpartition(b"\n")
        if len(rest) > _LONGEST_HELD_BYTES or not rest:
            self._write(entry)
            return
        self._write(entry | {"data": lines + newline})
        self._held[source] = entry | {"data": rest}

    def release(self, but: Iterable[str] = ()) -> None:
        """Write the unfinished lines, except those of the runs named."""
        waiting = set(but)
        for source in [source for source in self._held if source[0] not in waiting]:
            self._write(self._held.pop(source))

    def release_finished(self, page: FollowPage) -> None:
        """Keep back a line only while its run goes on beside others."""
        running = [each["run_id"] for each in page["running"]]
        self.release(but=running if len(running) > 1 and not page["done"] else ())

    def release_run(self, run_id: str) -> None:
        self.release(but=(run for run, _ in self._held if run != run_id))

    def say(self, line: str) -> None:
        """Write a line of our own to stderr, in its place among the output."""
        for file in [
            file for file in self._unfinished if file is sys.stderr.buffer or file.isatty()
        ]:
            del self._unfinished[file]
            self._put(file, b"\n")
        self._put(sys.stderr.buffer, f"{plain(line)}\n".encode())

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
