"""A command that is no step: a hook, or a store provider's."""

from typing import TypedDict

from orchestrator_bus.access import Access
from orchestrator_bus.operation import Operation
from orchestrator_bus.operations.sandbox import Profile


class CommandResult(TypedDict):
    failure: str | None  # Such as "exited with 3". None if it exited with 0.
    stdout: bytes
    stderr: bytes  # Only its end, if it is long.
    overflowed: bool  # It was stopped for printing more than `stdout_limit`.


class RunCommand(
    Operation[CommandResult], name="worker.run_command", service="worker", access=Access.SERVICE
):
    """Run a command once, and reply when it and all of its descendants have ended."""

    argv: list[str]
    directory: str
    env: dict[str, str]
    files: dict[str, str]  # Variables that each name a private file with this text.
    env_allowlist: list[str] | None  # None passes on the worker's whole environment.
    timeout_secs: int
    stdout_limit: int | None  # None discards its output.
    sandbox: Profile | None = None
