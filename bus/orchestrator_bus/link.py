"""A service's or worker's connection to the broker, which outlives restarts of the broker."""

import asyncio
import os
import platform
from collections.abc import Callable
from itertools import count
from pathlib import Path
from typing import Any

import zmq

from orchestrator_bus import envelope, sockets
from orchestrator_bus.channel import Channel
from orchestrator_bus.envelope import Frames, Header
from orchestrator_bus.errors import Code, OrchestratorError
from orchestrator_bus.operation import Operation, Reply
from orchestrator_bus.operations.broker import Presence, Register
from orchestrator_bus.version import VERSION

Answer = tuple[Header, bytes]


class Link:
    def __init__(self, path: Path, name: str, instance: str) -> None:
        self._path = path
        self._registration = Register(
            name=name, instance=instance, host=platform.node(), pid=os.getpid(), version=VERSION
        )
        self._tags = count(1)
        self._waiting: dict[int, asyncio.Future[Answer]] = {}
        self._registering: asyncio.Task[None] | None = None

    def open(
        self, on_request: Callable[[Header, bytes], None], on_presence: Callable[[Presence], None]
    ) -> None:
        """Connect and register. `on_presence` also hears of each of our own registrations."""
        self._on_request, self._on_presence = on_request, on_presence
        dealer = sockets.open_socket(zmq.DEALER)
        dealer.setsockopt(zmq.IMMEDIATE, 1)  # Queue nothing for a broker that is not there.
        dealer.setsockopt(zmq.RECONNECT_IVL, 20)
        dealer.setsockopt(zmq.RECONNECT_IVL_MAX, 250)
        monitor = dealer.get_monitor_socket(zmq.EVENT_HANDSHAKE_SUCCEEDED | zmq.EVENT_DISCONNECTED)
        self._monitor = Channel(monitor, self._connection_changed)
        self._channel = Channel(dealer, self._receive)
        dealer.connect(sockets.endpoint(self._path))

    def close(self) -> None:
        self._channel.socket.disable_monitor()
        self._monitor.close()
        self._channel.close()

    async def call(self, request: Operation[Reply], *, to: str = "", timeout: float = 30) -> Reply:
        """Make one attempt. `to` names the worker, for an operation that workers serve."""
        header = _header(request, to)
        async with asyncio.timeout(timeout):
            answer = await self.forward(header, envelope.encode(header, request)[1])
        reply: Reply = envelope.decode_reply(*answer)
        return reply

    async def forward(self, header: Header, body: bytes) -> Answer:
        """Send a request that is already encoded, and return its answer undecoded."""
        tag = next(self._tags)
        if not self.send((envelope.seal(header | {"tag": tag}), body)):
            raise OrchestratorError(Code.SERVICE_UNAVAILABLE, "the broker is not running")
        self._waiting[tag] = asyncio.get_running_loop().create_future()
        try:
            return await self._waiting[tag]
        finally:
            del self._waiting[tag]

    def tell(self, message: Operation[None], *, to: str = "") -> None:
        """Send one way. It may be lost, so the sender must have a way to find out and repeat."""
        self.send(envelope.encode(_header(message, to), message))

    def send(self, frames: Frames) -> bool:
        return self._channel.send(frames)

    def _receive(self, frames: list[zmq.Frame]) -> None:
        header, body = envelope.unpack(frames[0].bytes), frames[1].bytes
        if header["kind"] == "request":
            self._on_request(header, body)
        elif header["kind"] == "notice":
            self._on_presence(envelope.unpack(body))
        elif (waiter := self._waiting.get(header["tag"])) and not waiter.done():
            waiter.set_result((header, body))

    def _connection_changed(self, frames: list[zmq.Frame]) -> None:
        event, _ = sockets.read_event(frames)
        if self._registering:
            self._registering.cancel()
        if event == zmq.EVENT_HANDSHAKE_SUCCEEDED:
            self._registering = asyncio.create_task(self._register())
            return
        for waiter in self._waiting.values():
            if not waiter.done():
                broke = "the connection to the broker broke"
                waiter.set_exception(OrchestratorError(Code.OUTCOME_UNKNOWN, broke))

    async def _register(self) -> None:
        while True:
            try:
                return await self.call(self._registration)
            except (OrchestratorError, TimeoutError) as error:
                # The handshake is announced a moment before the socket can send.
                early = getattr(error, "code", None) == Code.SERVICE_UNAVAILABLE
                await asyncio.sleep(0.002 if early else 1)


def _header(request: Operation[Any], to: str) -> Header:
    header: Header = {"kind": "request", "op": request.declaration.name}
    if to:
        header["to"] = to
    return header
