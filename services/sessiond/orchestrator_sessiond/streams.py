"""Counting those who follow a transcript. A stream is open for as long as it keeps asking."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager

from orchestrator_bus.errors import Code, OrchestratorError

_MOST_STREAMS = 8
_BETWEEN_REQUESTS_SECS = 2


class Streams:
    def __init__(self) -> None:
        self._open: dict[str, dict[str, object]] = {}  # By session: each stream's last request.

    @contextmanager
    def serving(self, session_id: str, stream: str) -> Iterator[None]:
        streams = self._open.setdefault(session_id, {})
        if stream not in streams and len(streams) >= _MOST_STREAMS:
            raise OrchestratorError(
                Code.RESOURCE_EXHAUSTED,
                f"session {session_id} is at its limit of {_MOST_STREAMS} open streams",
                "Stop one and wait a few seconds, or read without --follow.",
            )
        request = streams[stream] = object()

        def lapse() -> None:
            if streams.get(stream) is request:
                del streams[stream]
                if not streams:
                    del self._open[session_id]

        try:
            yield
        finally:
            asyncio.get_running_loop().call_later(_BETWEEN_REQUESTS_SECS, lapse)
