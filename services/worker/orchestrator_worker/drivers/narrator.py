"""A run's events, kept until the scheduler has stored them."""

import asyncio
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from itertools import islice

from orchestrator_bus.errors import OrchestratorError
from orchestrator_bus.link import Link
from orchestrator_bus.operations.drivers import DriverEvent, Narrate, ProviderSession

_GATHER_SECS = 1  # A hundred agents must not each cost the scheduler a commit for every line.
_RETRY_SECS = 0.25
_PARCEL_EVENTS = 200
_MOST_ROUTINE = 20_000  # Past this, only the log has them.


class Narrator:
    def __init__(self, run: str, link: Link, session: Callable[[], ProviderSession | None]) -> None:
        self._run, self._link, self._session = run, link, session
        self._backlog: deque[DriverEvent] = deque()
        self._stored = 0
        self._is_urgent = asyncio.Event()
        self._sending: asyncio.Task[None] | None = None
        self.attention_ids: dict[str, str] = {}  # By the id of a permission request.

    def tell(self, event: DriverEvent) -> None:
        is_routine = event.type.startswith("driver_") and event.type != "driver_started"
        if not is_routine:
            self._is_urgent.set()
        elif self._stored + len(self._backlog) >= _MOST_ROUTINE:
            return
        self._backlog.append(event)
        if self._sending is None or self._sending.done():
            self._sending = asyncio.create_task(self._send_backlog())

    async def catch_up(self) -> None:
        """Return once all that was told is stored."""
        if self._sending and not self._sending.done():
            self._is_urgent.set()
            await asyncio.shield(self._sending)

    async def _send_backlog(self) -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(self._is_urgent.wait(), _GATHER_SECS)
        while self._backlog:
            events = [*islice(self._backlog, _PARCEL_EVENTS)]
            told = Narrate(
                run=self._run, first=self._stored, events=events, session=self._session()
            )
            try:
                self.attention_ids = await self._link.call(told)
            except (OrchestratorError, TimeoutError):
                await asyncio.sleep(_RETRY_SECS)
                continue
            self._stored += len(events)
            for _ in events:
                self._backlog.popleft()
        self._is_urgent.clear()
