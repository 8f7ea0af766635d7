"""Storing what runs print. A worker masks the secrets that it was given, and we the others."""

import asyncio
from collections.abc import Sequence

from orchestrator_bus.operations.workers import AppendLog, Chunk, Stream
from orchestrator_core.redaction import hide, settled
from orchestrator_core.runtime.call import Call
from orchestrator_core.runtime.service import handles
from orchestrator_core.storage.writer import Batch
from orchestrator_scheduler.scheduler import Scheduler


@handles(AppendLog)
async def append_log(scheduler: Scheduler, call: Call, request: AppendLog) -> dict[Stream, int]:
    worker = scheduler.fleet.get(call.caller.actor)
    # A repeat may overtake the first, and both would then write from the same place.
    async with worker.log_locks.setdefault(request.run, asyncio.Lock()):
        task = await scheduler.look(lambda _: worker.runs.get(request.run))
        if not task or not (run := task.runs.get(request.run)):
            return {}
        secrets = scheduler.catalog.secret_values(task.project)
        masking = Masking(secrets, run.received, run.logged)

        def write() -> list[Chunk]:
            chunks = masking.take(request.chunks, is_last=request.is_last)
            scheduler.log_files.write(task.id, run.id, chunks)
            return chunks

        chunks = await asyncio.to_thread(write)

        def index(_: Batch) -> None:
            if holder := worker.runs.get(request.run):
                holder.runs[request.run].received = masking.received
                scheduler.board.note_log(holder, holder.runs[request.run], chunks, inline=False)

        await scheduler.writer.submit(index)
        return {stream: len(held) for stream, held in masking.held.items() if held}


class Masking:
    """What might begin a secret is not taken, so it stays with the worker until more has come."""

    def __init__(
        self, secrets: Sequence[str], received: dict[str, int], logged: dict[str, int]
    ) -> None:
        self._secrets = secrets
        self.received, self._logged = dict(received), dict(logged)
        self.held: dict[Stream, bytes] = {}

    def take(self, chunks: list[Chunk], *, is_last: bool) -> list[Chunk]:
        last = {chunk.stream: chunk for chunk in chunks} if is_last else {}
        masked = []
        for chunk in chunks:
            stream, held = chunk.stream, self.held.get(chunk.stream, b"")
            received, logged = self.received.get(stream, 0), self._logged.get(stream, 0)
            text = held + chunk.data[max(received + len(held) - chunk.offset, 0) :]
            count = len(text) if chunk is last.get(stream) else settled(text, self._secrets)
            self.held[stream], self.received[stream] = text[count:], received + count
            if data := hide(text[:count], self._secrets):
                masked.append(Chunk(stream, logged, chunk.time, data))
                self._logged[stream] = logged + len(data)
        return masked
