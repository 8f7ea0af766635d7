"""Telling the scheduler. A result is kept until the scheduler has stored it."""

import asyncio
import uuid

from orchestrator_bus.errors import OrchestratorError
from orchestrator_bus.link import Link
from orchestrator_bus.operations.workers import Exit, Heartbeat, Output, Progress, Report, Result


class Reporter:
    def __init__(self, link: Link) -> None:
        self.incarnation = uuid.uuid4().hex
        self.unstored: dict[str, Result] = {}
        self._link = link
        self._results: list[Result] = []
        self._progress: list[Progress] = []

    def ended(self, result: Result) -> None:
        self._send_soon()
        self.unstored[result.run] = result
        self._results.append(result)

    def progressed(self, progress: Progress) -> None:
        self._send_soon()
        self._progress.append(progress)

    def beat(self, slots: int, progress: list[Progress]) -> None:
        self._send(
            [], progress, Heartbeat(slots, [each.run for each in progress], [*self.unstored])
        )

    def _send_soon(self) -> None:
        if not self._results and not self._progress:
            asyncio.get_running_loop().call_soon(self._flush)

    def _flush(self) -> None:
        results, progress, self._results, self._progress = self._results, self._progress, [], []
        self._send(results, progress, None)

    def _send(
        self, results: list[Result], progress: list[Progress], beat: Heartbeat | None
    ) -> None:
        report = Report(
            incarnation=self.incarnation, results=results, progress=progress, heartbeat=beat
        )
        try:
            self._link.tell(report)
        except OrchestratorError as error:  # Too large for one message.
            if not results:
                raise
            if len(results) == 1 and not progress:
                _reject_output(results[0], error.message)
            for result in results:
                self._send([result], [], None)
            self._send([], progress, None)


def _reject_output(result: Result, reason: str) -> None:
    result.output = Output()
    result.findings.invalid = f"its output and captures cannot be stored: {reason}"
    result.exit_code = result.exit_code or Exit.INVALID_OUTPUT
