"""One run on this worker, from its assignment to its result."""

import asyncio
import os
import signal
import time
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import structlog

from orchestrator_bus.errors import OrchestratorError
from orchestrator_bus.operations.sandbox import Denial
from orchestrator_bus.operations.workers import Assignment, Ending, Exit, Progress, Result
from orchestrator_core.redaction import hide, redact
from orchestrator_core.runtime.service import in_background
from orchestrator_worker import git, installers, launch, output, ticket_duty
from orchestrator_worker.run_log import RunLog
from orchestrator_worker.sandbox.box import Sandbox
from orchestrator_worker.slots import End, Pieces, Slot

if TYPE_CHECKING:
    from orchestrator_worker.worker import Worker


log = structlog.get_logger()
_EXCERPT_CHARACTERS = 500


class Run:
    _slot_order = "start"

    def __init__(self, worker: "Worker", assignment: Assignment) -> None:
        self.assignment = assignment
        self.token = os.urandom(16).hex()
        self.has_ended = False  # Its processes have; its result may still be in the making.
        self._worker = worker
        self._log = RunLog(
            assignment.run,
            assignment.runner.redaction_patterns,
            worker.link,
            worker.home.path,
            secrets=assignment.secrets,
        )
        self._tails = {"stdout": output.Tail(), "stderr": output.Tail()}
        self._prompt_file = f"{worker.home.path}/{assignment.run}.prompt"
        self._started = time.monotonic()
        self._command: str | None = None
        self._slot: Slot | None = None
        self._pid: int | None = None
        self._killed_as: Ending | None = None
        self._files_before: str | None = None
        self._reach = launch.Reach()  # Known once `_launch` has returned.
        self._sandbox = Sandbox.for_run(worker.home, assignment) if assignment.sandbox else None
        self._slot_end: End | None = None

    def begin(self) -> None:
        if (
            launch.touches_files(self.assignment)
            or self.assignment.watches_all_but
            or self._sandbox
        ):
            in_background(self._begin_in_thread())
        else:
            self._start(self._prepare())

    def kill(self, ending: Ending = "interrupted") -> None:
        self._killed_as = self._killed_as or ending
        if self._slot:
            self._slot.send("kill")

    def hold_timers(self, secs: float) -> None:
        if self._slot:
            self._slot.send("hold", secs)

    def progress(self, *, with_command: bool = False) -> Progress:
        return Progress(
            run=self.assignment.run,
            pid=self._pid or 0,
            elapsed_secs=time.monotonic() - self._started,
            stdout_bytes=self._tails["stdout"].total,
            stderr_bytes=self._tails["stderr"].total,
            command=self._command if with_command else None,
        )

    def on_running(self, pid: int, pieces: Pieces) -> None:
        if self._pid is None:
            self._pid = pid
            self._worker.reporter.progressed(self.progress(with_command=True))
        self._take(pieces)
        self._log.send()

    def on_ended(self, pid: int, pieces: Pieces, end: End) -> None:
        self._pid, self._slot_end = pid, end
        self._take(pieces)
        ending = self._killed_as if end.ending == "interrupted" and self._killed_as else end.ending
        exit_code, error = self._verdict(end)
        self._end(
            Result(self.assignment.run, ending, exit_code, error, duration_ms=end.duration_ms)
        )

    def on_slot_lost(self) -> None:
        self._end(Result(self.assignment.run, "lost", Exit.INTERRUPTED))

    async def _begin_in_thread(self) -> None:
        self._start(await asyncio.to_thread(self._prepare))

    def _prepare(self) -> launch.Launch | str:
        """What to start, or why nothing can be."""
        try:
            if self._sandbox:
                self._sandbox.make_directory()
            self._files_before = self._fingerprint()
            prepared, self._command = self._launch()
            if self._sandbox:
                prepared = self._confine(self._sandbox, prepared)
        except launch.CannotStart as error:
            return str(error)
        except OrchestratorError as error:
            return f"[{error.code}] {error.message}"
        except Exception as error:  # Whatever it was, the step must end and say so.
            log.exception(
                "run_not_prepared", task_id=self.assignment.task, run_id=self.assignment.run
            )
            return f"could not be prepared: {error!r:.300}"
        return prepared

    def _launch(self) -> tuple[launch.Launch, str]:
        home = self._worker.home
        env = home.step_env(self.token)
        if self.assignment.role == "setup":
            env |= {os.fsencode(k): os.fsencode(v) for k, v in self._installer_env().items()}
        return launch.prepare(self.assignment, env, home.tools, self._prompt_file)

    def _installer_env(self) -> dict[str, str]:
        if not (profile := self.assignment.sandbox):
            return installers.settings()
        copies = self._worker.home.path / "installers"
        self._reach = launch.Reach(readable=(str(copies),))
        return installers.confined_settings(copies, profile.readable_paths)

    def _confine(self, sandbox: Sandbox, prepared: launch.Launch) -> launch.Launch:
        reach = self._reach._replace(readable=(*self._reach.readable, self._prompt_file))
        return sandbox.wrap(prepared, reach, on_terminal=bool(self.assignment.tty_step))

    def _start(self, prepared: launch.Launch | str) -> None:
        run = self.assignment.run
        if self._killed_as:
            self._end(Result(run, "interrupted", Exit.INTERRUPTED))
        elif isinstance(prepared, str):
            self._end(Result(run, "exited", Exit.NOT_STARTED, prepared))
        else:
            try:
                self._slot = self._worker.slots.run(prepared, self, self._slot_order)
            except OSError as error:
                self._end(Result(run, "exited", Exit.NOT_STARTED, f"could not be started: {error}"))

    def _take(self, pieces: Pieces) -> None:
        for stream, at, data in pieces:
            self._tails[stream].add(data)
            self._log.add(stream, at, data)

    def _verdict(self, end: End) -> tuple[int, str | None]:
        ending, status, error, *_ = end
        if error:
            return Exit.NOT_STARTED, f"could not be started: {error}"
        if ending == "timed_out":
            return Exit.TIMED_OUT, f"timed out after {self.assignment.timeout_secs} s"
        if ending == "stalled":
            return Exit.STALLED, f"printed nothing for {self.assignment.stall_timeout_secs} s"
        if ending != "exited" or status is None:
            return Exit.INTERRUPTED, None
        if status < 0:
            return Exit.SIGNALLED, f"killed by signal {-status} ({signal.strsignal(-status)})"
        return status, None

    def _end(self, result: Result) -> None:
        self.has_ended, self._slot = True, None
        result.command, result.pid = self._command, self._pid
        if result.ending == "timed_out":
            result.timeout_secs = self.assignment.timeout_secs
        if self.assignment.agent:
            with suppress(FileNotFoundError):
                os.unlink(self._prompt_file)
        self._log.close()
        short_log, assignment = self._log.take_if_short(), self.assignment
        if short_log is None or assignment.tickets or self._files_before or self._sandbox:
            in_background(self._end_slowly(result))
        else:
            result.log = short_log
            self._read_output(result)
            self._worker.finish(self, result)

    async def _end_slowly(self, result: Result) -> None:
        if self._sandbox:
            await self._sandbox.close()  # Before we run git on anything that it has left.
            for ref in self._sandbox.kept_refs:
                note = f"Commits that did not reach the branch are kept at {ref}\n"
                self._log.add("stderr", time.time(), note.encode(errors="replace"))
                self._log.close()
        await asyncio.to_thread(self._read_output, result)
        short_log = self._log.take_if_short()
        if short_log is None:
            await self._log.finish()
        result.log = short_log or []
        self._worker.finish(self, result)

    def _read_output(self, result: Result) -> None:
        if result.exit_code == Exit.INTERRUPTED:
            return
        assignment, artifacts = self.assignment, list[Any]()
        stdout, stderr = self._tails["stdout"].text(), self._tails["stderr"].text()
        denial = self._judge(self._sandbox, result) if self._sandbox else None
        try:
            result.output, result.findings, artifacts = output.read(
                assignment, result.exit_code, stdout, stderr
            )
            if self._files_before:
                result.findings.changed_files = self._fingerprint() != self._files_before
        except Exception as error:  # A run that never reports would hold its task for ever.
            log.exception("output_not_read", task_id=self.assignment.task, run_id=result.run)
            result.findings.invalid = f"its output could not be read: {error!r:.200}"
        result.findings.denial = denial
        if result.findings.invalid and result.exit_code == 0:
            result.exit_code = Exit.INVALID_OUTPUT
        if assignment.tickets:
            result.tickets = ticket_duty.perform(assignment, result, artifacts, stdout, stderr)

    def _judge(self, sandbox: Sandbox, result: Result) -> Denial | None:
        assignment = self.assignment
        said = hide(self._complaints(), assignment.secrets)
        if denial := sandbox.judge(result, self._slot_end, said):
            patterns = assignment.runner.redaction_patterns
            denial.stderr_excerpt = redact(denial.stderr_excerpt, patterns)[:_EXCERPT_CHARACTERS]
        return denial

    def _complaints(self) -> str:
        return self._tails["stderr"].text()

    def _fingerprint(self) -> str | None:
        spared, worktree = self.assignment.watches_all_but, self.assignment.worktree
        git_dir = worktree.git_dir if worktree else None
        with suppress(OrchestratorError):  # It is only for a warning.
            return git.fingerprint(self.assignment.directory, spared, git_dir) if spared else None
        return None
