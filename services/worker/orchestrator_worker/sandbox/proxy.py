"""The one way out of a sandbox with an allowlist: an HTTP proxy that the worker serves.

The sandbox's first program opens the port, in a network that has nothing else, hands the listening
socket to us and becomes the command. So nothing of ours stays inside.
"""

import asyncio
import ipaddress
import os
import socket
import sys
from collections import Counter
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

from orchestrator_bus.operations.sandbox import PROXY_VARIABLE

_PORT = 3128
_HANDOVER = "/dev/proxy"
_LOOPBACK = ("localhost", "127.0.0.1", "::1")
_MOST_CONNECTIONS = 128
_MOST_COUNTED = 100
_PATIENCE_SECS = 30
_READ_BYTES = 2**16
_NOT_PASSED_ON = (b"proxy-", b"connection:", b"host:")
# It imports only what is built in, for speed, and undoes what Python's start does to a process.
_OPENER = f"""\
import _signal, _socket as s, posix, sys
port = s.socket(); port.bind(("127.0.0.1", {_PORT})); port.listen(128)
rights = s.SOL_SOCKET, s.SCM_RIGHTS, port.fileno().to_bytes(4, sys.byteorder)
s.socket(s.AF_UNIX, s.SOCK_DGRAM).sendmsg([b"."], [rights], 0, "{_HANDOVER}")
for number in _signal.SIGPIPE, _signal.SIGXFSZ: _signal.signal(number, _signal.SIG_DFL)
env = dict(e.split(b"=", 1) for e in open("/proc/self/environ", "rb").read().split(b"\\0")[:-1])
argv = sys.argv[1:] if "/" in sys.argv[1] else ["/usr/bin/env", *sys.argv[1:]]
posix.execve(argv[0], argv, env)
"""

Streams = tuple[asyncio.StreamReader, asyncio.StreamWriter]


