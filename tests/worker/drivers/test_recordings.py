"""What Claude Code 2.1.358, Codex CLI 0.177.4 and Gemini CLI 0.72.0 really printed.

Their model was a stand-in. A `.duplex` file has both directions, as the program saw them.
"""

import json
from datetime import date, datetime
from pathlib import Path

import pytest

from orchestrator_bus.operations.drivers import DriverCall, Usage
from orchestrator_worker.drivers import claude, story
from orchestrator_worker.drivers.codex import reset_time
from orchestrator_worker.drivers.program import tool_result
from orchestrator_worker.drivers.programs import PROGRAMS

RECORDINGS = Path(__file__).with_name("recordings")
FREE = Usage(0, 0, 0)
# The exit code, and then what must come of it: the reason, the usage, and the tools that it used.
OUTCOMES = {
    "claude-401": (1, "auth", FREE, []),
    "claude-429": (1, "rate_limited", FREE, []),
    "claude-budget": (1, "budget", Usage(100_000, 2000, 0.22), ["Bash"]),
    "claude-credit": (1, "billing", FREE, []),
    "claude-denied": (0, None, Usage(200, 40, 0.0016), ["Bash"]),
    "claude-duplex.duplex": (0, None, Usage(400, 80, 0.0016), ["Bash", "Bash"]),
    "claude-interrupt.duplex": (1, "error", Usage(100, 20, 0.0004), ["Bash"]),
    "claude-max-turns": (1, "max_turns", Usage(200, 40, 0.0016), ["Bash", "Bash"]),
    "claude-mcp": (0, None, Usage(200, 40, 0.0008), ["mcp__orch__mark_item"]),
    "claude-resume": (0, None, Usage(100, 20, 0.0004), []),
    "claude-resume-unknown": (1, "session_not_found", FREE, []),
    "claude-sigterm": (143, "no_result", None, ["Bash"]),
    "claude-tool": (0, None, Usage(200, 40, 0.0008), ["Bash"]),
    "claude-usage-limit": (1, "usage_limit", FREE, []),
    "codex-401": (1, "auth", None, []),
    "codex-429": (1, "rate_limited", None, []),
    "codex-mcp": (0, None, Usage(200, 40), ["mcp__orch__mark_item"]),
    "codex-offline": (-9, "no_result", None, []),
    "codex-resume": (0, None, Usage(100, 20), []),
    "codex-tool": (0, None, Usage(300, 60), ["shell", "file_change"]),
    "codex-usage-limit": (1, "usage_limit", None, []),
    "gemini-401": (145, "auth", Usage(0, 0), []),
    "gemini-max-turns": (53, "max_turns", Usage(100, 20), ["run_shell_command"]),
    "gemini-mcp": (0, None, Usage(200, 40), ["mcp_orch_mark_item"]),
    "gemini-quota": (173, "usage_limit", Usage(0, 0), []),
    "gemini-resume": (0, None, Usage(100, 20), []),
    "gemini-tool": (0, None, Usage(200, 40), ["run_shell_command"]),
}


def lines(name, direction="out"):
    found = [json.loads(line) for line in (RECORDINGS / f"{name}.jsonl").open()]
    return [each.get("msg", each) for each in found if each.get("dir", "out") == direction]


def replay(name):
    provider = name.split("-")[0]
    earlier = replay(f"{provider}-tool")[1].session if name.endswith("resume") else None
    program = PROGRAMS[provider](DriverCall(provider, provider, session=earlier))
    events = [*(event for line in lines(name) for event in program.read(line)), *program.flush()]
    return program, program.conclude(OUTCOMES[name][0], "")[0], events


@pytest.mark.parametrize("name", sorted(path.stem for path in RECORDINGS.iterdir()))
def test_each_recording_has_its_outcome(name):
    _, end, events = replay(name)
    tools = [each.payload["name"] for each in events if each.type == "driver_tool_use"]
    assert (end.reason, end.usage, tools) == OUTCOMES[name][1:]
    starts = [each for each in events if each.type == "driver_started"]
    assert len(starts) == bool(end.session) == (name != "claude-resume-unknown")


@pytest.mark.parametrize(
    ("name", "log"),
    [
        (
            "codex-mcp",
            '> mcp__orch__mark_item: {"status":"verified"}\n  {"accepted": true}\nDone.\n',
        ),
        (
            "gemini-tool",
            "Running it.\n> run_shell_command: echo hi > a.txt && cat a.txt\n  hi\nDone.\n",
        ),
        ("claude-429", "! retry 1: rate_limit (HTTP 429)\n"),
    ],
)
def test_the_log_is_text_and_tool_calls(name, log):
    assert "".join(story.logged(each, lambda text, _: text) for each in replay(name)[2]) == log


@pytest.mark.parametrize("provider", PROGRAMS)
def test_the_answer_is_the_last_thing_said(provider):
    assert replay(f"{provider}-tool")[0].answer == "Done."


def test_our_side_of_a_conversation_is_what_claude_accepted():
    program, end, events = replay("claude-duplex.duplex")
    allowed, denied = (each.payload for each in events if each.type == "approval_requested")
    ours = [
        program.first_input("create a.txt"),
        claude.permit(allowed["request_id"], allowed["scope"]),
        program.first_input("now remove it"),
        claude.refuse(denied["request_id"], "Denied by the operator."),
    ]
    assert [json.loads(each) for each in ours] == lines("claude-duplex.duplex", "in")
    assert end.denied_tools == ["Bash"]


def test_an_interrupt_withdraws_the_pending_request():
    events = [e for e in replay("claude-interrupt.duplex")[2] if e.type.startswith("approval")]
    assert [each.type for each in events] == ["approval_requested", "approval_withdrawn"]
    assert events[0].payload["request_id"] == events[1].payload["request_id"]


def test_a_limit_comes_with_its_end():
    assert replay("claude-usage-limit")[1].retry_at == 1798880653
    words = replay("codex-usage-limit")[0].failure[1]
    assert reset_time(words, date(2027, 1, 2)) == datetime(2027, 1, 2, 9, 6).timestamp()
    later = "or try again at Feb 3rd, 2027 1:00 PM."
    assert reset_time(later, date(2027, 1, 2)) == datetime(2027, 2, 3, 13, 1).timestamp()


def test_a_result_does_not_excuse_a_failing_exit():
    assert replay("codex-tool")[0].conclude(1, "it crashed\n")[1] == "it crashed"


def test_a_run_of_the_tests_is_logged_as_its_exit_code_and_the_end_of_its_output():
    stdout = "".join(f"line {n}\n" for n in range(50))
    answer = {"exit_code": 1, "stdout_tail": stdout, "stderr_tail": "1 failed\n"}
    log = story.logged(tool_result("call", json.dumps(answer), False), lambda text, _: text)
    assert log.splitlines() == [
        "  exit code 1",
        *(f"  line {n}" for n in range(40, 50)),
        "  1 failed",
    ]


@pytest.mark.parametrize(("tool", "is_denied"), [("run_shell_command", True), ("made_up", False)])
def test_a_tool_that_gemini_was_not_given_counts_as_denied(tool, is_denied):
    program, words = replay("gemini-tool")[0], f'Tool "{tool}" not found. Did you mean "replace"?'
    list(program.read({"type": "tool_result", "tool_id": "1", "status": "error", "output": words}))
    assert program.conclude(0, "")[0].denied_tools == [tool] * is_denied
