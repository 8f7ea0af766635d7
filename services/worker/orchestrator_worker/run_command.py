"""Running a command that is no step.

It takes a slot beyond those that steps are counted against, so a step can always wait for one.
"""

import asyncio
import os
import tempfile
from contextlib import ExitStack
from pathlib import Path

from orchestrator_bus.operations.run_command import CommandResult, RunCommand
from orchestrator_core.runtime.call import Call
from orchestrator_core.runtime.service import handles
from orchestrator_worker.home import Home
from orchestrator_worker.launch import CannotStart, Launch, Reach
from orchestrator_worker.processes import MARK_VARIABLE
from orchestrator_worker.sandbox.box import Sandbox
from orchestrator_worker.sandbox.layout import Place
from orchestrator_worker.slots import End, Pieces
from orchestrator_worker.worker import Worker

_STDERR_BYTES = 2**16


@handles(RunCommand)
async def run_command(worker: Worker, call: Call, request: RunCommand) -> CommandResult:
    try:
        with ExitStack() as files:
            env = _environment(worker.home, request)
            for name, text in request.files.items():
                file = files.enter_context(tempfile.NamedTemporaryFile(dir=worker.home.path))
                await asyncio.to_thread(Path(file.name).write_bytes, text.encode())
                env[name] = file.name
            launch = Launch(
                argv=[*map(os.fsencode, request.argv)],
                env={os.fsencode(name): os.fsencode(value) for name, value in env.items()},
                cwd=request.directory,
                stdin=os.devnull,
                timeout_secs=request.timeout_secs,
                stall_secs=request.timeout_secs,
            )
            if not request.sandbox:
                return await _Command(worker, launch, request.stdout_limit).result
            sandbox = Sandbox(worker.home, request.sandbox, Place(request.directory))
            try:
                reach = Reach(readable=tuple(env[name] for name in request.files))
                launch = await asyncio.to_thread(sandbox.wrap, launch, reach)
                return await _Command(worker, launch, request.stdout_limit).result
            finally:
                await sandbox.close()
    except (OSError, CannotStart) as error:
        failure = f"could not be started: {error}"
        return CommandResult(failure=failure, stdout=b"", stderr=b"", overflowed=False)


def _environment(home: Home, request: RunCommand) -> dict[str, str]:
    names = os.environ if request.env_allowlist is None else request.env_allowlist
    env = {name: os.environ[name] for name in names if name in os.environ} | request.env
    path = f"{os.fsdecode(home.tools)}:{env.get('PATH', os.defpath)}"
    return env | {"PATH": path, MARK_VARIABLE: home.mark}


class _Command:
    def __init__(self, worker: Worker, launch: Launch, stdout_limit: int | None) -> None:
        self.result: asyncio.Future[CommandResult] = asyncio.get_running_loop().create_future()
        self._timeout_secs = launch.timeout_secs
        self._stdout_limit = stdout_limit
        self._stdout, self._stderr = bytearray(), b""
        self._overflowed = False
        self._slot = worker.slots.run(launch, self)

    def on_running(self, pid: int, pieces: Pieces) -> None:
        self._take(pieces)
        if self._overflowed:
            self._slot.send("kill")

    def on_ended(self, pid: int, pieces: Pieces, end: End) -> None:
        self._take(pieces)
        self._finish(self._failure(end))

    def on_slot_lost(self) -> None:
        self._finish("was lost with its slot, perhaps half done")

    def _take(self, pieces: Pieces) -> None:
        for stream, _, data in pieces:
            if stream == "stderr":
                self._stderr = (self._stderr + data)[-_STDERR_BYTES:]
            elif self._stdout_limit is not None and not self._overflowed:
                self._stdout += data
                self._overflowed = len(self._stdout) > self._stdout_limit

    def _failure(self, end: End) -> str | None:
        if end.error:
            return f"could not be started: {end.error}"
        if end.cause:
            return f"was stopped by its sandbox ({end.cause})"
        if self._overflowed:
            return f"printed more than {(self._stdout_limit or 0) >> 20} MiB"
        if end.ending != "exited" or end.status is None:
            return f"timed out after {self._timeout_secs} s"
        if end.status < 0:
            return f"was killed by signal {-end.status}"
        return f"exited with {end.status}" if end.status else None

    def _finish(self, failure: str | None) -> None:
        stdout = b"" if failure else bytes(self._stdout)
        if not self.result.cancelled():
            self.result.set_result(
                CommandResult(
                    failure=failure, stdout=stdout, stderr=self._stderr, overflowed=self._overflowed
                )
            )