class Proxy:
    def __init__(self, allowlist: list[str], path: Path) -> None:
        self._refusals: Counter[str] = Counter()
        self._has_admitted = False
        self._allowed = {_target(entry) for entry in allowlist}
        self._path = path
        self._handover = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK)
        opened = os.open(path.parent, os.O_PATH)  # The path may be too long for a socket's.
        try:
            self._handover.bind(f"/proc/self/fd/{opened}/{self._path.name}")
        finally:
            os.close(opened)
        self._tasks: set[asyncio.Task[None]] = set()
        self._room = asyncio.Semaphore(_MOST_CONNECTIONS)

    @property
    def refused(self) -> str | None:
        """The target that was refused most often."""
        return max(self._refusals, key=self._refusals.__getitem__, default=None)

    @property
    def has_refused_all(self) -> bool:
        return bool(self._refusals) and not self._has_admitted

    @property
    def options(self) -> list[str]:
        return ["--ro-bind", str(self._path), _HANDOVER]

    @property
    def opener(self) -> list[str]:
        return [sys.executable, "-I", "-S", "-c", _OPENER]

    @property
    def env(self) -> dict[str, str]:
        """Its own servers are reached directly, unless the allowlist means the host's."""
        listed = {host for host, _ in self._allowed}
        env = dict.fromkeys(("http_proxy", "https_proxy", "all_proxy"), f"http://127.0.0.1:{_PORT}")
        env["no_proxy"] = ",".join(host for host in _LOOPBACK if host not in listed)
        env |= {name.upper(): value for name, value in env.items()}
        return env | {"NODE_USE_ENV_PROXY": "1", PROXY_VARIABLE: f"127.0.0.1:{_PORT}"}

    def open(self) -> None:
        asyncio.get_running_loop().add_reader(self._handover, self._take_over)

    def close(self) -> None:
        self._end_handover()
        self._path.unlink()
        for task in self._tasks:
            task.cancel()

    def _end_handover(self) -> None:
        if self._handover.fileno() != -1:
            asyncio.get_running_loop().remove_reader(self._handover)
            self._handover.close()

    def _take_over(self) -> None:
        descriptors = socket.recv_fds(self._handover, 1, 1)[1]
        self._end_handover()
        for descriptor in descriptors:
            os.set_inheritable(descriptor, False)
            port = socket.socket(fileno=descriptor)
            self._keep(asyncio.create_task(self._accept(port)), port)

    def _keep(self, task: asyncio.Task[None], owned: socket.socket) -> None:
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        task.add_done_callback(lambda _: owned.close())

    async def _accept(self, port: socket.socket) -> None:
        port.setblocking(False)
        while await self._room.acquire():
            client, _ = await asyncio.get_running_loop().sock_accept(port)
            self._keep(asyncio.create_task(self._serve(client)), client)

    async def _serve(self, client: socket.socket) -> None:
        reader, writer = await asyncio.open_connection(sock=client)
        try:
            with suppress(OSError, EOFError, asyncio.LimitOverrunError):
                async with asyncio.timeout(_PATIENCE_SECS):
                    server = await self._connect(await reader.readuntil(b"\r\n\r\n"), writer)
                if server:
                    await _join((reader, writer), server)
        finally:
            writer.close()
            self._room.release()

    async def _connect(self, head: bytes, client: asyncio.StreamWriter) -> Streams | None:
        try:
            host, port, request = _parse(head)
        except ValueError:
            client.write(_answer("400 Bad Request", "this is an HTTP proxy"))
            return None
        shown = f"[{host}]:{port}" if ":" in host else f"{host:.255}:{port}"
        if self._allowed.isdisjoint({(host, port), (host, None)}):
            if shown in self._refusals or len(self._refusals) < _MOST_COUNTED:
                self._refusals[shown] += 1
            client.write(_answer("403 Forbidden", f"{shown} is not in the network_allowlist"))
            return None
        self._has_admitted = True
        try:
            server = await asyncio.open_connection(host, port)
        except (OSError, ValueError) as error:
            client.write(_answer("502 Bad Gateway", f"{shown} cannot be reached: {error}"))
            return None
        if request:
            server[1].write(request)
        else:
            client.write(b"HTTP/1.1 200 Connection established\r\n\r\n")
        return server


def _target(text: str) -> tuple[str, int | None]:
    parts = urlsplit(f"//{text}")
    host = (parts.hostname or "").removesuffix(".")
    with suppress(ValueError):
        host = str(ipaddress.ip_address(host))
    return host, parts.port


def _parse(head: bytes) -> tuple[str, int, bytes]:
    """The host, the port, and what to send there first: nothing for a tunnel."""
    first, *headers = head.removesuffix(b"\r\n\r\n").split(b"\r\n")
    method, address, version = first.decode("ascii").split(" ")
    if method == "CONNECT":
        host, port = _target(address)
        return host, port or 443, b""
    url = urlsplit(address)
    if url.scheme != "http":
        raise ValueError(address)
    host, port = _target(url.netloc)
    path = url._replace(scheme="", netloc="", path=url.path or "/").geturl()
    # The next request on this connection could be for another host.
    own = [f"{method} {path} {version}", f"Host: {url.netloc}", "Connection: close"]
    kept = [line for line in headers if not line.lower().startswith(_NOT_PASSED_ON)]
    return host, port or 80, b"\r\n".join([*map(str.encode, own), *kept, b"", b""])


def _answer(status: str, text: str) -> bytes:
    return f"HTTP/1.1 {status}\r\nConnection: close\r\n\r\n{text}\n".encode()


async def _join(client: Streams, server: Streams) -> None:
    try:
        await asyncio.gather(_pour(client[0], server[1]), _pour(server[0], client[1]))
    finally:
        server[1].close()


async def _pour(source: asyncio.StreamReader, sink: asyncio.StreamWriter) -> None:
    with suppress(OSError, RuntimeError):  # uvloop raises the latter for a closed transport.
        while data := await source.read(_READ_BYTES):
            sink.write(data)
            await sink.drain()
        sink.write_eof()
        return
    sink.close()
