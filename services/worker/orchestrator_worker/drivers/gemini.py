"""Gemini CLI, through `gemini -o stream-json`.

It takes its tools and limits only from the settings file in its home. So each run has a home of
its own, with a copy of the user's login, and the user's settings are never written to.
"""

import json
import re
import shutil
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any

from orchestrator_bus.operations.drivers import DriverEvent, Reason, Usage
from orchestrator_worker.drivers.program import (
    ODD_LINE,
    TOOL_SERVER,
    Line,
    Program,
    SessionGone,
    Setting,
    flags,
    number,
    records,
    said,
    tool_result,
    tool_use,
)

_LOGIN = ("oauth_creds.json", "google_accounts.json", "gemini-credentials.json", ".env")
# An API error exits with its HTTP status modulo 256.
_EXITS: dict[int, Reason] = {
    41: "auth",
    42: "session_not_found",
    53: "max_turns",
    401 % 256: "auth",
    403 % 256: "auth",
    429 % 256: "rate_limited",
    500 % 256: "overloaded",
    503 % 256: "overloaded",
}
# It refuses a tool by not having it, and a model also calls tools that never were.
_WITHHELD = re.compile(r'Tool "(run_shell_command|write_file|replace|web_fetch)" not found')
_LONGEST_TOOL_MS = 7 * 86_400_000  # `ask_human` waits for a person.


class Gemini(Program):
    title = "Gemini CLI"
    package = "@google/gemini-cli"
    oldest = (0, 72, 0)
    keys = ("GEMINI_API_KEY",)
    state_variable = "GEMINI_CLI_HOME"
    state_name = ".gemini"
    needs_private_state = True
    how_to_allow = "It has a shell only in a sandbox that restricts writes"

    _unsaid = ""

    def own_state(self, variable: str | None, home: Path) -> Path:
        return super().own_state(None, Path(variable or home))

    def arguments(self, setting: Setting) -> list[str]:
        call = self.call
        self._make_home(setting)
        mode = "yolo" if call.is_confined else "auto_edit"
        words = ["--skip-trust", "--allowed-mcp-server-names", TOOL_SERVER]
        words += flags(
            approval_mode="default" if call.permission_mode == "deny" else mode,
            model=call.model,
            # `--resume` finds a session only from the directory in which it began.
            session_file=call.session and _session_file(setting.state, call.session.id),
        )
        if setting.opening is None:
            if (
                not call.is_sandboxed
            ):  # An API error leaves the conversation there, for all to read.
                setting.env["TMPDIR"] = str(setting.files)
            return [*words, "-o", "stream-json", *call.raw_args]
        return [*words, *call.raw_args, f"--prompt-interactive={setting.opening}"]

    def read(self, line: Line) -> Iterator[DriverEvent]:
        if line["type"] == "message":
            if line["role"] == "assistant":
                self._unsaid += line["content"]
            return
        yield from self.flush()
        match line["type"]:
            case "init":
                yield from self.start(line["session_id"])
            case "tool_use":
                yield tool_use(line["tool_id"], line["tool_name"], line["parameters"])
            case "tool_result":
                content = line.get("output") or line.get("error", {}).get("message")
                if line["status"] != "success" and (withheld := _WITHHELD.match(str(content))):
                    self.denied_tools.append(withheld[1])
                yield tool_result(line["tool_id"], content, line["status"] != "success")
            case "result":
                self.has_result = True
                if line["status"] != "success":
                    self.failure = "error", str(line.get("error", {}).get("message", ""))
                stats = line["stats"]
                self.usage = Usage(number(stats["input_tokens"]), number(stats["output_tokens"]))

    def flush(self) -> Iterator[DriverEvent]:
        if self._unsaid:
            self.answer, self._unsaid = self._unsaid, ""
            yield said(self.answer)

    def recount(self, state: Path) -> None:
        replies = {}  # Each is written again as its tools run; earlier runs have theirs here too.
        for record in records(_session_file(state, str(self.session_id)), b'"tokens"'):
            with suppress(*ODD_LINE):
                if datetime.fromisoformat(record["timestamp"]).timestamp() >= self.began:
                    used = record["tokens"]
                    replies[record["id"]] = Usage(number(used["input"]), number(used["output"]))
        self.usage = sum(replies.values(), Usage()) if replies else None

    def diagnose(self, exit_code: int, stderr: str) -> Reason | None:
        words, reason = self.failure[1] if self.failure else "", _EXITS.get(exit_code)
        if "API key not valid" in words:  # That comes with status 400.
            return "auth"
        if reason == "session_not_found" and not self.call.session:  # It is any bad input.
            return None
        return "usage_limit" if reason == "rate_limited" and "exhausted your" in words else reason

    def _make_home(self, setting: Setting) -> None:
        home = setting.files / self.state_name
        home.mkdir()
        (home / "tmp").symlink_to(setting.state)
        has_key = self.keys[0] in setting.env
        for name in ("GEMINI.md", *(() if has_key else _LOGIN)):
            with suppress(FileNotFoundError):
                shutil.copy(setting.own_state / name, home)
        login = "gemini-api-key" if has_key else _kind_of_login(setting.own_state)
        settings: dict[str, Any] = {
            "security": {"auth": {"selectedType": login}} if login else {},
            "privacy": {"usageStatisticsEnabled": False},
            "general": {"enableAutoUpdate": False},
            "advanced": {"ignoreLocalEnv": True},  # The workspace's `.env` is not for it.
            "model": {"maxSessionTurns": self.call.max_turns or -1},
        }
        if setting.tools:
            server = setting.tools._asdict() | {"trust": True, "timeout": _LONGEST_TOOL_MS}
            settings["mcpServers"] = {TOOL_SERVER: server}
        (home / "settings.json").write_text(json.dumps(settings))
        setting.env |= {self.state_variable: str(setting.files), "GEMINI_CLI_NO_RELAUNCH": "true"}


def _kind_of_login(state: Path) -> str | None:
    with suppress(FileNotFoundError):  # It may have comments, so it is not JSON.
        text = (state / "settings.json").read_text(errors="replace")
        if found := re.search(r'^(?!\s*//).*?"selectedType"\s*:\s*"([\w-]+)"', text, re.MULTILINE):
            return found[1]
    return None


def _session_file(state: Path, session_id: str) -> Path:
    files = (e for e in state.glob("*/chats/session-*") if e.stem.endswith(session_id[:8]))
    if found := max(files, default=None):
        return found
    raise SessionGone
