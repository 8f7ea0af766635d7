"""Stands in for `claude`, `codex` or `gemini`, by the name that it is started under.

AGENT_SCRIPT holds a JSON list of scenes, and it plays the first that fits:

    when     text that the prompt must hold
    if       a shell command that must succeed
    do       actions: {"say": text}, {"sh": command}, {"ask": command} for a permission request,
             {"tool": name, "args": {...}} over MCP, or {"print": line}
    fail     a key of FAILURES, with `resets_in` seconds for Claude's usage limit
    usage    [input tokens, output tokens, dollars]
    linger   whether to stay alive after the result

If AGENT_LOG names a file, a line is added to it for each run.
"""

import json
import os
import subprocess
import sys
import time
import uuid
from pathlib import Path

NAME, ARGS, ENV = Path(sys.argv[0]).name, sys.argv[1:], os.environ
VERSIONS = {"claude": "2.1.358 (Claude Code)", "codex": "codex-cli 0.177.4", "gemini": "0.72.0"}
# Claude's class of error, Codex's words, and Gemini's exit code.
FAILURES = {
    "auth": ("authentication_failed", "unexpected status 401 Unauthorized", 145),
    "billing": ("billing_error", "Quota exceeded", 1),
    "rate_limited": ("rate_limit", "exceeded retry limit, last status: 429", 173),
    "usage_limit": ("rate_limit", "You've hit your usage limit", 173),
    "error": ("unknown", "it went wrong", 1),
}


def emit(**line):
    print(json.dumps(line), flush=True)


def after(flag):
    return ARGS[ARGS.index(flag) + 1] if flag in ARGS else None


class Agent:
    def __init__(self):
        self.prompt, self.answer, self.denials, self.server = self.read_prompt(), "", [], None
        self.id = self.resumed or str(uuid.uuid4())
        if self.resumed and not self.file.exists():
            self.lose_session()
        self.totals = json.loads(self.file.read_text()) if self.resumed else [0, 0, 0]
        self.file.parent.mkdir(parents=True, exist_ok=True)
        self.file.write_text(json.dumps(self.totals))

    def read_prompt(self):
        return sys.stdin.read()

    def play(self, scene):
        self.used = scene.get("usage", [100, 20, 0.25])
        self.totals = [a + b for a, b in zip(self.totals, self.used, strict=True)]
        self.begin()
        try:
            for number, action in enumerate(scene.get("do", [])):
                self.act(f"call{number}", action)
            failure = scene.get("fail")
        except KeyboardInterrupt:
            failure = "error"
        self.file.write_text(json.dumps(self.totals))
        exit_code = self.end(failure, scene)
        time.sleep(600 * scene.get("linger", False))
        sys.exit(exit_code)

    def act(self, call, action):
        if "print" in action:
            print(action["print"], flush=True)
        elif "say" in action:
            self.answer = action["say"]
            self.say(self.answer)
        elif "tool" in action:
            self.use(call, f"mcp__orch__{action['tool']}", action.get("args", {}))
            reply = self.call_tool(action["tool"], action.get("args", {}))
            self.answer = "".join(each["text"] for each in reply["content"])
            self.give(call, self.answer, reply.get("isError", False))
        else:
            command = action.get("sh") or action["ask"]
            self.use(call, "Bash", {"command": command})
            if refusal := "ask" in action and self.ask(call, command):
                self.give(call, refusal, True)
                return
            streams = {"stdin": subprocess.DEVNULL, "stdout": -1, "stderr": subprocess.STDOUT}
            done = subprocess.run(["bash", "-c", command], text=True, **streams)
            self.give(call, done.stdout, done.returncode != 0)

    def call_tool(self, name, arguments):
        if not self.server:
            config = self.tool_server()
            argv, env = [config["command"], *config["args"]], ENV | config.get("env", {})
            self.server = subprocess.Popen(argv, env=env, stdin=-1, stdout=-1, text=True)
            client = {"name": NAME, "version": "1"}
            self.rpc("initialize", protocolVersion="2025-06-18", capabilities={}, clientInfo=client)
            note = {"jsonrpc": "2.0", "method": "notifications/initialized"}
            print(json.dumps(note), file=self.server.stdin, flush=True)
        return self.rpc("tools/call", name=name, arguments=arguments)

    def rpc(self, method, **params):
        request = {"jsonrpc": "2.0", "id": uuid.uuid4().hex, "method": method, "params": params}
        print(json.dumps(request), file=self.server.stdin, flush=True)
        reply = json.loads(self.server.stdout.readline())
        return reply.get("result") or {"content": [{"text": str(reply)}], "isError": True}


