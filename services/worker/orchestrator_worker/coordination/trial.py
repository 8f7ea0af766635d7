"""A test command that is run for an agent, in a slot of its own."""

import asyncio
import math
import os
from collections.abc import Coroutine
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from orchestrator_bus.operations.workers import Result
from orchestrator_core import toolchains
from orchestrator_worker import launch, output
from orchestrator_worker.drivers.programs import PROGRAMS
from orchestrator_worker.launch import CannotStart, Launch, Reach
from orchestrator_worker.run import Run
from orchestrator_worker.sandbox.box import Sandbox
from orchestrator_worker.slots import End, Pieces

if TYPE_CHECKING:
    from orchestrator_worker.worker import Worker

T = TypeVar("T")

_KEYS = {name.encode() for program in PROGRAMS.values() for name in program.keys}


class _Trial:
    def __init__(self) -> None:
        self.tails = {"stdout": output.Tail(), "stderr": output.Tail()}
        self.end: asyncio.Future[End | None] = asyncio.get_running_loop().create_future()

    def on_running(self, pid: int, pieces: Pieces) -> None:
        for stream, _, data in pieces:
            self.tails[stream].add(data)

    def on_ended(self, pid: int, pieces: Pieces, end: End) -> None:
        self.on_running(pid, pieces)
        self.end.set_result(end)

    def on_slot_lost(self) -> None:
        self.end.set_result(None)


async def run(worker: "Worker", parent: Run, command: str) -> tuple[int, str, str]:
    """Return its exit code, stdout and stderr. Even if cancelled, this leaves no process."""
    assignment, trial = parent.assignment, _Trial()
    sandbox = Sandbox.for_run(worker.home, assignment) if assignment.sandbox else None
    try:
        prepared = await _see_through(asyncio.to_thread(_prepare, worker, parent, command, sandbox))
        end = await _watch(worker, parent, prepared, trial)
    finally:
        if sandbox:
            await _see_through(sandbox.close())
    if not end or end.status is None:
        raise CannotStart(f"the tests could not be run: {(end and end.error) or 'their slot died'}")
    stdout, stderr = trial.tails["stdout"].text(), trial.tails["stderr"].text()
    result = Result(assignment.run, "exited", end.status if end.status >= 0 else 128 - end.status)
    if sandbox:
        sandbox.judge(result, end, stderr)
    if result.exit_code < 0:
        raise CannotStart(result.error)
    return result.exit_code, stdout, stderr + (result.error or "")


async def _see_through(work: Coroutine[Any, Any, T]) -> T:
    """A thread cannot be cancelled, so a cancellation has to wait for it."""
    task = asyncio.create_task(work)
    try:
        return await asyncio.shield(task)
    finally:
        await asyncio.wait([task])


def _prepare(worker: "Worker", parent: Run, command: str, sandbox: Sandbox | None) -> Launch:
    """As for a command step, which has nothing of the Agent's environment."""
    if not (command := command or toolchains.detect(Path(parent.assignment.directory)).test or ""):
        raise CannotStart("no test command was detected; the workspace needs `test_targets`")
    plain = replace(parent.assignment, agent=None, command=command, variables={}, spills={})
    home = worker.home
    prepared, _ = launch.prepare(plain, home.step_env(parent.token), home.tools, os.devnull)
    env = {name: value for name, value in prepared.env.items() if name not in _KEYS}
    prepared = prepared._replace(env=env, timeout_secs=math.inf, stall_secs=math.inf)
    return sandbox.wrap(prepared, Reach()) if sandbox else prepared


async def _watch(worker: "Worker", parent: Run, prepared: Launch, trial: _Trial) -> End | None:
    """The step's timeout runs on, or tests that hang would hold it for ever."""
    slot = worker.slots.run(prepared, trial)
    try:
        while not trial.end.done():
            parent.hold_timers(0)  # A sign of life.
            await asyncio.wait([trial.end], timeout=parent.assignment.stall_timeout_secs / 4)
    finally:
        if not trial.end.done():
            slot.send("kill")
            await asyncio.wait([trial.end])
    return trial.end.result()
