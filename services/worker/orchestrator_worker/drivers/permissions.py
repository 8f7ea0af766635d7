"""Claude Code's permission requests. Each waits in Attention, and is answered on its stdin."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

from orchestrator_bus.errors import OrchestratorError
from orchestrator_bus.operations.attention import AwaitAnswer, Decision
from orchestrator_worker.drivers import claude
from orchestrator_worker.drivers.narrator import Narrator

NOBODY_TO_ASK = "Nobody is there to approve this. Go on without it if you can."

_RETRY_SECS = 0.25


class Permissions:
    def __init__(
        self,
        narrator: Narrator,
        call: Callable[[AwaitAnswer], Awaitable[Decision | None]],
        reply: Callable[[str], None],
    ) -> None:
        self._narrator, self._call, self._reply = narrator, call, reply
        self._pending: dict[str, asyncio.Task[None]] = {}

    def ask(self, request_id: str, tool_input: Any) -> None:
        """The narrator has been told of the request, which opens its Attention item."""
        self.withdraw(request_id)
        self._pending[request_id] = asyncio.create_task(self._answer(request_id, tool_input))

    def withdraw(self, request_id: str) -> None:
        if waiting := self._pending.pop(request_id, None):
            waiting.cancel()

    def close(self) -> None:
        for request_id in [*self._pending]:
            self.withdraw(request_id)

    async def _answer(self, request_id: str, tool_input: Any) -> None:
        decision = await self._decision(request_id)
        del self._pending[request_id]
        if decision and decision["approved"]:
            self._reply(claude.permit(request_id, tool_input))
        else:
            why = f"A person refused this. {decision['answer']}" if decision else NOBODY_TO_ASK
            self._reply(claude.refuse(request_id, why.strip()))

    async def _decision(self, request_id: str) -> Decision | None:
        await self._narrator.catch_up()
        attention_id = self._narrator.attention_ids.get(request_id)
        while attention_id:
            try:
                if decision := await self._call(AwaitAnswer(attention_item=attention_id)):
                    return decision
            except (OrchestratorError, TimeoutError):
                await asyncio.sleep(_RETRY_SECS)
        return None
