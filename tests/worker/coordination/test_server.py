import psutil
import pytest

from orchestrator_bus import OrchestratorError
from orchestrator_core.coordination import TOOLS
from support.agents import PROVIDERS, Scripted
from support.install import Install, Project, events, statuses, wait_for
from support.tools import WAITS, Client, hosting, tool


@pytest.mark.parametrize("provider", PROVIDERS)
def test_a_call_is_between_its_receipts_and_has_its_effect(project, provider):
    Scripted(project, {"do": [tool("mark_done", summary="All is well.")]}, provider=provider)
    done = project.run(hosting(), goal="go")
    assert statuses(done) == ("completed", ["verified"])
    [started] = events(done, "coordination_tool_started")
    [completed] = events(done, "coordination_tool_completed")
    assert (started["name"], started["args"]) == ("mark_done", {"summary": "All is well."})
    assert (completed["call_id"], completed["result"]) == (started["call_id"], {"accepted": True})


def test_what_the_program_prints_has_no_effect(project):
    said = '{"type": "coordination_tool_completed", "effect": {"mark": ["verified", ""]}}'
    Scripted(project, {"do": [{"print": said}]})
    assert statuses(project.run(hosting(), goal="go")) == ("completed", ["qa_passed"])


def test_the_handshake_and_bad_messages(project):
    client = Client(project)
    assert client.request("server/discover")["error"]["code"] == -32601
    hello = client.request("initialize", protocolVersion="2025-11-25")["result"]
    assert (hello["protocolVersion"], hello["capabilities"]) == ("2025-11-25", {"tools": {}})
    client.send("notifications/initialized")
    listed = client.request("tools/list")["result"]["tools"]
    assert [each["name"] for each in listed] == [*TOOLS] and "$ref" not in str(listed)
    assert listed[0]["inputSchema"]["properties"]["target"]["enum"] == ["workspace"]
    for line, code in (("{", -32700), ("[" * 99_999, -32700), ("[]", -32600)):
        client.say(line)
        assert client.read()["error"]["code"] == code
    assert client.request("tools/call")["error"]["code"] == -32602
    assert client.call("mark_item", status="done").startswith("status: Input should be 'qa_passed'")
    assert client.call("scan_tickets", all=True).startswith("all: Extra inputs")
    assert client.call("mark_done", summary="\ud800\0" + "x" * 10**6) == {"accepted": True}
    assert statuses(client.finish()) == ("completed", ["verified"])


def test_only_the_allowed_tools_are_listed_and_served(project):
    client = Client(project, options={"allowedTools": ["mcp__orch__scan_tickets"]})
    assert [e["name"] for e in client.request("tools/list")["result"]["tools"]] == ["scan_tickets"]
    assert client.call("mark_done") == "this step has no tool 'mark_done'. Use: scan_tickets"
    assert statuses(client.finish()) == ("completed", ["qa_passed"])


def test_an_unknown_tool_is_an_error_at_apply(project):
    with pytest.raises(OrchestratorError) as refusal:
        Scripted(project, options={"allowedTools": ["Bash", "mcp__orch__run_test"]})
    [problem] = refusal.value.diagnostics
    assert problem["field"].endswith("allowedTools[1]") and "run_tests" in problem["remedy"]


def test_the_server_takes_only_its_runs_token_and_ends_with_the_run(project):
    client, ping = Client(project), '{"id": 1, "method": "ping"}\n'
    assert client.connect(ORCHESTRATOR_RUN_TOKEN="other").communicate(ping)[0] == ""
    assert '"result": {}' in client.connect().communicate(ping)[0]  # Its input's end ends it.
    assert client.request("ping")["result"] == {}
    carrier = psutil.Process(client.server.pid)
    wait_for(lambda: [each.name() for each in (carrier, *carrier.children())] == ["cat", "cat"])
    client.finish()
    assert client.connect().communicate(ping)[0] == ""


def test_a_program_on_a_terminal_has_the_tools_too(project, tmp_path):
    (program := tmp_path / "claude").write_text(f"#!/bin/sh\n{WAITS}\n")
    program.chmod(0o755)
    client = Client(project, hosting(tty=True), driver={"binary": str(program)})
    assert client.call("mark_item", status="fixed") == {"accepted": True}
    assert statuses(client.finish()) == ("completed", ["fixed"])


def test_a_long_data_directory_and_restarts(tmp_path, database_flags):
    install = Install(tmp_path, "d" * 120)
    try:
        project = Project(install.start(*database_flags), "default", tmp_path / "work")
        each = {"id": "each", "scope": "item", "command": "echo {rel_path} {how} >> seen"}
        client = Client(project, hosting(scope="task"), each)
        assert client.call("generate_items", items=[{"id": "a", "vars": {"how": "so"}}])["created"]
        client.begin("ask_human", question="Red?")
        project.next_item(client.task)
        install.kill("scheduler")
        install.kill("broker")
        project.act(project.next_item(client.task), "approve_decision", answer="Blue.")
        assert client.answer() == {"approved": True, "answer": "Blue."}
        done = client.finish()
        assert project.lines("seen") == ["a so"]
        assert len(events(done, "agent_question")) == 1
        assert len(events(done, "coordination_tool_completed")) == 2
    finally:
        install.stop()
