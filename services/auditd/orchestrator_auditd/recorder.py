"""The records that no outbox holds: of calls to auditd, and of those that end at the broker."""

from orchestrator_auditd import chain
from orchestrator_bus.errors import OrchestratorError
from orchestrator_core.runtime import records
from orchestrator_core.runtime.call import Call
from orchestrator_core.storage.writer import Batch, Writer

_SOURCE = "auditd"


class Recorder:
    def __init__(self, writer: Writer) -> None:
        self._writer = writer

    async def note(self, call: Call, error: OrchestratorError | None) -> None:
        call.request_hash = records.request_hash(call, b"")  # These arguments hold no secret.

        def change(batch: Batch) -> None:
            place = chain.copied_up_to(batch.connection, _SOURCE) + 1
            chain.append(batch, _SOURCE, [(place, records.describe(call, error))])

        await self._writer.submit(change)
        call.is_recorded = True
