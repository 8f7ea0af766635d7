"""A ZeroMQ socket on an asyncio loop, without a task or a future for each message."""

import asyncio
from collections.abc import Callable, Sequence

import zmq

from orchestrator_bus.sockets import Socket

# Plain integers, because arithmetic on pyzmq's enums costs more than the calls themselves.
_POLLIN = int(zmq.POLLIN)
_LAST, _MORE = int(zmq.NOBLOCK), int(zmq.NOBLOCK | zmq.SNDMORE)
_MESSAGES_PER_TURN = 256


class Channel:
    """Calls `receive` with the frames of each message."""

    def __init__(self, socket: Socket, receive: Callable[[list[zmq.Frame]], None]) -> None:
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
                if not (frames := self._next()):
                    self._will_look = False
                    return
                self._receive(frames)
        finally:
            if self._will_look:
                self._loop.call_soon(self.drain)

    def close(self) -> None:
        self._loop.remove_reader(self.socket.fileno())
        self.socket.close()

    def _next(self) -> list[zmq.Frame]:
        if self.socket.closed or not int(self.socket.get(zmq.EVENTS)) & _POLLIN:
            return []
        frames = [self.socket.recv(_LAST, copy=False)]
        while frames[-1].more:
            frames.append(self.socket.recv(_LAST, copy=False))
        return frames

    def _look_soon(self) -> None:
        if not self._will_look:
            self._will_look = True
            self._loop.call_soon(self.drain)
