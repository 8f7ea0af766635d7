"""Passing on the calls that steps make. A run's token works only here, and only while it runs."""

from collections.abc import Callable
from pathlib import Path

import zmq

from orchestrator_bus import envelope, sockets
from orchestrator_bus.channel import Channel
from orchestrator_bus.envelope import Header
from orchestrator_bus.errors import Code, OrchestratorError
from orchestrator_bus.link import Answer, Link
from orchestrator_bus.operation import Operation, Reply
from orchestrator_bus.operations.attention import AskQuestion, AwaitAnswer
from orchestrator_core.runtime.service import in_background
from orchestrator_worker.run import Run

# While a step makes these calls it waits for a person, which counts toward no timeout.
_WAITS = (AskQuestion.declaration.name, AwaitAnswer.declaration.name)
_LONGEST_CALL_SECS = 3600
_BETWEEN_CALLS_SECS = 1


class Relay:
    def __init__(self, path: Path, link: Link, holder: Callable[[str], Run | None]) -> None:
        self._link = link
        self._holder = holder
        self._channel = Channel(sockets.open_socket(zmq.ROUTER), self._receive)
        sockets.bind(self._channel.socket, path)

    def close(self) -> None:
        self._channel.close()

    def _receive(self, frames: list[zmq.Frame]) -> None:
        if len(frames) == 3:
            in_background(self._pass_on(*(frame.bytes for frame in frames)))

    async def _pass_on(self, route: bytes, head: bytes, body: bytes) -> None:
        header: Header = {}
        try:
            header = envelope.read_header(head)
            envelope.check_request(header)
            run = self._holder(header.pop("token", ""))
            if run is None:
                raise OrchestratorError(
                    Code.AUTHORIZATION_DENIED,
                    "this socket takes only the token of a step that is running",
                    "Outside a step, unset ORCHESTRATOR_SOCKET and ORCHESTRATOR_RUN_TOKEN.",
                )
            answer, body = await _forward(self._link, run, header, body)
            frames = envelope.seal(answer | {"tag": header.get("tag", 0)}), body
        except OrchestratorError as error:
            frames = envelope.encode_error(header, error)
        self._channel.send((route, *frames))


async def call(link: Link, run: Run, request: Operation[Reply], key: str = "") -> Reply:
    """Make one attempt at a call in a run's name, as its step could."""
    header: Header = {"op": request.declaration.name}
    if key:
        header["key"] = key
    answer = await _forward(link, run, header, envelope.pack(request))
    reply: Reply = envelope.decode_reply(*answer)
    return reply


async def _forward(link: Link, run: Run, header: Header, body: bytes) -> Answer:
    its = run.assignment
    only_task = its.task if its.sandbox else None
    vouched = header | {"kind": "request", "run": [its.run, its.project, only_task]}
    if header.get("op") not in _WAITS:
        return await link.forward(vouched, body)
    run.hold_timers(_LONGEST_CALL_SECS)
    try:
        return await link.forward(vouched, body)
    finally:
        run.hold_timers(_BETWEEN_CALLS_SECS)
