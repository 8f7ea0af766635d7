"""The worker's side of its slots."""

import asyncio
import socket
import subprocess
import sys
from contextlib import suppress
from typing import Any, Protocol

import msgpack

from orchestrator_bus.envelope import pack
from orchestrator_worker import processes
from orchestrator_worker.launch import Launch

_READ_BYTES = 2**18


class Occupant(Protocol):
    def on_running(self, *message: Any) -> None: ...
    def on_ended(self, *message: Any) -> None: ...
    def on_slot_lost(self) -> None: ...


class Slots:
    """Starts slots as they are needed, and keeps them for the next step."""

    def __init__(self, lock: int) -> None:
        self.lock = lock  # Slots inherit it, so the next incarnation can wait for them to go.
        self.all: set[Slot] = set()
        self.idle: list[Slot] = []

    def run(self, launch: Launch, occupant: Occupant) -> "Slot":
        while self.idle and self.idle[-1].process.poll() is not None:
            self.idle.pop()
        slot = self.idle.pop() if self.idle else Slot(self)
        slot.occupant = occupant
        slot.send("start", *launch)
        return slot

    def close(self) -> None:
        """Kill whatever still runs, and return when it is dead."""
        slots = list(self.all)
        for slot in slots:
            slot.hang_up()
        for slot in slots:
            slot.process.wait()


class Slot:
    def __init__(self, slots: Slots) -> None:
        self.occupant: Occupant | None = None
        self._slots = slots
        self._messages = msgpack.Unpacker()
        self._socket, theirs = socket.socketpair()
        inherited = [theirs.fileno(), slots.lock]
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", "orchestrator_worker.slot", *map(str, inherited)],
                stdin=subprocess.DEVNULL,
                pass_fds=inherited,
                start_new_session=True,
                cwd="/",
            )
        slots.all.add(self)
        asyncio.get_running_loop().add_reader(self._socket, self._read)

    def send(self, *order: Any) -> None:
        with suppress(OSError):  # The slot is dead, which the next read finds out.
            self._socket.sendall(pack(order))

    def hang_up(self) -> None:
        self._slots.all.remove(self)
        if self in self._slots.idle:
            self._slots.idle.remove(self)
        asyncio.get_running_loop().remove_reader(self._socket)
        self._socket.close()

    def _read(self) -> None:
        try:
            data = self._socket.recv(_READ_BYTES)
        except OSError:
            data = b""
        if not data:
            self._bury()
            return
        self._messages.feed(data)
        for kind, *message in self._messages:
            occupant = self.occupant
            assert occupant
            if kind == "running":
                occupant.on_running(*message)
                continue
            self.occupant = None
            if message.pop():
                self._slots.idle.append(self)
            else:
                self.process.kill()  # It holds a process that it cannot kill.
            occupant.on_ended(*message)

    def _bury(self) -> None:
        """The slot has died, so its step's processes are ours now."""
        self.hang_up()
        self.process.wait()
        processes.kill_orphans(spare=[slot.process.pid for slot in self._slots.all])
        if self.occupant:
            self.occupant.on_slot_lost()
