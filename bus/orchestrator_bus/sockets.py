"""ZeroMQ sockets on local paths, with the options that every end of the bus needs."""

import os
import socket
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import zmq

from orchestrator_bus.envelope import MAX_MESSAGE_BYTES

Socket = zmq.Socket[bytes]

_LONGEST_PATH = 100  # A socket address holds 107 bytes on Linux and 103 on macOS.
_directories: dict[tuple[int, int], int] = {}


def open_socket(kind: int) -> Socket:
    opened: Socket = zmq.Context.instance().socket(kind)
    opened.setsockopt(zmq.LINGER, 0)
    opened.setsockopt(zmq.MAXMSGSIZE, MAX_MESSAGE_BYTES)
    opened.setsockopt(zmq.HEARTBEAT_IVL, 10_000)
    opened.setsockopt(zmq.HEARTBEAT_TIMEOUT, 60_000)
    if kind == zmq.ROUTER:
        opened.setsockopt(zmq.ROUTER_MANDATORY, 1)
    return opened


def bind(router: Socket, path: Path) -> None:
    """Listen at `path`. This takes the path over from any other listener, so hold a lock."""
    router.bind(endpoint(path))
    path.chmod(0o600)


def endpoint(path: Path) -> str:
    return f"ipc://{_address(path)}"


def probe(path: Path) -> OSError | None:
    """Why nothing can be reached at `path`, if so. A ZeroMQ `connect` would never say."""
    with socket.socket(socket.AF_UNIX) as plain:
        plain.settimeout(1)
        try:
            plain.connect(_address(path))
        except (BlockingIOError, TimeoutError):
            return None  # Someone listens, but is behind.
        except OSError as error:
            return error
    return None


def read_event(frames: list[zmq.Frame]) -> tuple[int, int]:
    """A monitor socket's event, and the descriptor that it is about."""
    event, descriptor = struct.unpack("=hi", frames[0].bytes)
    return event, descriptor


def peer_uid(frame: zmq.Frame) -> int:
    """The user at the other end of a local socket, as the kernel tells it."""
    _host, uid, *_ = str(frame.get("Peer-Address")).split(":")
    return int(uid)


@contextmanager
def short_address(path: Path) -> Iterator[str]:
    """What a plain socket can be bound to, however long the path."""
    directory = os.open(path.parent, os.O_RDONLY)
    try:
        fits = len(os.fsencode(path)) <= _LONGEST_PATH
        yield str(path) if fits else f"/proc/self/fd/{directory}/{path.name}"
    finally:
        os.close(directory)


def _address(path: Path) -> str:
    if len(os.fsencode(path)) <= _LONGEST_PATH:
        return str(path)
    # Reach a long path through a descriptor of its directory, kept open for reconnecting.
    found = path.parent.stat()
    directory = (found.st_dev, found.st_ino)
    if directory not in _directories:
        _directories[directory] = os.open(path.parent, os.O_RDONLY)
    return f"/proc/self/fd/{_directories[directory]}/{path.name}"
