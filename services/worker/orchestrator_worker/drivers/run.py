"""The run of an agent program: headless, or on a terminal for a `tty` step."""

import asyncio
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from orchestrator_bus.operations.drivers import DriverEnd, DriverEvent, Reason, Usage
from orchestrator_bus.operations.workers import Assignment, Progress, Result, Stream
from orchestrator_core.runtime.service import in_background
from orchestrator_worker import json_text, launch, relay
from orchestrator_worker.coordination.server import Server
from orchestrator_worker.drivers import claude, story
from orchestrator_worker.drivers.narrator import Narrator
from orchestrator_worker.drivers.permissions import NOBODY_TO_ASK, Permissions
from orchestrator_worker.drivers.pipes import Lines, Stdin
from orchestrator_worker.drivers.program import ODD_LINE, SessionGone
from orchestrator_worker.drivers.stage import Stage
from orchestrator_worker.run import Run
from orchestrator_worker.slots import End, Pieces
from orchestrator_worker.terminal_run import TerminalRun

if TYPE_CHECKING:
    from orchestrator_worker.worker import Worker

_LINGER_SECS = 5  # After its result.
_PLAIN_LINE_BYTES = 2**16
_ERROR_BYTES = 1000
_SESSION_GONE = "[agent_session_not_found] the session that it was to continue is gone"
_FAILURES: dict[Reason, str] = {
    "auth": "could not log in",
    "billing": "has no credit left",
    "rate_limited": "hit a rate limit",
    "usage_limit": "hit its usage limit",
    "overloaded": "found its model overloaded",
    "max_turns": "used up its maxTurns",
    "budget": "reached its cost cap",
    "session_not_found": "did not find the session that it was to continue",
    "no_result": "ended without a result",
    "error": "failed",
}


