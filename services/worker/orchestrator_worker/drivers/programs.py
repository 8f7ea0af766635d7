"""The agent programs, and whether this machine has them."""

import asyncio
import os
import re
import shutil
import subprocess
import tempfile

from orchestrator_bus.operations.drivers import CheckProgram, ProgramProblem, Provider
from orchestrator_core.runtime.call import Call
from orchestrator_core.runtime.service import handles
from orchestrator_worker.drivers.claude import Claude
from orchestrator_worker.drivers.codex import Codex
from orchestrator_worker.drivers.gemini import Gemini
from orchestrator_worker.drivers.program import Program

PROGRAMS: dict[Provider, type[Program]] = {"claude": Claude, "codex": Codex, "gemini": Gemini}

_ANSWER_SECS = 20


def find(binary: str, path: str) -> str | None:
    return shutil.which(os.path.expanduser(binary), path=path)


def how_to_install(program: type[Program]) -> str:
    return f"Install {program.title} with `npm install -g {program.package}@latest`"


@handles(CheckProgram)
async def check_program(_: object, call: Call, request: CheckProgram) -> ProgramProblem | None:
    return await asyncio.to_thread(_problem, request)


def _problem(request: CheckProgram) -> ProgramProblem | None:
    program, path = PROGRAMS[request.provider], os.environ.get("PATH", os.defpath)
    remedy = f"{how_to_install(program)}, or set `driver.binary`."
    if not (found := find(request.binary, path)):
        message = f"needs the program {request.binary}, which is not on the daemon's PATH"
        return ProgramProblem(rule="agent_program_missing", message=message, remedy=remedy)
    # A read-only role may ask, so a program that is not the provider's own is not started.
    if os.path.basename(found) != request.provider:
        return None
    version, oldest = _version(found, path), ".".join(map(str, program.oldest))
    if version is None:
        message = f"needs {found}, which fails to say its version"
        return ProgramProblem(rule="agent_program_missing", message=message, remedy=remedy)
    if tuple(map(int, version.split("."))) < program.oldest:
        message = f"has {program.title} {version}, and the oldest that was tested is {oldest}"
        return ProgramProblem(rule="agent_program_too_old", message=message, remedy=remedy)
    return None


def _version(executable: str, path: str) -> str | None:
    with tempfile.TemporaryDirectory() as home:
        try:
            printed = subprocess.check_output(
                [executable, "--version"],
                env={"PATH": path, "HOME": home},
                cwd=home,
                stdin=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                timeout=_ANSWER_SECS,
            )
        except (OSError, subprocess.SubprocessError):
            return None
    found = re.search(rb"\d{1,9}\.\d{1,9}\.\d{1,9}", printed)
    return found[0].decode() if found else None
