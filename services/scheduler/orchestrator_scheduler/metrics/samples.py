"""Collecting optional samples. They wait in memory, so that a read never waits for the disk."""

import asyncio
import math
import time
from typing import Any, Literal

from orchestrator_core.manifests.kinds import Project
from orchestrator_core.storage.writer import Batch, Writer
from orchestrator_scheduler.metrics.rollups import roll_up
from orchestrator_scheduler.metrics.sheet import band_of
from orchestrator_scheduler.metrics.tables import samples
from orchestrator_scheduler.resources.catalog import Catalog

Name = Literal["timeline_projection_seconds", "timeline_response_bytes"]

_GATHER_SECS = 5
_INSERT = samples.insert()


class Samples:
    def __init__(self, writer: Writer, catalog: Catalog) -> None:
        self._writer = writer
        self._catalog = catalog
        self._waiting: list[dict[str, Any]] = []

    def record(self, project: str, name: Name, value: float) -> None:
        """Call it on the event loop. If the sample cannot be stored, it is dropped."""
        is_collected = self._catalog.policy(project).observability.process_metrics.enabled
        if not is_collected or not 0 <= value < math.inf:
            return
        if not self._waiting:
            asyncio.get_running_loop().call_later(_GATHER_SECS, self._flush)
        now = time.time()
        when = {"created_at": now, "minute": int(now // 60)}
        self._waiting.append(
            {"project": project, "name": name, "value": value, "band": band_of(value), **when}
        )

    async def settle(self) -> None:
        """Wait until the samples so far are stored."""
        self._flush()
        await self._writer.submit(lambda _: None)

    def _flush(self) -> None:
        waiting, self._waiting = self._waiting, []

        def store(batch: Batch) -> None:
            projects = self._catalog.shelf("", Project)  # One may have been deleted since.
            rows = [row for row in waiting if row["project"] in projects]
            batch.write(_INSERT, rows)
            for project, minute in {(row["project"], row["minute"]) for row in rows}:
                roll_up(batch.connection, project, minute, minute)

        if waiting:
            self._writer.post(store)