class DriverRun(Run):
    def __init__(self, worker: "Worker", assignment: Assignment) -> None:
        super().__init__(worker, assignment)
        self._stage = stage = Stage(assignment, worker.home)
        self._program = stage.program
        self._lines: dict[Stream, Lines] = {"stdout": Lines(), "stderr": Lines()}
        self._stdin: Stdin | None = None
        self._narrator = Narrator(assignment.run, worker.link, stage.program.session)
        self._permissions = Permissions(
            self._narrator, partial(relay.call, worker.link, self), self._reply
        )
        self._tools = Server(worker, self, stage, self._narrator) if stage.call.tools else None
        self._dismissal: asyncio.TimerHandle | None = None
        self._was_dismissed = False
        self._printed = 0

    def progress(self, *, with_command: bool = False) -> Progress:
        return replace(super().progress(with_command=with_command), stdout_bytes=self._printed)

    def on_ended(self, pid: int, pieces: Pieces, end: End) -> None:
        if self._was_dismissed and end.ending == "interrupted":
            end = end._replace(ending="exited", status=0)
        super().on_ended(pid, [*pieces, *((each, time.time(), b"\n") for each in self._lines)], end)

    def _launch(self) -> tuple[launch.Launch, str]:
        stage, path = self._stage, self._stage.files / "stdin"
        try:
            prepared, shown = _prepare(stage, self.token, self._tools)
        except SessionGone:
            self._program.failure = "session_not_found", ""
            raise launch.CannotStart(_SESSION_GONE) from None
        if self._program.converses:
            self._stdin = Stdin(path)
        else:
            path.write_bytes(stage.prompt.encode())
        self._reach = stage.reach
        return prepared._replace(stdin=str(path)), shown

    def _start(self, prepared: launch.Launch | str) -> None:
        self._reply(self._program.first_input(self._stage.prompt))
        self._stage.prompt = ""
        if self._tools:
            self._tools.serve()
        super()._start(prepared)

    def _take(self, pieces: Pieces) -> None:
        for stream, at, data in pieces:
            self._printed += len(data) if stream == "stdout" else 0
            for line in self._lines[stream].feed(data):
                self._take_line(stream, at, line.decode(errors="replace"))
        if not self._dismissal and (self._program.has_result or self._program.failure):
            if self._stdin:
                self._stdin.close()
            secs = _LINGER_SECS if self._program.has_result else 0
            self._dismissal = asyncio.get_running_loop().call_later(secs, self._dismiss)

    def _take_line(self, stream: Stream, at: float, text: str) -> None:
        if stream == "stdout" and text.startswith("{"):
            with suppress(*ODD_LINE):
                self._hear(at, self._program.read(json_text.parse(text)))
        else:
            line = self._stage.mask(text, _PLAIN_LINE_BYTES).encode() + b"\n"
            self._log.add(stream, at, line)
            if stream == "stderr":
                self._tails[stream].add(line)

    def _hear(self, at: float, events: Iterable[DriverEvent]) -> None:
        for event in events:
            about = event.payload
            if event.type.startswith("approval_") and not self._stage.call.asks:
                self._reply(claude.refuse(about["request_id"], NOBODY_TO_ASK))
                continue
            self._log.add("stdout", at, story.logged(event, self._stage.mask).encode())
            self._narrator.tell(story.stored(event, self._stage.mask))
            if event.type == "approval_requested":
                self._permissions.ask(about["request_id"], about["scope"])
            elif event.type == "approval_withdrawn":
                self._permissions.withdraw(about["request_id"])

    def _reply(self, text: str) -> None:
        if self._stdin:
            self._stdin.write(text)

    def _dismiss(self) -> None:
        """All that matters is known, so how it exits no longer does."""
        if self._slot and not self._killed_as:
            self._was_dismissed = True
            self._slot.send("kill")

    def _end(self, result: Result) -> None:
        self.has_ended, self._slot = True, None
        self._hear(time.time(), self._program.flush())
        self._permissions.close()
        if self._stdin:
            self._stdin.close()
        in_background(self._end_story(result))

    async def _end_story(self, result: Result) -> None:
        await _clear(self._stage, self._tools)
        await asyncio.to_thread(self._stage.recount)
        self._conclude(result)
        await self._narrator.catch_up()
        super()._end(result)

    def _conclude(self, result: Result) -> None:
        program, stage = self._program, self._stage
        if not self._pid:
            result.driver = DriverEnd(program.failure and program.failure[0], usage=Usage(0, 0, 0))
            return
        end, words = program.conclude(result.exit_code, self._tails["stderr"].text())
        end.has_stale_login = end.reason == "auth" and stage.has_stale_login
        end.denied_tools = [stage.mask(name, 200) for name in dict.fromkeys(end.denied_tools)][:50]
        result.driver = end
        self._tails["stdout"].add(json_text.clean(program.answer).encode())
        if result.exit_code < 0:  # We ended it, or something else did, and the result says so.
            end.reason = None
        elif end.reason:
            cause = f": {' '.join(stage.mask(words, _ERROR_BYTES).split())}" if words else ""
            result.error = f"[agent_{end.reason}] {program.title} {_FAILURES[end.reason]}{cause}"
            result.exit_code = result.exit_code or 1

    def _read_output(self, result: Result) -> None:
        super()._read_output(result)
        denied = result.driver.denied_tools if result.driver else []
        was_to_change = self.assignment.role in ("implement", "fix") and not result.exit_code
        if denied and was_to_change and result.findings.changed_files is False:
            result.exit_code = 1
            result.error = (
                f"[agent_tools_denied] it was denied {', '.join(denied)} and changed nothing."
                f" {self._program.how_to_allow}"
            )


class InteractiveRun(TerminalRun):
    def __init__(self, worker: "Worker", assignment: Assignment) -> None:
        super().__init__(worker, assignment)
        self._stage = stage = Stage(assignment, worker.home)
        narrator = Narrator(assignment.run, worker.link, lambda: None)
        self._tools = Server(worker, self, stage, narrator) if stage.call.tools else None

    def _launch(self) -> tuple[launch.Launch, str]:
        try:
            prepared = _prepare(self._stage, self.token, self._tools)
        except SessionGone:
            raise launch.CannotStart(_SESSION_GONE) from None
        self._reach = self._stage.reach
        return prepared

    def _start(self, prepared: launch.Launch | str) -> None:
        if self._tools:
            self._tools.serve()
        super()._start(prepared)

    async def _end_session(self, result: Result, is_lost: bool) -> None:
        await _clear(self._stage, self._tools)
        await super()._end_session(result, is_lost)


def _prepare(stage: Stage, token: str, tools: Server | None) -> tuple[launch.Launch, str]:
    prepared = stage.prepare(token, tools.command if tools else None)
    if tools:
        tools.listen()
    return prepared


async def _clear(stage: Stage, tools: Server | None) -> None:
    if tools:
        await tools.close()
    await asyncio.to_thread(stage.clear)