class Claude(Agent):
    resumed = after("--resume")

    @property
    def file(self):
        return Path(ENV.get("CLAUDE_CONFIG_DIR", Path.home() / ".claude"), "projects", self.id)

    def read_prompt(self):
        return json.loads(sys.stdin.readline())["message"]["content"]

    def tool_server(self):
        return json.loads(Path(after("--mcp-config")).read_text())["mcpServers"]["orch"]

    def lose_session(self):
        errors = [f"No conversation found with session ID: {self.id}"]
        stop = {"subtype": "error_during_execution", "is_error": True, "total_cost_usd": 0}
        emit(type="result", errors=errors, **stop)
        sys.exit(1)

    def begin(self):
        emit(type="system", subtype="init", session_id=self.id, mcp_servers=[])

    def block(self, role, **block):
        emit(type=role, message={"content": [block]}, session_id=self.id)

    def say(self, text):
        self.block("assistant", type="text", text=text)

    def use(self, call, name, args):
        self.block("assistant", type="tool_use", id=call, name=name, input=args)

    def give(self, call, text, is_error):
        self.block("user", type="tool_result", tool_use_id=call, content=text, is_error=is_error)

    def ask(self, call, command):
        request = {"subtype": "can_use_tool", "tool_name": "Bash", "input": {"command": command}}
        emit(type="control_request", request_id=call, request=request)
        decision = json.loads(sys.stdin.readline())["response"]["response"]
        self.denials += [{"tool_name": "Bash"}] * (decision["behavior"] == "deny")
        return decision.get("message")

    def end(self, failure, scene):
        result = {"subtype": "success", "is_error": bool(failure), "result": self.answer}
        if self.used[2] >= float(after("--max-budget-usd") or "inf"):
            result |= {"subtype": "error_max_budget_usd", "is_error": True}
        if failure:
            emit(type="assistant", is_api_error_message=True, error=FAILURES[failure][0])
            result["result"] = FAILURES[failure][1]
        if failure == "usage_limit":
            limit = {"status": "rejected", "resetsAt": int(time.time()) + scene["resets_in"]}
            emit(type="rate_limit_event", rate_limit_info=limit)
            result["api_error"] = "usage_limit_reached"
        by_model = {"model": {"inputTokens": self.totals[0], "outputTokens": self.totals[1]}}
        totals = {"total_cost_usd": self.totals[2], "modelUsage": by_model}
        emit(type="result", permission_denials=self.denials, **result, **totals)
        return int(result["is_error"])


class Codex(Agent):
    resumed = after("resume")

    @property
    def file(self):
        return Path(ENV.get("CODEX_HOME", Path.home() / ".codex"), "sessions", self.id)

    def tool_server(self):
        ours = [e.removeprefix("mcp_servers.orch.") for e in ARGS if e.startswith("mcp_servers")]
        return {name: json.loads(value) for name, value in (e.split("=", 1) for e in ours)}

    def lose_session(self):
        sys.exit(f"Error: no rollout found for thread id {self.id}")

    def begin(self):
        emit(type="thread.started", thread_id=self.id)

    def say(self, text):
        emit(type="item.completed", item={"id": "m", "type": "agent_message", "text": text})

    def use(self, call, name, args):
        self.item = {"id": call, "type": "command_execution", "command": args.get("command", name)}
        emit(type="item.started", item=self.item)

    def give(self, call, text, is_error):
        outcome = {"aggregated_output": text, "status": "failed" if is_error else "completed"}
        emit(type="item.completed", item=self.item | outcome)

    def end(self, failure, scene):
        if failure:
            emit(type="turn.failed", error={"message": FAILURES[failure][1]})
            return 1
        usage = {"input_tokens": self.totals[0], "output_tokens": self.totals[1]}
        emit(type="turn.completed", usage=usage)
        return 0


class Gemini(Agent):
    resumed = Path(after("--session-file") or "").stem.removeprefix("session-")
    home = Path(ENV.get("GEMINI_CLI_HOME", ""), ".gemini")

    @property
    def file(self):
        return self.home / "tmp" / "work" / "chats" / f"session-{self.id[:8]}.jsonl"

    def tool_server(self):
        return json.loads((self.home / "settings.json").read_text())["mcpServers"]["orch"]

    def begin(self):
        emit(type="init", session_id=self.id)

    def say(self, text):
        for part in (text[:2], text[2:]):
            emit(type="message", role="assistant", content=part, delta=True)

    def use(self, call, name, args):
        emit(type="tool_use", tool_id=call, tool_name=name, parameters=args)

    def give(self, call, text, is_error):
        emit(
            type="tool_result", tool_id=call, status="error" if is_error else "success", output=text
        )

    def end(self, failure, scene):
        stats = {"input_tokens": self.used[0], "output_tokens": self.used[1]}
        error = {"message": "exhausted your daily quota" if failure == "usage_limit" else failure}
        emit(type="result", status="error" if failure else "success", error=error, stats=stats)
        return FAILURES[failure][2] if failure else 0


def fits(scene, prompt):
    holds = not subprocess.call(["bash", "-c", scene.get("if", "")], stdin=subprocess.DEVNULL)
    return holds and scene.get("when", "") in prompt


def main():
    if ARGS == ["--version"]:
        return print(VERSIONS[NAME])
    agent = {"claude": Claude, "codex": Codex, "gemini": Gemini}[NAME]()
    scene = next(each for each in json.loads(ENV["AGENT_SCRIPT"]) if fits(each, agent.prompt))
    if "AGENT_LOG" in ENV:
        run = {"prompt": agent.prompt, "resumed": agent.resumed or None, "session": agent.id}
        with open(ENV["AGENT_LOG"], "a") as log:
            print(json.dumps(run | {"args": ARGS, "env": dict(ENV)}), file=log)
    return agent.play(scene)


if __name__ == "__main__":
    main()
