"""Telling sessiond which tasks to look at: those whose runs or logs have met with something.

None of this is stored, because sessiond looks at every task when it or the scheduler starts.
"""

import asyncio
from contextlib import suppress
from itertools import islice

from orchestrator_bus.errors import Code, OrchestratorError
from orchestrator_bus.link import Link
from orchestrator_bus.operations.terminals import ReviewSessions

_TASKS_AT_ONCE = 500
_ANSWER_SECS = 600
_RETRY_SECS = 1
_PATIENCE_SECS = 1


class Reviews:
    def __init__(self) -> None:
        self._due: set[str] = set()
        self._has_work, self._is_idle = asyncio.Event(), asyncio.Event()
        self._is_idle.set()

    def ask(self, task_id: str) -> None:
        self._due.add(task_id)
        self._has_work.set()
        self._is_idle.clear()

    async def done(self) -> None:
        """Wait a moment for them, so that whoever has deleted a task finds its sessions gone."""
        if not self._is_idle.is_set():
            with suppress(TimeoutError):
                await asyncio.wait_for(self._is_idle.wait(), _PATIENCE_SECS)

    async def keep_sending(self, link: Link) -> None:
        while await self._has_work.wait():
            tasks = list(islice(self._due, _TASKS_AT_ONCE))
            self._due.difference_update(tasks)
            try:
                await link.call(ReviewSessions(tasks=tasks), timeout=_ANSWER_SECS)
            except (OrchestratorError, TimeoutError) as error:
                if getattr(error, "code", None) != Code.SERVICE_UNAVAILABLE:
                    self._due.update(tasks)
                    await asyncio.sleep(_RETRY_SECS)
            if not self._due:
                self._has_work.clear()
                self._is_idle.set()
