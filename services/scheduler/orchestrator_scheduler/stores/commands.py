"""A StoreBackendProvider: the user's own commands, run by a worker."""

import asyncio
import json
import math
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from orchestrator_bus.errors import Code, OrchestratorError
from orchestrator_bus.operations.stores import MAX_PAGE_ENTRIES, MAX_VALUE_BYTES, Entry
from orchestrator_core.manifests.stores import DAY_SECS, ProviderCommands, Retention
from orchestrator_scheduler.command_runner import CommandRunner
from orchestrator_scheduler.stores.provider import Listing

_LIST_BYTES = 30 * 2**20  # What fits in a bus message.


class _TooMuchOutput(OrchestratorError):
    pass


@dataclass
class CommandProvider:
    runner: CommandRunner
    name: str
    commands: ProviderCommands
    project: str
    store: str
    inherits_environment: bool
    before_write: Callable[[], Awaitable[None]]

    async def get(self, key: str) -> Entry | None:
        printed = await self._run("get", MAX_VALUE_BYTES + 1, KEY=key)
        try:
            value = printed.decode().removesuffix("\n")
        except UnicodeDecodeError:
            raise self._failure("get", "printed something that is not UTF-8") from None
        return Entry(key=key, value=value, updated_at=None) if value else None

    async def list(self, limit: int, offset: int) -> Listing:
        try:
            printed = await self._run("list", _LIST_BYTES, LIMIT=str(limit), OFFSET=str(offset))
        except _TooMuchOutput:
            if limit == 1:
                raise
            return await self.list(max(limit // 8, 1), offset)
        try:
            entries = await asyncio.to_thread(_entries, printed)
        except (ValueError, LookupError, TypeError, RecursionError):
            problem = "printed no JSON array of {key, value, updated_at}"
            raise self._failure("list", problem) from None
        return Listing(entries[:limit], done=len(entries) < limit)

    async def put(self, key: str, value: str, task_id: str | None) -> None:
        await self._run("put", None, KEY=key, VALUE=value, TASK_ID=task_id or "")

    async def delete(self, key: str) -> None:
        await self._run("delete", None, KEY=key)

    async def prune(self, retention: Retention) -> None:
        limits = {"MAX_ENTRIES": retention.max_entries, "TTL_SECONDS": retention.ttl_secs}
        limits["TTL_DAYS"] = math.ceil((retention.ttl_secs or 0) / DAY_SECS)  # Never too early.
        given = {name: str(limit) for name, limit in limits.items() if limit}
        if self.commands.prune:
            await self._run("prune", None, **given)
        elif given:
            raise self._failure("prune", "is missing, so the retention cannot be applied")

    async def clear(self) -> None:
        deleted: set[str] = set()
        while keys := {each["key"] for each in (await self.list(MAX_PAGE_ENTRIES, 0)).entries}:
            if keys <= deleted:
                raise self._failure("delete", "left entries that `list` still shows")
            for key in keys - deleted:
                await self.delete(key)
            deleted |= keys

    async def _run(self, verb: str, stdout_limit: int | None, **inputs: str) -> bytes:
        inputs |= {"STORE_NAME": self.store, "PROJECT_ID": self.project}
        request = self.runner.prepare(self.project, getattr(self.commands, verb), inputs)
        request.stdout_limit = stdout_limit
        if self.inherits_environment:
            request.env_allowlist = None
        if verb not in ("get", "list"):
            await self.before_write()
        result = await self.runner.run(request)
        if result["failure"]:
            kind = _TooMuchOutput if result["overflowed"] else OrchestratorError
            raise self._failure(verb, self.runner.explain(self.project, result), kind)
        return result["stdout"]

    def _failure(
        self, verb: str, problem: str, kind: type[OrchestratorError] = OrchestratorError
    ) -> OrchestratorError:
        return kind(
            Code.STORE_PROVIDER_FAILED,
            f"the {verb} command of provider '{self.name}' {problem}",
            f"See it with: orchestrator describe storebackendprovider/{self.name}",
        )


def _entries(printed: bytes) -> list[Entry]:
    def text(value: object) -> str:
        spelled = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        return spelled.encode(errors="replace").decode()

    rows = json.loads(printed.strip() or b"[]")
    if not isinstance(rows, list):
        raise TypeError
    return [
        Entry(
            key=text(row["key"]),
            value=text(row["value"]),
            updated_at=None if row.get("updated_at") is None else text(row["updated_at"]),
        )
        for row in rows
    ]
