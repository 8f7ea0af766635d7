"""A run's MCP server: lines of JSON-RPC, on a socket in the run's directory."""

import asyncio
import hmac
import json
import os
import socket
import sys
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from orchestrator_bus import sockets
from orchestrator_bus.discovery import TOKEN_VARIABLE
from orchestrator_bus.version import VERSION
from orchestrator_worker import json_text
from orchestrator_worker.coordination import carrier
from orchestrator_worker.coordination.actions import Actions
from orchestrator_worker.coordination.calls import Calls
from orchestrator_worker.drivers.narrator import Narrator
from orchestrator_worker.drivers.program import TOOL_SERVER, ToolServer
from orchestrator_worker.drivers.stage import Stage
from orchestrator_worker.run import Run

if TYPE_CHECKING:
    from orchestrator_worker.worker import Worker

_FAREWELL = b"farewell\n"
_LONGEST_LINE = 4 * 2**20  # A longer one ends its connection.
_MOST_CONNECTIONS = 16
_PARSE_ERROR, _INVALID_REQUEST, _NO_SUCH_METHOD, _INVALID_PARAMS = -32700, -32600, -32601, -32602


class Server:
    def __init__(self, worker: "Worker", run: Run, stage: Stage, narrator: Narrator) -> None:
        assert stage.call.tools
        actions = Actions(worker, run, stage, stage.call.tools)
        self._calls = Calls(run, actions, narrator, stage.mask)
        self._path, self._farewell = stage.files / "tools.sock", stage.files / "farewell"
        self._token, env = run.token.encode(), worker.home.step_env(run.token)
        self._listener: socket.socket | None = None
        self._tasks: set[asyncio.Task[None]] = set()
        self.command = ToolServer(
            sys.executable,
            ["-I", "-S", carrier.__file__, str(self._path), TOKEN_VARIABLE, str(self._farewell)],
            {os.fsdecode(name): os.fsdecode(value) for name, value in env.items()},
        )

    def listen(self) -> None:
        """In any thread, before the program starts."""
        self._farewell.write_bytes(b"\n" + _FAREWELL)
        self._listener = socket.socket(socket.AF_UNIX)
        self._listener.setblocking(False)
        with sockets.short_address(self._path) as address:
            self._listener.bind(address)
        self._listener.listen()

    def serve(self) -> None:
        if self._listener:
            asyncio.get_running_loop().add_reader(self._listener, self._accept, self._listener)

    async def close(self) -> None:
        """Return once every call has its receipt, and nothing that a call started is left."""
        if self._listener:
            asyncio.get_running_loop().remove_reader(self._listener)
            self._listener.close()
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        await self._calls.close()

    def _accept(self, listener: socket.socket) -> None:
        with suppress(BlockingIOError, ConnectionError):
            peer, _ = listener.accept()
            if len(self._tasks) >= _MOST_CONNECTIONS:
                peer.close()
                return
            self._tasks.add(task := asyncio.create_task(self._converse(peer)))
            task.add_done_callback(self._tasks.discard)

    async def _converse(self, peer: socket.socket) -> None:
        reader, writer = await asyncio.open_unix_connection(sock=peer, limit=_LONGEST_LINE)
        client = _Client(writer, self._calls)
        try:
            with suppress(ConnectionError, ValueError):
                if hmac.compare_digest(await reader.readline(), self._token + b"\n"):
                    while (line := await reader.readline()) not in (b"", _FAREWELL):
                        client.hear(line)
                        await writer.drain()
        finally:
            client.leave()


class _Client:
    def __init__(self, writer: asyncio.StreamWriter, calls: Calls) -> None:
        self._writer, self._calls = writer, calls
        self._awaited: dict[str | int, int] = {}  # The number of each request's call.

    def hear(self, line: bytes) -> None:
        match json_text.parse(line.decode(errors="replace")):
            case {"method": str(method), "id": str(id) | int(id), **rest}:
                self._answer(id, method, rest.get("params"))
            case {"method": "notifications/cancelled", "params": {"requestId": str(id) | int(id)}}:
                if id in self._awaited:
                    self._calls.cancel(self._awaited.pop(id))
            case {"method": str()}:
                pass
            case None if line.strip():
                self._refuse(None, _PARSE_ERROR, "this line is not JSON")
            case other if other is not None:
                self._refuse(None, _INVALID_REQUEST, "this is not a single request")

    def leave(self) -> None:
        for number in self._awaited.values():
            self._calls.cancel(number)
        self._awaited.clear()
        self._writer.close()

    def _answer(self, id: str | int, method: str, params: Any) -> None:
        def reply(text: str, is_error: bool) -> None:
            if self._awaited.pop(id, None) is not None:
                content = [{"type": "text", "text": text}]
                self._send(id, result={"content": content, "isError": is_error})

        match method, params:
            case "initialize", {"protocolVersion": str(version)}:
                # What we use is the same in every version that begins with `initialize`.
                about = {"protocolVersion": version, "capabilities": {"tools": {}}}
                server = {"name": TOOL_SERVER, "version": VERSION}
                self._send(id, result=about | {"serverInfo": server})
            case "ping", _:
                self._send(id, result={})
            case "tools/list", _:
                self._send(id, result={"tools": self._calls.listing()})
            case "tools/call", {"name": str(name), **rest}:
                self._awaited[id] = self._calls.begin(name, rest.get("arguments") or {}, reply)
            case "initialize" | "tools/call", _:
                self._refuse(id, _INVALID_PARAMS, f"{method} lacks a parameter")
            case _:  # For `server/discover`, this makes a client fall back to `initialize`.
                self._refuse(id, _NO_SUCH_METHOD, "no such method")

    def _refuse(self, id: str | int | None, code: int, message: str) -> None:
        self._send(id, error={"code": code, "message": message})

    def _send(self, id: str | int | None, **outcome: Any) -> None:
        if not self._writer.is_closing():
            self._writer.write(json.dumps({"jsonrpc": "2.0", "id": id, **outcome}).encode() + b"\n")
