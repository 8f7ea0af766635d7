"""Checking a client's read, and recording it if it is refused or `audit_all_reads` is on."""

import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, Protocol

from orchestrator_bus.errors import Code, OrchestratorError
from orchestrator_core.runtime.call import Call
from orchestrator_core.runtime.records import digest, is_refusal

_SAME_READ_SECS = 600
# Clients send a read again, many times a second, for as long as it ends in one of these.
_RETRIED = (Code.SIDE_EFFECT_UNAVAILABLE, Code.SERVICE_UNAVAILABLE, Code.OUTCOME_UNKNOWN)


class Recorder(Protocol):
    async def note(self, call: Call, error: OrchestratorError | None) -> None:
        """Record what came of a read."""


class Reads:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._recorded_at: dict[str, float] = {}  # The oldest first.

    async def serve(self, call: Call, handle: Callable[[], Awaitable[Any]]) -> Any:
        is_watched = call.header.get("watched")
        try:
            call.request.declaration.check_access(call.caller)
            reply = await handle()
        except OrchestratorError as error:
            if is_refusal(error) or (is_watched and error.code not in _RETRIED):
                with suppress(OrchestratorError):  # It stands even if it cannot be recorded.
                    await self._recorder.note(call, error)
            raise
        if is_watched and not self._goes_on(key := _key(call)):
            await self._recorder.note(call, None)
            self._recorded_at.setdefault(key, time.monotonic())
        return reply

    def _goes_on(self, key: str) -> bool:
        """A stream, a pager and a watch repeat one request on one connection. That is one read."""
        recent, long_ago = self._recorded_at, time.monotonic() - _SAME_READ_SECS
        while recent and recent[oldest := next(iter(recent))] < long_ago:
            del recent[oldest]
        return key in recent


def _key(call: Call) -> str:
    """Numbers and cursors say where in the data a reader is, and not what it reads."""
    what = {
        name: value
        for name, value in vars(call.request).items()
        if name != "cursor" and value is not None and type(value) not in (int, float)
    }
    return digest([call.header["watched"], call.caller.actor, call.subject.action, what])
