"""A run's tool calls. Each is checked, and has its receipts stored before it is answered."""

import asyncio
from collections.abc import Callable
from functools import cache
from typing import Any

import structlog
from pydantic import ValidationError

from orchestrator_bus.errors import OrchestratorError
from orchestrator_bus.operations.drivers import DriverEvent
from orchestrator_core.coordination import TOOLS, RunTests, Tool
from orchestrator_worker import json_text
from orchestrator_worker.coordination.actions import Actions, Outcome, Refusal
from orchestrator_worker.drivers import story
from orchestrator_worker.drivers.narrator import Narrator
from orchestrator_worker.run import Run

log = structlog.get_logger()

Reply = Callable[[str, bool], None]  # Takes the text for the agent, and whether it is an error.

_MOST_AT_ONCE = 32
_MOST_CALLS = 10_000
_MOST_FAULTS = 5  # That are named, of one call's arguments.
_ERROR_BYTES = 2000
_LONGEST_OUTAGE_SECS = 10**7


class Calls:
    def __init__(self, run: Run, actions: Actions, narrator: Narrator, mask: story.Mask) -> None:
        self._run, self._actions, self._narrator, self._mask = run, actions, narrator, mask
        self._box = actions.box
        self._count = 0
        self._under_way: dict[int, asyncio.Task[None]] = {}
        self._waits: dict[int, asyncio.Task[Outcome]] = {}
        self._unwanted: set[int] = set()

    def listing(self) -> list[dict[str, Any]]:
        listed = []
        for tool in (TOOLS[name] for name in self._box.names):
            schema = _schema(tool)
            if tool is RunTests:
                target = schema["properties"]["target"] | {"enum": self._actions.targets}
                schema = schema | {"properties": {"target": target}}
            about = {"name": tool.name, "description": tool.description()}
            listed.append(about | {"inputSchema": schema})
        return listed

    def begin(self, name: str, arguments: Any, reply: Reply) -> int:
        """Return the call's number. `reply` is called later."""
        number = self._count = self._count + 1
        if number > _MOST_CALLS or len(self._under_way) >= _MOST_AT_ONCE:
            limit = f"a run may make {_MOST_CALLS:,} calls, and {_MOST_AT_ONCE} at a time"
            asyncio.get_running_loop().call_soon(reply, limit, True)
        else:
            self._under_way[number] = asyncio.create_task(
                self._call(number, name, arguments, reply)
            )
        return number

    def cancel(self, number: int) -> None:
        """A quick tool that has begun is finished, or its effect would have no receipt."""
        if number in self._under_way and number not in self._unwanted:
            self._unwanted.add(number)
            if wait := self._waits.get(number):
                wait.cancel()

    async def close(self) -> None:
        for number in self._under_way:
            self.cancel(number)
        await asyncio.gather(*self._under_way.values())
        if self._box.ticketed and (duty := self._run.assignment.tickets):
            duty.closes = False  # Or a QA step that exits with 0 would close its own ticket.

    async def _call(self, number: int, name: str, arguments: Any, reply: Reply) -> None:
        about = {"call_id": str(number), "name": name}
        try:
            await self._store("coordination_tool_started", about, args=arguments)
            try:
                answer, effect = await self._perform(number, self._read(name, arguments))
            except Exception as error:
                text = self._mask(self._explain(error), _ERROR_BYTES)
                await self._store("coordination_tool_completed", about, is_error=True, error=text)
                reply(text, True)
            else:
                brief = {key: each for key, each in answer.items() if not key.endswith("_tail")}
                receipt = {"is_error": False, "result": brief, "effect": effect}
                await self._store("coordination_tool_completed", about, **receipt)
                reply(json_text.compact(answer), False)
        finally:
            del self._under_way[number]
            self._unwanted.discard(number)

    def _read(self, name: str, arguments: Any) -> Tool:
        if name not in self._box.names:
            raise Refusal(f"this step has no tool {name!r:.60}. Use: {', '.join(self._box.names)}")
        if name in self._box.refusals:
            raise Refusal(f"{self._box.refusals[name]}. Go on without {name}")
        return TOOLS[name].model_validate_json(json_text.compact(arguments))

    async def _perform(self, number: int, tool: Tool) -> Outcome:
        if not tool.waits:
            return await self._actions.perform(tool)
        if number not in self._unwanted:
            wait = self._waits[number] = asyncio.create_task(self._actions.perform(tool))
            await asyncio.wait([wait])
            del self._waits[number]
            if not wait.cancelled():
                return wait.result()
        raise Refusal("the call was cancelled, or its run has ended")

    def _explain(self, error: Exception) -> str:
        match error:
            case Refusal():
                return str(error)
            case OrchestratorError():
                return f"{error.message}. {error.remedy}".strip()
            case ValidationError():
                faults = (
                    f"{'.'.join(map(str, each['loc'])) or 'arguments'}: {each['msg']}"
                    for each in error.errors()[:_MOST_FAULTS]
                )
                return "; ".join(faults).replace("Value error, ", "")
        log.exception("tool_failed", run_id=self._run.assignment.run)
        return f"the tool failed: {error!a:.300}"

    async def _store(self, event: str, about: dict[str, Any], **details: Any) -> None:
        """An outage of ours must not cost the step its time."""
        self._narrator.tell(story.stored(DriverEvent(event, about | details), self._mask))
        self._run.hold_timers(_LONGEST_OUTAGE_SECS)
        await self._narrator.catch_up()
        self._run.hold_timers(0)


@cache
def _schema(tool: type[Tool]) -> dict[str, Any]:
    """With no references, which not every model takes, and nothing that the description repeats."""
    whole = tool.model_json_schema()
    del whole["description"]

    def plain(schema: dict[str, Any]) -> dict[str, Any]:
        if "$ref" in schema:
            return plain(whole["$defs"][schema["$ref"].rpartition("/")[2]])
        kept = {k: each for k, each in schema.items() if k not in ("$defs", "title", "default")}
        if "items" in kept:
            kept["items"] = plain(kept["items"])
        if "properties" in kept:
            kept["properties"] = {name: plain(each) for name, each in kept["properties"].items()}
        return kept

    return plain(whole)
