"""What surrounds each mutation: its policy, its audit record, and the event of a refused writer."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

from orchestrator_bus.access import Access
from orchestrator_bus.errors import Code, OrchestratorError
from orchestrator_bus.operations.sessions import AttachWriter, SendInput
from orchestrator_core.runtime.call import Call
from orchestrator_core.runtime.outbox import Outbox
from orchestrator_core.storage.database import Database
from orchestrator_sessiond import tables
from orchestrator_sessiond.lifecycle import Change
from orchestrator_sessiond.policy import Policy
from orchestrator_sessiond.registry import Registry


class SessionOutbox(Outbox):
    """A handler that makes its change without `commit` leaves a record only if it refuses."""

    def __init__(
        self, database: Database, registry: Registry, policy: Policy, hash_key: bytes
    ) -> None:
        super().__init__(
            tables.outbox,
            database,
            registry.writer,
            self._file_in_project,
            hash_key,
            is_enforced=policy.is_enforced,
        )
        self._registry = registry
        self._policy = policy

    async def perform(self, call: Call, handle: Callable[[], Awaitable[Any]]) -> Any:
        subject = call.subject
        await self._file_in_project(call)
        # Before the record: a client tries many times while the scheduler is away.
        await self._policy.refresh(subject.project)
        call.reason = await self._policy.mask(subject.project, call.reason)
        if isinstance(call.request, SendInput):  # A repeat under a later lease is still a repeat.
            call.request = replace(call.request, fencing_token=0)

        async def governed() -> Any:
            if call.request.declaration.access == Access.READ_ONLY:
                self._policy.require_read(subject.project)
            else:
                self._policy.require_control(subject.project)
            return await handle()

        try:
            return await super().perform(call, governed)
        except OrchestratorError as refusal:
            with suppress(OrchestratorError):
                if isinstance(call.request, AttachWriter):
                    await self._note_refused_writer(call, subject.target_id or "", refusal.code)
            raise

    async def _file_in_project(self, call: Call) -> None:
        with suppress(OrchestratorError):
            session = await self._registry.look(getattr(call.request, "session", None) or "")
            call.subject.project, call.subject.target_id = session.project, session.id

    async def _note_refused_writer(self, call: Call, session_id: str, code: Code) -> None:
        details = {"error_code": code}
        await self._registry.writer.submit(
            lambda batch: self._registry.change(
                batch,
                session_id,
                lambda session, _: Change(session, "session_writer_refused", details),
                call.cause,
            )
        )
