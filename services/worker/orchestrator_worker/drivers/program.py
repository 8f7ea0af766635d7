"""What the three agent programs have in common."""

import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from orchestrator_bus.operations.drivers import (
    DriverCall,
    DriverEnd,
    DriverEvent,
    ProviderSession,
    Reason,
    Usage,
)
from orchestrator_worker import json_text

Line = dict[str, Any]
TOOL_SERVER = "orch"
# What reading a line of another shape raises. Newer versions add types and fields.
ODD_LINE = (LookupError, TypeError, ValueError, AttributeError, ArithmeticError)
_LONGEST_RECORD_BYTES = 2**22


class ToolServer(NamedTuple):
    """A command that speaks MCP on its stdin and stdout."""

    command: str
    args: list[str]
    env: dict[str, str]


@dataclass
class Setting:
    """Where a program is about to run."""

    cwd: str
    env: dict[str, str]  # A program adds to this.
    files: Path  # A directory that lasts as long as the run.
    state: Path  # Where it keeps its sessions.
    own_state: Path  # The user's, which holds their login. It may be the same.
    tools: ToolServer | None = None
    opening: str | None = None  # The prompt, if a person can type the following ones.


class SessionGone(Exception):
    pass


class Program(ABC):
    title: ClassVar[str]
    package: ClassVar[str]  # At npm.
    oldest: ClassVar[tuple[int, ...]]  # The version that was tested.
    keys: ClassVar[tuple[str, ...]]  # The variables that take the place of a login.
    state_variable: ClassVar[str]
    state_name: ClassVar[str]  # Of the user's state directory in HOME.
    login_file: ClassVar[str | None] = None  # There. The program rewrites it as it expires.
    settings: ClassVar[tuple[str, ...]] = ()  # What else a sandboxed run may read there.
    converses: ClassVar[bool] = False  # Its stdin stays open for replies.
    needs_private_state: ClassVar[bool] = False
    how_to_allow: ClassVar[str] = "List what it may use in driver.options.allowedTools"

    def __init__(self, call: DriverCall) -> None:
        self.call = call
        self.began = time.time()
        self.session_id: str | None = None
        self.answer = ""
        self.has_result = False
        self.failure: tuple[Reason, str] | None = None
        self.retry_at: float | None = None
        self.totals: Usage | None = None  # Of the whole session,
        self.usage: Usage | None = None  # and of this run.
        self.denied_tools: list[str] = []

    def own_state(self, variable: str | None, home: Path) -> Path:
        return Path(variable) if variable else home.expanduser() / self.state_name

    @abstractmethod
    def arguments(self, setting: Setting) -> list[str]: ...

    def first_input(self, prompt: str) -> str:
        return prompt

    @abstractmethod
    def read(self, line: Line) -> Iterator[DriverEvent]:
        """It may raise for a line of another shape, which is then passed over."""

    def flush(self) -> Iterator[DriverEvent]:
        """What is still held back when the output ends."""
        return iter(())

    def recount(self, state: Path) -> None:
        """Learn from the session's file what a run used that ended without saying so."""
        return  # Not every program's file says.

    def diagnose(self, exit_code: int, stderr: str) -> Reason | None:
        """Why it failed, for a program whose lines do not say."""
        return None

    def conclude(self, exit_code: int, stderr: str) -> tuple[DriverEnd, str | None]:
        """The second is the program's own words for a failure."""
        end = DriverEnd(None, self.retry_at, self.session(), self.usage, self.denied_tools)
        if self.has_result and not self.failure and not exit_code:
            return end, None
        reason, words = self.failure or ("error" if self.has_result else "no_result", "")
        end.reason = self.diagnose(exit_code, stderr) or reason
        return end, words or "\n".join(stderr.strip().splitlines()[-3:])

    def session(self) -> ProviderSession | None:
        if not self.session_id:
            return None
        return ProviderSession(self.session_id, self.totals or self._totals_before())

    def start(self, session_id: str) -> Iterator[DriverEvent]:
        if not self.session_id:
            self.session_id = str(session_id)
            yield DriverEvent("driver_started", {"session_available": True})

    def give_up(self, reason: Reason, words: str) -> None:
        """Have the run ended now, since nothing good can come of it."""
        self.failure = self.failure or (reason, words)

    def count(self, totals: Usage) -> None:
        """Take totals that run on from the session's earlier runs."""
        before = self._totals_before()
        if totals.input_tokens < before.input_tokens:  # It has begun to count anew.
            before = Usage()
        self.totals, self.usage = totals, totals - before

    def _totals_before(self) -> Usage:
        earlier = self.call.session
        return earlier.totals if earlier and earlier.id == self.session_id else Usage()


def records(file: Path, word: bytes) -> Iterator[Any]:
    """The lines of a session's file that hold a word. The agent may have put anything there."""
    if file.is_file():
        with file.open("rb") as opened:
            for line in iter(partial(opened.readline, _LONGEST_RECORD_BYTES), b""):
                if word in line:
                    yield json_text.parse(line.decode(errors="replace"))


def number(value: Any) -> int:
    return min(max(int(value or 0), 0), 2**40)


def said(text: str) -> DriverEvent:
    return DriverEvent("driver_assistant_text", {"text": str(text)})


def tool_use(call_id: str, name: str, args: Any) -> DriverEvent:
    return DriverEvent(
        "driver_tool_use", {"call_id": str(call_id), "name": str(name), "args": args}
    )


def tool_result(call_id: str, content: Any, is_error: Any) -> DriverEvent:
    """`content` is text, or a list of blocks as in MCP."""
    if isinstance(content, list):
        content = "\n".join(each.get("text") or f"[{each.get('type')}]" for each in content)
    about = {"call_id": str(call_id), "payload": str(content or ""), "is_error": bool(is_error)}
    return DriverEvent("driver_tool_result", about)


def retry(attempt: int, message: str) -> DriverEvent:
    return DriverEvent("driver_retry", {"attempt": attempt, "message": message})


def flags(**values: object) -> list[str]:
    """Options by their names, for the values that are set."""
    named = ((name.replace("_", "-"), value) for name, value in values.items() if value)
    return [word for name, value in named for word in (f"--{name}", str(value))]
