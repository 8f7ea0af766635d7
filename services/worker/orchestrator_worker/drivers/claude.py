"""Claude Code, through `claude -p` with stream-json in both directions."""

import json
import os
from collections.abc import Iterator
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

_MODES = {"governed": "acceptEdits", "ask": "default", "deny": "dontAsk"}
_QUIET = ("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "DISABLE_AUTOUPDATER", "DISABLE_TELEMETRY")
_API_ERRORS: dict[Any, Reason] = {
    "authentication_failed": "auth",
    "billing_error": "billing",
    "rate_limit": "rate_limited",
    "server_error": "overloaded",
}
_STOPS: dict[Any, Reason] = {"error_max_turns": "max_turns", "error_max_budget_usd": "budget"}
_INPUT_TOKENS = ("inputTokens", "cacheReadInputTokens", "cacheCreationInputTokens")
_LONGEST_TOOL_MS = 7 * 86_400_000  # `ask_human` waits for a person, in silence.
_LOGIN_ATTEMPTS = 3  # It would try a refused key ten times, for minutes.


class Claude(Program):
    title = "Claude Code"
    package = "@anthropic-ai/claude-code"
    oldest = (2, 1, 358)
    keys = ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "CLAUDE_CODE_OAUTH_TOKEN")
    state_variable = "CLAUDE_CONFIG_DIR"
    state_name = ".claude"
    login_file = ".credentials.json"
    settings = ("settings.json", "CLAUDE.md", "agents", "commands", "skills")
    converses = True

    _api_error: Reason = "error"

    def arguments(self, setting: Setting) -> list[str]:
        call, is_headless = self.call, setting.opening is None
        setting.env |= dict.fromkeys(_QUIET, "1")
        # Without these a repository's own hooks and MCP servers would run unasked.
        words = ["--settings", '{"disableAllHooks":true}', "--strict-mcp-config"]
        allowed = [*call.allowed_tools]
        if setting.tools:
            server = {"type": "stdio", **setting.tools._asdict(), "alwaysLoad": True}
            server["timeout"] = _LONGEST_TOOL_MS
            config = setting.files / "mcp.json"
            config.touch(mode=0o600)
            config.write_text(json.dumps({"mcpServers": {TOOL_SERVER: server}}))
            words += ["--mcp-config", str(config)]
            allowed.append(f"mcp__{TOOL_SERVER}")  # The server does its own filtering.
        words += ["--allowedTools", *allowed] if allowed else []
        if is_headless:
            setting.env["CLAUDE_CODE_DISABLE_BACKGROUND_TASKS"] = "1"  # They outlast its result.
            words += ["-p", "--verbose", "--disallowedTools", "AskUserQuestion"]
            words += flags(
                input_format="stream-json",
                output_format="stream-json",
                permission_prompt_tool="stdio",
                max_turns=call.max_turns,
                max_budget_usd=call.budget_cap_usd,
            )
        elif setting.state != setting.own_state:
            _skip_welcome(setting)
        words += flags(
            permission_mode=_MODES[call.permission_mode],
            model=call.model,
            max_thinking_tokens=call.thinking_tokens,
            resume=call.session and call.session.id,
        )
        return [*words, *call.raw_args, *(["--", setting.opening] if setting.opening else [])]

    def first_input(self, prompt: str) -> str:
        return _line(type="user", message={"role": "user", "content": prompt})

    def read(self, line: Line) -> Iterator[DriverEvent]:
        match line["type"], line.get("subtype"):
            case "system", "init":
                yield from self.start(line["session_id"])
                if {TOOL_SERVER} & {
                    e["name"] for e in line["mcp_servers"] if e["status"] == "failed"
                }:
                    self.give_up("error", "it could not start the coordination tools")
            case "system", "api_retry":
                attempt = number(line["attempt"])
                message = f"{line.get('error')} (HTTP {line.get('error_status')})"
                if line.get("error") == "authentication_failed" and attempt >= _LOGIN_ATTEMPTS:
                    self.give_up("auth", message)
                yield retry(attempt, message)
            case "assistant", _ if line.get("is_api_error_message"):
                self._api_error = _API_ERRORS.get(line.get("error"), "error")
            case "assistant" | "user", _:
                yield from _blocks(line)
            case "rate_limit_event", _ if line["rate_limit_info"]["status"] == "rejected":
                self.retry_at = number(line["rate_limit_info"].get("resetsAt")) or None
            case "control_request", _ if line["request"]["subtype"] == "can_use_tool":
                request = line["request"]
                about = {"permission_kind": str(request["tool_name"]), "scope": request["input"]}
                yield DriverEvent("approval_requested", _request(line) | about)
            case "control_cancel_request", _:
                yield DriverEvent("approval_withdrawn", _request(line))
            case "result", _:
                self._take_result(line)

    def _take_result(self, line: Line) -> None:
        if line["is_error"] and not self.failure:  # Its subtype is `success` for an API error.
            words = str(line.get("result") or "; ".join(line.get("errors", ())))
            self.failure = self._reason(line, words), words
        self.has_result, self.answer = True, str(line.get("result") or "")
        self.denied_tools += [str(e["tool_name"]) for e in line.get("permission_denials", ())]
        earlier = self.usage or Usage()
        self.count(_usage(line.get("modelUsage", {}), line["total_cost_usd"]))
        # Another task may have continued the session since we last saw its totals.
        if (latest := line.get("model_usage_since_last_result")) is not None:
            self.usage = earlier + _usage(latest, sum(e["costUSD"] for e in latest.values()))

    def _reason(self, line: Line, words: str) -> Reason:
        if line.get("api_error") == "usage_limit_reached":
            return "usage_limit"
        if words.startswith("No conversation found"):
            return "session_not_found"
        return _STOPS.get(line["subtype"], self._api_error)


