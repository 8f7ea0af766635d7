"""The worker's side of its slots."""

import asyncio
import socket
import subprocess
import sys
from contextlib import suppress
from typing import Any, NamedTuple, Protocol

import msgpack
import psutil

from orchestrator_bus.envelope import pack
from orchestrator_bus.operations.workers import Ending, Stream
from orchestrator_worker import processes
from orchestrator_worker.launch import Launch

_READ_BYTES = 2**18
_FORK_SECS = 20

Pieces = list[tuple[Stream, float, bytes]]  # Output, each piece with the time that it was read.


class End(NamedTuple):
    ending: Ending
    status: int | None  # Negative for a signal.
    error: str | None  # Why it could not be started.
    duration_ms: int
    is_clean: bool  # Whether every descendant is gone.
    cause: str | None = None  # From a sandbox: the limit that it was killed for, or `NOT_SET_UP`.


class Occupant(Protocol):
    def on_running(self, pid: int, pieces: Pieces) -> None: ...
    def on_ended(self, pid: int, pieces: Pieces, end: End) -> None: ...
    def on_slot_lost(self) -> None: ...


class Nursery:
    """Our side of `nursery.py`, which is started with the first slot."""

    def __init__(self, lock: int) -> None:
        self._lock = lock  # Slots inherit it, so the next incarnation can wait for them to go.
        self._process: subprocess.Popen[bytes] | None = None

    @property
    def pid(self) -> int:
        return self._process.pid if self._process else 0

    def fork(self, slot_socket: socket.socket) -> psutil.Process:
        if self._process is None or self._process.poll() is not None:
            self._start()
        try:
            socket.send_fds(self._socket, [b"."], [slot_socket.fileno()])
            if pid := int.from_bytes(self._socket.recv(4)):
                return psutil.Process(pid)
        except (OSError, psutil.Error):
            self.close()  # Or its late answer would be taken for the next one.
        raise OSError("no process could be started for a slot")

    def close(self) -> None:
        if self._process:
            self._socket.close()
            self._process.kill()
            self._process.wait()
            self._process = None

    def _start(self) -> None:
        self.close()
        self._socket, theirs = socket.socketpair()
        self._socket.settimeout(_FORK_SECS)
        inherited = [theirs.fileno(), self._lock]
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "orchestrator_worker.nursery", *map(str, inherited)],
                stdin=subprocess.DEVNULL,
                pass_fds=inherited,
                start_new_session=True,
                cwd="/",
            )


class Slots:
    """Starts slots as they are needed, and keeps them for the next step."""

    def __init__(self, lock: int) -> None:
        self.nursery = Nursery(lock)
        self.all: set[Slot] = set()
        self.idle: list[Slot] = []

    def run(self, launch: Launch, occupant: Occupant, order: str = "start") -> "Slot":
        while self.idle and self.idle[-1].is_dead:
            self.idle.pop()
        slot = self.idle.pop() if self.idle else Slot(self)
        slot.occupant = occupant
        slot.send(order, *launch)
        return slot

    def close(self) -> None:
        """Kill whatever still runs, and return when it is dead."""
        slots = list(self.all)
        for slot in slots:
            slot.hang_up()
        for slot in slots:
            slot.process.wait()
        self.nursery.close()


class Slot:
    def __init__(self, slots: Slots) -> None:
        self.occupant: Occupant | None = None
        self._slots = slots
        self._messages = msgpack.Unpacker()
        self._unsent = bytearray()
        self._loop = asyncio.get_running_loop()
        self._socket, theirs = socket.socketpair()
        self._socket.setblocking(False)
        with theirs:
            self.process = slots.nursery.fork(theirs)
        slots.all.add(self)
        self._loop.add_reader(self._socket, self._read)

    @property
    def is_dead(self) -> bool:
        try:
            return not self._socket.recv(1, socket.MSG_PEEK)
        except OSError as error:
            return not isinstance(error, BlockingIOError)

    def send(self, *order: Any) -> None:
        self._unsent += pack(order)
        self._write()

    def hang_up(self) -> None:
        self._slots.all.remove(self)
        if self in self._slots.idle:
            self._slots.idle.remove(self)
        self._loop.remove_reader(self._socket)
        self._loop.remove_writer(self._socket)
        self._socket.close()

    def _write(self) -> None:
        try:
            del self._unsent[: self._socket.send(self._unsent)]
        except BlockingIOError:
            pass
        except ConnectionError:
            self._unsent.clear()  # The slot is dead, which the next read finds out.
        if self._unsent:
            self._loop.add_writer(self._socket, self._write)
        else:
            self._loop.remove_writer(self._socket)

    def _read(self) -> None:
        try:
            data = self._socket.recv(_READ_BYTES)
        except ConnectionError:
            data = b""
        if not data:
            self._bury()
            return
        self._messages.feed(data)
        for pid, pieces, end in self._messages:
            occupant = self.occupant
            assert occupant
            if end is None:
                occupant.on_running(pid, pieces)
                continue
            self.occupant, end = None, End(*end)
            if end.is_clean:
                self._slots.idle.append(self)
            else:
                with suppress(psutil.Error):
                    self.process.kill()  # It holds a process that it cannot kill.
            occupant.on_ended(pid, pieces, end)

    def _bury(self) -> None:
        """The slot has died, so its step's processes are ours now."""
        self.hang_up()
        self.process.wait()
        ours = [slot.process.pid for slot in self._slots.all]
        processes.kill_orphans(spare=[*ours, self._slots.nursery.pid])
        if self.occupant:
            self.occupant.on_slot_lost()
