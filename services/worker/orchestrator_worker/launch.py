"""From an assignment to the process that is started for it."""

import os
import signal
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from orchestrator_bus.errors import OrchestratorError
from orchestrator_bus.operations.workers import SHOWN_COMMAND_CHARACTERS, AgentCall, Assignment
from orchestrator_bus.operations.workspaces import Worktree
from orchestrator_core import toolchains
from orchestrator_core.redaction import hide, redact
from orchestrator_core.shell import MAX_VALUE_BYTES, UnsafeValue, render_command
from orchestrator_core.templates import render_text
from orchestrator_worker.git import Repository
from orchestrator_worker.sandbox.watch import Confinement
from orchestrator_worker.spills import Spills

HOST_PATH_VARIABLE = "ORCHESTRATOR_HOST_PATH"
NETWORK_VARIABLES = (
    *("HTTPS_PROXY", "HTTP_PROXY", "NO_PROXY", "https_proxy", "http_proxy", "no_proxy"),
    *("NODE_EXTRA_CA_CERTS", "SSL_CERT_FILE"),
)

_MAX_PROMPT_BYTES = 16 * 2**20
_PROGRAMS = (".venv/bin", "node_modules/.bin")
_INLINE_BYTES = 4096
_INLINE_BYTES_IN_A_FILE = 256 * 2**10


class Launch(NamedTuple):
    argv: list[bytes]
    env: dict[bytes, bytes]
    cwd: str
    stdin: str
    timeout_secs: float
    stall_secs: float
    stop_signal: int = signal.SIGTERM  # What asks it to end, before it is killed.
    confinement: Confinement | None = None  # Set by a sandbox.


class Mount(NamedTuple):
    source: str
    target: str
    is_writable: bool


class Reach(NamedTuple):
    """What a step's program needs of the host, which a sandbox must leave within its reach."""

    readable: tuple[str, ...] = ()
    writable: tuple[str, ...] = ()
    mounts: tuple[Mount, ...] = ()  # What it is to find in another place.


class CannotStart(Exception):
    pass


def touches_files(assignment: Assignment) -> bool:
    return bool(assignment.spills or assignment.agent or not assignment.command)


def prepare(
    assignment: Assignment, own_env: dict[bytes, bytes], tools: bytes, prompt_file: str
) -> tuple[Launch, str]:
    """Return what to start, and the command as people will see it."""
    agent, runner, cwd = assignment.agent, assignment.runner, directory(assignment)
    if not assignment.command:
        assignment = replace(assignment, command=_test_command(cwd))
    spills = Spills(assignment)
    variables = assignment.variables | spills.render(assignment.command, _INLINE_BYTES)
    env, stdin = {}, os.devnull
    if agent:
        prompt = render_prompt(assignment, agent, spills)
        variables["prompt"] = prompt if agent.delivery == "arg" else ""
        env = agent.env | ({"ORCH_PROMPT": prompt} if agent.delivery == "env" else {})
        if agent.delivery in ("stdin", "file"):
            Path(prompt_file).touch(mode=0o600)
            Path(prompt_file).write_bytes(prompt.encode())
            variables["prompt_file"] = prompt_file
            stdin = prompt_file if agent.delivery == "stdin" else stdin
    command, carried = _render_command(assignment, variables)
    launch = Launch(
        argv=[runner.shell.encode(), runner.shell_arg.encode(), command.encode()],
        env=environment(assignment, env | carried, own_env, tools),
        cwd=cwd,
        stdin=stdin,
        timeout_secs=assignment.timeout_secs,
        stall_secs=assignment.stall_timeout_secs,
    )
    # Secrets go before the cut, which could leave half of one.
    shown = hide(render_text(assignment.command, variables), assignment.secrets)
    return launch, redact(shown[:SHOWN_COMMAND_CHARACTERS], runner.redaction_patterns)


def directory(assignment: Assignment) -> str:
    agent = assignment.agent
    cwd = os.path.join(assignment.directory, agent.directory) if agent else assignment.directory
    if not os.path.isdir(cwd):
        raise CannotStart(f"[work_dir_not_found] {cwd} is not a directory")
    return cwd


def environment(
    assignment: Assignment, added: dict[str, str], own_env: dict[bytes, bytes], tools: bytes
) -> dict[bytes, bytes]:
    runner = assignment.runner
    env = _inherited(None if runner.env_allowlist is None else tuple(runner.env_allowlist)).copy()
    if runner.path and b"PATH" in env:
        env[b"PATH"] = runner.path.encode()
    env |= {name.encode(): value.encode() for name, value in added.items()} | own_env
    env[b"PATH"] = tools + b":" + env.get(b"PATH", os.defpath.encode())
    if assignment.worktree:
        env[HOST_PATH_VARIABLE.encode()] = env[b"PATH"]
        env[b"PATH"] = b":".join([*_own_programs(assignment.worktree), env[b"PATH"]])
        if "VIRTUAL_ENV" not in added:  # An installer would follow it to the checkout's.
            env.pop(b"VIRTUAL_ENV", None)
    return env


def _own_programs(worktree: Worktree) -> list[bytes]:
    """Also those that are not there yet, since `setup` may make one and then use it."""
    places = [Path(worktree.path)]
    with suppress(OrchestratorError):
        places.append(Repository.of(worktree).top)
    return [bytes(place / each) for place in dict.fromkeys(places) for each in _PROGRAMS]


def _test_command(directory: str) -> str:
    if command := toolchains.detect(Path(directory)).test:
        return command
    lack = f"nothing in {directory} says how to run its tests; give the step a `command`"
    raise CannotStart(f"[self_test_command_missing] {lack}")


def render_prompt(assignment: Assignment, agent: AgentCall, spills: Spills) -> str:
    in_a_file = agent.delivery in ("stdin", "file")
    spilled = spills.render(agent.prompt, _INLINE_BYTES_IN_A_FILE if in_a_file else _INLINE_BYTES)
    prompt = render_text(agent.prompt, assignment.variables | spilled)
    is_sent = agent.delivery != "arg" or "{prompt}" in assignment.command
    limit = _MAX_PROMPT_BYTES if in_a_file else MAX_VALUE_BYTES
    if is_sent and len(prompt.encode()) > limit:
        remedy = "shorten it" if in_a_file else "set the agent's promptDelivery to stdin or file"
        raise CannotStart(f"[prompt_too_large] the prompt is over {limit >> 10} KiB; {remedy}")
    return prompt


def _render_command(
    assignment: Assignment, variables: dict[str, str]
) -> tuple[str, dict[str, str]]:
    try:
        return render_command(assignment.command, variables, assignment.ticket_paths)
    except UnsafeValue as error:
        has_file = error.name in assignment.spills
        remedy = (
            f"read the file {{{error.name}_path}} instead" if has_file else "pass another value"
        )
        raise CannotStart(f"[unsafe_substitution] {error}; {remedy}") from None


@lru_cache(maxsize=64)
def _inherited(allowlist: tuple[str, ...] | None) -> dict[bytes, bytes]:
    if allowlist is None:
        return dict(os.environb)
    names = (name.encode() for name in allowlist)
    return {name: os.environb[name] for name in names if name in os.environb}
