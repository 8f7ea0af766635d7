"""The run of a `tty` step. Its output goes to sessiond, which may also ask for it to end.

Its result goes to the scheduler only when sessiond has the whole transcript and knows of the end.
"""

import asyncio
import math
import os
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from orchestrator_bus.errors import OrchestratorError
from orchestrator_bus.operations.terminals import (
    Order,
    ReportSession,
    SessionEnd,
    Typed,
    TypeInput,
    session_id,
)
from orchestrator_bus.operations.workers import Assignment, Ending, Exit, Progress, Result
from orchestrator_core.runtime.service import in_background
from orchestrator_worker import launch, output
from orchestrator_worker.run import Run
from orchestrator_worker.sandbox.box import Sandbox
from orchestrator_worker.slots import End, Pieces
from orchestrator_worker.terminal import Terminal
from orchestrator_worker.transcript import Transcript

if TYPE_CHECKING:
    from orchestrator_worker.worker import Worker

_RETRY_SECS = 0.1
_COMPLAINT_BYTES = 4096
_SIGNPOST = """\
This step runs in session {0}.
  Its output:   orchestrator agent session read {0} --follow
  Take it over: orchestrator agent session attach {0} --mode writer --interactive
"""


class TerminalRun(Run):
    _slot_order = "start_on_terminal"

    def __init__(self, worker: "Worker", assignment: Assignment) -> None:
        super().__init__(worker, assignment)
        self._session = session_id(assignment.run)
        self._transcript = Transcript(assignment, worker.link, worker.home.path)
        self._output_file = f"{worker.home.path}/{assignment.run}.output.json"
        self._terminal: Terminal | None = None
        self._last_shown = b""
        self._order: Order = "keep"
        self._session_end: SessionEnd | None = None
        self._has_news = asyncio.Event()
        self._reporting = asyncio.create_task(self._keep_reporting())

    def report(self) -> None:
        self._has_news.set()

    async def type(self, given: TypeInput) -> Typed:
        self._transcript.note_key()
        return await self._terminal.type(given) if self._terminal else "blocked"

    def kill(self, ending: Ending = "interrupted") -> None:
        if not self._killed_as:
            self.report()
        super().kill(ending)

    def progress(self, *, with_command: bool = False) -> Progress:
        progress = super().progress(with_command=with_command)
        return replace(progress, stdout_bytes=self._transcript.total)

    def on_running(self, pid: int, pieces: Pieces) -> None:
        super().on_running(pid, pieces)
        self.report()

    def on_ended(self, pid: int, pieces: Pieces, end: End) -> None:
        if end.ending == "interrupted" and not self._killed_as:  # By sessiond's order.
            end = end._replace(ending="exited")
        super().on_ended(pid, pieces, end)

    def on_slot_lost(self) -> None:
        error = "[worker_lost] the process that supervised its session died"
        self._end(Result(self.assignment.run, "exited", Exit.SIGNALLED, error), is_lost=True)

    def _confine(self, sandbox: Sandbox, prepared: launch.Launch) -> launch.Launch:
        Path(self._output_file).touch(mode=0o600)
        self._reach = self._reach._replace(writable=(*self._reach.writable, self._output_file))
        return super()._confine(sandbox, prepared)

    def _complaints(self) -> str:
        return self._last_shown.decode(errors="replace").replace("\r", "")

    def _show(self, data: bytes) -> None:
        if self._sandbox:
            self._last_shown = (self._last_shown + data)[-_COMPLAINT_BYTES:]
        self._transcript.take(data)

    def _start(self, prepared: launch.Launch | str) -> None:
        if not isinstance(prepared, str):
            try:
                self._terminal = Terminal(self._show)
            except OSError as error:
                prepared = f"could not be given a terminal: {error}"
            else:
                prepared = self._on_terminal(prepared, self._terminal)
                self._log.add("stderr", time.time(), _SIGNPOST.format(self._session).encode())
        super()._start(prepared)

    def _on_terminal(self, prepared: launch.Launch, terminal: Terminal) -> launch.Launch:
        own = {
            b"ORCH_SESSION_ID": self._session.encode(),
            b"ORCH_STEP_ID": str(self.assignment.tty_step).encode(),
            b"ORCH_OUTPUT_JSON_PATH": os.fsencode(self._output_file),
        }
        return prepared._replace(
            env={b"TERM": b"xterm-256color"} | prepared.env | own,
            stdin=terminal.path,
            timeout_secs=prepared.timeout_secs or math.inf,
            stall_secs=math.inf,
        )

    def _verdict(self, end: End) -> tuple[int, str | None]:
        exit_code, error = super()._verdict(end)
        if self._order == "reclaim" and end.ending == "exited":
            return Exit.SIGNALLED, "[worker_lost] its session failed while its worker was silent"
        if self._order == "close" and end.ending == "exited" and exit_code:
            cause = error or f"exit code {exit_code}"
            return exit_code, f"[session_closed] its session was closed: {cause}"
        return exit_code, error

    def _end(self, result: Result, *, is_lost: bool = False) -> None:
        self.has_ended, self._slot = True, None
        if self._terminal:
            self._terminal.close()
        self._transcript.close()
        in_background(self._end_session(result, is_lost))

    async def _end_session(self, result: Result, is_lost: bool) -> None:
        await self._transcript.finish()
        self._session_end = SessionEnd(
            result.exit_code, "worker_lost" if is_lost else None if self._pid else "not_started"
        )
        self.report()
        await self._reporting
        await asyncio.to_thread(self._read_output_file)
        super()._end(result)

    def _read_output_file(self) -> None:
        """It stands for what another step prints. To write none is no fault."""
        stdout = self._tails["stdout"]
        with suppress(OSError):
            if os.path.isfile(self._output_file):
                with open(self._output_file, "rb") as file:
                    file.seek(max(os.fstat(file.fileno()).st_size - output.KEPT_BYTES, 0))
                    stdout.add(file.read(output.KEPT_BYTES))
            os.unlink(self._output_file)
        if self.assignment.agent and not stdout.total:
            self.assignment.agent.needs_json = False

    async def _keep_reporting(self) -> None:
        while True:
            self._has_news.clear()
            report = ReportSession(
                task=self.assignment.task,
                run=self.assignment.run,
                pid=self._pid or None,
                is_stopping=self._killed_as is not None,
                end=self._session_end,
            )
            try:
                order = await self._worker.link.call(report)
            except (OrchestratorError, TimeoutError):
                await asyncio.sleep(_RETRY_SECS)
                continue
            if report.end:
                return
            if order != "keep" and self._slot:
                self._order = order
                self._slot.send("kill")
            await self._has_news.wait()
