"""Having a worker run a hook, or a store provider's command."""

import asyncio
from contextlib import suppress
from pathlib import Path

from orchestrator_bus.errors import Code, OrchestratorError
from orchestrator_bus.link import Link
from orchestrator_bus.operations.run_command import CommandResult, RunCommand
from orchestrator_core.redaction import redact
from orchestrator_core.shell import MAX_VALUE_BYTES
from orchestrator_scheduler.resources.catalog import Catalog
from orchestrator_scheduler.workers.fleet import Fleet

TIMEOUT_SECS = 30

_MOST_AT_ONCE = 16
_QUEUE_SECS = 20  # Less than the timeout, so that commands that call each other come to an end.
_WORKER_PATIENCE_SECS = 10  # After a restart, workers count only from their next heartbeat.
_KILL_SECS = 15
_SHOWN_CHARACTERS = 2000


class CommandRunner:
    def __init__(self, link: Link, fleet: Fleet, catalog: Catalog, directory: Path) -> None:
        self._link = link
        self._fleet = fleet
        self._catalog = catalog
        self._directory = directory
        self._room = asyncio.Semaphore(_MOST_AT_ONCE)

    def prepare(self, project: str, command: str, inputs: dict[str, str]) -> RunCommand:
        """An input is a variable. A command that names `<input>_FILE` gets it in a file too."""
        files = {f"{name}_FILE": text for name, text in inputs.items() if f"{name}_FILE" in command}
        env = {}
        for name, text in inputs.items():
            if "\0" not in text and len(text.encode()) <= MAX_VALUE_BYTES:
                env[name] = text
            elif f"{name}_FILE" not in files:
                raise OrchestratorError(
                    Code.INVALID_ARGUMENT,
                    f"${name} cannot carry a NUL, or more than {MAX_VALUE_BYTES >> 10} KiB",
                    f'Have the command read the file "${name}_FILE" instead.',
                )
        runner = self._catalog.policy(project).runner
        return RunCommand(
            argv=[runner.shell, runner.shell_arg, command],
            directory=str(self._directory),
            env=env,
            files=files,
            env_allowlist=runner.env_allowlist,
            timeout_secs=TIMEOUT_SECS,
            stdout_limit=None,
        )

    async def run(self, request: RunCommand) -> CommandResult:
        """Run it at most once: if its answer is lost, no other worker is asked."""
        try:
            await asyncio.wait_for(self._room.acquire(), _QUEUE_SECS)
        except TimeoutError:
            return _failed(f"was not run, because {_MOST_AT_ONCE} others are still running")
        try:
            return await self._send(request)
        finally:
            self._room.release()

    def explain(self, project: str, result: CommandResult) -> str:
        """How a command failed, and the end of what it said, without the project's secrets."""
        said = result["stderr"].decode(errors="replace")
        patterns = self._catalog.policy(project).runner.redaction_patterns
        said = redact(said, patterns, self._catalog.secret_values(project)).strip()
        return f"{result['failure']}{': ' * bool(said)}{said[-_SHOWN_CHARACTERS:]}"

    async def _send(self, request: RunCommand) -> CommandResult:
        loop = asyncio.get_running_loop()
        give_up = loop.time() + _WORKER_PATIENCE_SECS
        while loop.time() < give_up:
            # Always the same one, if it is there: a provider may keep its data on that machine.
            worker = min((each.name for each in self._fleet.online()), default=None)
            if worker and (result := await self._ask(worker, request)):
                return result
            await asyncio.sleep(0.05)
        return _failed("was not run, because no worker is connected")

    async def _ask(self, worker: str, request: RunCommand) -> CommandResult | None:
        """None if the request did not reach the worker."""
        with suppress(TimeoutError):
            try:
                limit_secs = request.timeout_secs + _KILL_SECS
                return await self._link.call(request, to=worker, timeout=limit_secs)
            except OrchestratorError as error:
                if error.code == Code.SERVICE_UNAVAILABLE:
                    return None
                if error.code != Code.OUTCOME_UNKNOWN:
                    raise
        return _failed(f"may or may not have run, because {worker} did not answer")


def _failed(failure: str) -> CommandResult:
    return CommandResult(failure=failure, stdout=b"", stderr=b"", overflowed=False)
