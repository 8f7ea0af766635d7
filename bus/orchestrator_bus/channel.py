"""A ZeroMQ socket on an asyncio loop, without a task or a future for each message."""

import asyncio
from collections.abc import Callable, Sequence

import zmq

from orchestrator_bus.sockets import Socket

# Plain integers, because arithmetic on pyzmq's enums costs more than the calls themselves.
_EVENTS, _POLLIN = int(zmq.EVENTS), int(zmq.POLLIN)
_LAST, _MORE = int(zmq.NOBLOCK), int(zmq.NOBLOCK | zmq.SNDMORE)
_MESSAGES_PER_TURN = 256


class Channel:
    """Calls `receive` whenever a message waits; `receive` takes that message off the socket."""

    def __init__(self, socket: Socket, receive: Callable[[], None]) -> None:
        self.socket = socket
        self._receive = receive
        self._loop = asyncio.get_running_loop()
        self._will_look = False
        self._loop.add_reader(socket.fileno(), self.drain)
        self._look_soon()

    def send(self, frames: Sequence[bytes]) -> bool:
        """Queue a message. False means that its receiver is gone or too far behind."""
        try:
            for frame in frames[:-1]:
                self.socket.send(frame, _MORE)
            self.socket.send(frames[-1], _LAST)
        except zmq.ZMQError:
            return False
        finally:
            # The descriptor signals edges, and sending can swallow the edge of an arrival.
            self._look_soon()
        return True

    def drain(self) -> None:
        self._will_look = True
        try:
            for _ in range(_MESSAGES_PER_TURN):
                if self.socket.closed or not int(self.socket.get(_EVENTS)) & _POLLIN:
                    self._will_look = False
                    return
                self._receive()
        finally:
            if self._will_look:
                self._loop.call_soon(self.drain)

    def close(self) -> None:
        self._loop.remove_reader(self.socket.fileno())
        self.socket.close()

    def _look_soon(self) -> None:
        if not self._will_look:
            self._will_look = True
            self._loop.call_soon(self.drain)
