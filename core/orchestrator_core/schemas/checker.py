"""Asking another process to check data.

A small schema can ask for endless work, through a pattern or through references that fan out. A
thread could not be stopped, and inside `re` would not even let go of the interpreter.
"""

import asyncio
import json
import pickle
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from orchestrator_core.schemas.problem import Problem

_MOST_PROCESSES = 4
_BASE_SECS = 3  # Of processor time, so that a busy machine gives the same verdict.
_SECS_PER_MIB = 10

Process = subprocess.Popen[bytes]


class Checker:
    """Its processes start when they are first needed, and end with this one."""

    def __init__(self) -> None:
        self._idle: list[Process] = []
        self._room = asyncio.Semaphore(_MOST_PROCESSES)

    async def check_schema(self, schema: dict[str, Any]) -> list[Problem]:
        return await self._ask("schema", json.dumps(schema))

    async def check_spec(
        self, schema: dict[str, Any], spec: dict[str, Any], rules: Sequence[tuple[str, str | None]]
    ) -> list[Problem]:
        """Each of `rules` is an expression over `self`, and what to say if it does not hold."""
        return await self._ask("spec", json.dumps(schema), json.dumps(spec), json.dumps(rules))

    async def check_value(self, schema: dict[str, Any], value: str) -> list[Problem]:
        return await self._ask("value", json.dumps(schema), value)

    async def _ask(self, check: str, *texts: str) -> list[Problem]:
        limit_secs = _BASE_SECS + _SECS_PER_MIB * sum(map(len, texts)) / 2**20
        async with self._room:
            process = self._idle.pop() if self._idle else None
            if process is None or process.poll() is not None:
                process = _start()
            problems = await asyncio.to_thread(_exchange, process, (check, limit_secs, texts))
        if problems is None:
            message = f"could not be checked within {limit_secs:.0f} s of processor time"
            return [Problem((), message, gave_up=True)]
        self._idle.append(process)
        return problems


def _start() -> Process:
    return subprocess.Popen(
        [sys.executable, "-P", "-m", "orchestrator_core.schemas.checks"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,  # Libraries would print the data there.
        start_new_session=True,
    )


def _exchange(process: Process, question: object) -> list[Problem] | None:
    assert process.stdin and process.stdout
    try:
        pickle.dump(question, process.stdin)
        process.stdin.flush()
        problems: list[Problem] = pickle.load(process.stdout)
    except (EOFError, OSError, pickle.UnpicklingError):
        with suppress(OSError), process:  # Leaving this block closes its pipes and reaps it.
            process.kill()
        return None
    return problems
