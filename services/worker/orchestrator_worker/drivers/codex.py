"""Codex CLI, through `codex exec --json`."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import date, datetime
from typing import Any

from orchestrator_bus.operations.drivers import DriverEvent, Reason, Usage
from orchestrator_worker.drivers.program import (
    TOOL_SERVER,
    Line,
    Program,
    Setting,
    flags,
    number,
    retry,
    said,
    tool_result,
    tool_use,
)
from orchestrator_worker.launch import CannotStart

# A failure comes as prose alone.
_FAILURES: dict[str, Reason] = {
    r"usage limit": "usage_limit",
    r"status:? 40[13]\b|(sign|log) in again": "auth",
    r"Quota exceeded": "billing",
    r"status:? 429\b|[Rr]ate limit": "rate_limited",
    r"status:? 5\d\d\b|high demand|at capacity": "overloaded",
}
_RESET = re.compile(r"ry again at (?:(\w{3} \d+)\w\w, (\d{4}) )?(\d+:\d\d [AP]M)")
_LONGEST_TOOL_SECS = 7 * 86_400  # `ask_human` waits for a person, and its default is a minute.


class Codex(Program):
    title = "Codex CLI"
    package = "@openai/codex"
    oldest = (0, 177, 4)
    keys = ("CODEX_API_KEY",)
    state_variable = "CODEX_HOME"
    state_name = ".codex"
    login_file = "auth.json"
    settings = ("config.toml", "AGENTS.md", "rules")

    _retries = 0

    def arguments(self, setting: Setting) -> list[str]:
        call, is_headless = self.call, setting.opening is None
        config: dict[str, Any] = {
            "approval_policy": "never" if is_headless else "on-request",
            "analytics.enabled": False,
            "check_for_update_on_startup": False,
            "shell_environment_policy.ignore_default_excludes": False,  # Or its key is passed on.
            "model_reasoning_effort": call.reasoning_effort,
            "openai_base_url": setting.env.get("OPENAI_BASE_URL"),
        }
        if not is_headless and self.keys[0] in setting.env:  # It would ask for a login even so.
            url = setting.env.get("OPENAI_BASE_URL", "https://api.openai.com/v1")
            keyed = {"name": "OpenAI API", "base_url": url, "env_key": self.keys[0]}
            config |= {f"model_providers.keyed.{name}": each for name, each in keyed.items()}
            config["model_provider"] = "keyed"
        if tools := setting.tools:
            setting.env |= tools.env  # Not as arguments, which every user can read.
            server = {
                "command": tools.command,
                "args": tools.args,
                "env_vars": [*tools.env],
                "required": True,
                "default_tools_approval_mode": "approve",
                "tool_timeout_sec": _LONGEST_TOOL_SECS,
            }
            config |= {f"mcp_servers.{TOOL_SERVER}.{name}": each for name, each in server.items()}
        words = ["exec", "--json", "--skip-git-repo-check"] if is_headless else ["--no-daemon"]
        words += flags(disable="plugins", sandbox=self._own_sandbox(), model=call.model)
        for name, value in config.items():  # These values are the same in JSON and in TOML.
            words += (
                [] if value is None else ["-c", f"{name}={json.dumps(value, ensure_ascii=False)}"]
            )
        words += [*call.raw_args, *(["resume", call.session.id] if call.session else [])]
        return [*words, *(["-"] if is_headless else ["--", str(setting.opening)])]

    def read(self, line: Line) -> Iterator[DriverEvent]:
        match line["type"]:
            case "thread.started":
                yield from self.start(line["thread_id"])
            case "item.completed" if line["item"]["type"] == "agent_message":
                self.answer = str(line["item"]["text"])
                yield said(self.answer)
            case "item.started" if call := _tool_call(line["item"]):
                yield tool_use(line["item"]["id"], *call)
            case "item.completed" if _tool_call(line["item"]):
                item = line["item"]
                yield tool_result(item["id"], _outcome(item), item["status"] != "completed")
            case "error" if line["message"].startswith("Reconnecting"):
                self._retries += 1
                yield retry(self._retries, line["message"])
            case "turn.completed":
                self.has_result, used = True, line["usage"]
                self.count(Usage(number(used["input_tokens"]), number(used["output_tokens"])))
            case "turn.failed":
                words = str(line["error"]["message"])
                reasons = (why for sign, why in _FAILURES.items() if re.search(sign, words))
                self.has_result, self.failure = True, (next(reasons, "error"), words)
                self.retry_at = reset_time(words, date.today())

    def diagnose(self, exit_code: int, stderr: str) -> Reason | None:
        return "session_not_found" if not self.session_id and "no rollout found" in stderr else None

    def _own_sandbox(self) -> str:
        only_reads = self.call.permission_mode == "deny"
        if self.call.is_confined and not only_reads:
            return "danger-full-access"
        if self.call.is_sandboxed and os.geteuid() == 0:  # Each command would fail, with no event.
            raise CannotStart(
                "[unsupported_backend_feature] as root, Codex cannot start its own sandbox within"
                " ours. Use permissionMode `governed` and an fs_mode other than `inherit`"
            )
        return "read-only" if only_reads else "workspace-write"


def reset_time(words: str, today: date) -> float | None:
    """It is in local time, without its seconds, and without its date if that is today."""
    if found := _RESET.search(words):
        day = f"{found[1]} {found[2]}" if found[1] else f"{today:%b %d %Y}"
        with suppress(ValueError):
            return datetime.strptime(f"{day} {found[3]}", "%b %d %Y %I:%M %p").timestamp() + 60
    return None


def _tool_call(item: Line) -> tuple[str, Any] | None:
    match item["type"]:
        case "command_execution":
            return "shell", {"command": item["command"]}
        case "file_change":
            return "file_change", {"changes": item["changes"]}
        case "mcp_tool_call":
            return f"mcp__{item['server']}__{item['tool']}", item["arguments"]
    return None


def _outcome(item: Line) -> Any:
    if item["type"] == "mcp_tool_call":
        return item["result"]["content"] if item["result"] else item["error"]["message"]
    return item.get("aggregated_output")