def permit(request_id: str, tool_input: Any) -> str:
    return _reply(request_id, behavior="allow", updatedInput=tool_input)


def refuse(request_id: str, why: str) -> str:
    return _reply(request_id, behavior="deny", message=why)


def _reply(request_id: str, **decision: Any) -> str:
    response = {"subtype": "success", "request_id": request_id, "response": decision}
    return _line(type="control_response", response=response)


def _line(**message: Any) -> str:
    return json.dumps(message) + "\n"


def _request(line: Line) -> dict[str, Any]:
    return {"request_id": str(line["request_id"])}


def _blocks(line: Line) -> Iterator[DriverEvent]:
    for block in line["message"]["content"]:
        match line["type"], block["type"]:
            case "assistant", "text":
                yield said(block["text"])
            case "assistant", "tool_use":
                yield tool_use(block["id"], block["name"], block["input"])
            case "user", "tool_result":
                yield tool_result(block["tool_use_id"], block.get("content"), block.get("is_error"))


def _usage(by_model: dict[str, Line], cost_usd: float) -> Usage:
    return Usage(
        sum(number(each.get(kind)) for each in by_model.values() for kind in _INPUT_TOKENS),
        sum(number(each.get("outputTokens")) for each in by_model.values()),
        number(round(cost_usd * 10**8)) / 10**8,
    )


def _skip_welcome(setting: Setting) -> None:
    """In a new state directory it would begin with questions that it never asks when headless."""
    known = setting.state / ".claude.json"
    key = setting.env.get("ANTHROPIC_API_KEY", "")[-20:]
    answers = {
        "hasCompletedOnboarding": True,
        "customApiKeyResponses": {"approved": [key]},
        "projects": {os.path.realpath(setting.cwd): {"hasTrustDialogAccepted": True}},
    }
    known.unlink(missing_ok=True)  # A sandboxed run may have left a link.
    with known.open("x") as file:
        json.dump(answers, file)
