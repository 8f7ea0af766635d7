import json
import shlex
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import pytest
import yaml

from orchestrator_bus import Client, Code, OrchestratorError
from orchestrator_bus.operations.audit import GetAudit, ListAudit
from orchestrator_bus.operations.sessions import (
    AttachReader,
    AttachWriter,
    CloseSession,
    DetachWriter,
    GetSession,
    ListSessions,
    ReadTranscript,
    RenewLease,
    SendInput,
)
from support.install import is_alive, until, wait_for
from support.sessions import PYTHON, Session, set_flags


def refused(session, request, code, **options):
    """The refusal, which changed nothing, says what to do and is in the audit log."""
    before = session.info()
    with pytest.raises(OrchestratorError) as raised:
        session.call(request, **options)
    error = raised.value
    record = session.call(GetAudit(request_id=error.request_id, project=session.project.name))
    assert (error.code, record["error_code"], session.info()) == (code, code, before)
    assert error.remedy and record["target_id"] == session.id
    return error


def test_a_person_takes_over_python_from_the_command_line(own_project, database_flags):
    project = own_project("--uds-max-role=admin", *database_flags)
    install, session = project.install, Session.open(project, PYTHON)
    set_flags(install, session_control_enabled=True)

    def do(line):
        return install.ok("agent", "session", *shlex.split(line.replace("ID", session.id)))

    (listed,) = json.loads(do("list --state detached -o json"))
    assert listed == json.loads(do("get ID -o json")) == yaml.safe_load(do("get ID"))
    assert (listed["state_version"], listed["writer_fencing_token"]) == (2, 0)
    assert json.loads(do(f"resolve --pid {listed['pid']} -o json")) == [listed]
    assert session.id in do("list") and session.id in install.ok("task", "logs", session.task)
    session.shows(">>> ")
    assert yaml.safe_load(do("attach ID"))["writer_granted"] is False
    prompt, end = map(json.loads, do("read ID --offset 0 --chunks-json").splitlines())
    assert prompt == end | {"offset": 0, "text": ">>> ", "eof": False}
    assert (end["offset"], end["next_offset"], end["text"], end["eof"]) == (4, 4, "", True)

    assert "fencing_token: 1\n" in do("attach ID --mode writer --client-id terminal-a")
    lease = "ID --client-id terminal-a --fencing-token 1"
    assert "lease_expires_at" in do(f"heartbeat {lease}")
    line = f"send-input {lease} --text 'print(6 * 7)' --idempotency-key input-001"
    assert "accepted_bytes: 13\n" in (first := do(line))
    session.shows("42\n>>> ")
    assert "detached: true" in do(f"detach {lease} --mode writer")
    assert do(line) == first
    do("detach ID")
    closed = yaml.safe_load(do("close ID --reason done --expected-version 4 --idempotency-key c"))

    assert (closed["state"], closed["state_version"], closed["exit_code"]) == ("closed", 6, -1)
    assert not is_alive(listed["pid"])
    assert do("read ID --offset 4 --follow") == "print(6 * 7)\n42\n>>> "
    assert yaml.safe_load(do("close ID --reason again"))["state_version"] == 6
    status, step = session.finish()
    assert status == "failed" and step["error"].startswith("[session_closed]")
    events = session.events()
    assert [kind for kind, _ in events if kind.startswith(("session_", "step_"))] == [
        *("step_started", "session_opened", "session_reader_attached", "session_writer_acquired"),
        *("session_input_accepted", "session_writer_released", "session_close_requested"),
        *("session_closed", "step_finished"),
    ]
    assert dict(events)["session_input_accepted"] == {
        "session_id": session.id,
        "step_id": "repl",
        "run_id": step["run_id"],
        "client_id": "terminal-a",
        "fencing_token": 1,
        "accepted_bytes": 13,
        "actor": dict(events)["session_writer_acquired"]["actor"],
        "request_id": yaml.safe_load(first)["request_id"],
    }
    records = install.json("audit", "list", "-p", "default", "--target-type", "session")[::-1]
    assert [(each["action"], each["reason_code"]) for each in records] == [
        ("session.writer_attach", "operator_session_attach"),
        ("session.send_input", "operator_session_input"),
        ("session.writer_detach", "operator_session_detach"),
        *[("session.close", "operator_session_close")] * 2,
    ]
    assert "6 * 7" not in json.dumps([records, events])


def test_one_of_ten_racing_writers_wins(project):
    session, start = Session.open(project, "cat"), Barrier(10)

    def race(number):
        with Client(project.install.data.client_socket) as client:
            client.call(GetSession(session=session.id))
            start.wait()
            try:
                request = AttachWriter(session=session.id, client_id=f"c{number}")
                return client.call(request)["fencing_token"]
            except OrchestratorError as error:
                return error.code

    outcomes = list(ThreadPoolExecutor(10).map(race, range(10)))

    assert sorted(outcomes, key=str) == [1, *[Code.RESOURCE_EXHAUSTED] * 9]
    assert session.info()["writer_client_id"] == f"c{outcomes.index(1)}"
    session.close()
    assert session.history()[:11] == ["opened", "writer_acquired", *["writer_refused"] * 9]


def test_refusals_change_nothing_and_are_audited(project):
    session = Session.open(project, "cat > typed").attach()
    old = session.lease
    session.send("one\n", key="k")
    lease = session.attach().lease

    for request in (SendInput(**old, data=b"x\n"), RenewLease(**old), DetachWriter(**old)):
        assert "token 2 is current" in refused(session, request, Code.FENCING_REJECTED).message
    rival = AttachWriter(session=session.id, client_id="b")
    assert "(client a) until 20" in refused(session, rival, Code.RESOURCE_EXHAUSTED).message
    for data in (b"", b"x" * 4097):
        refused(session, SendInput(**lease, data=data), Code.INVALID_ARGUMENT)
    refused(session, AttachWriter(session=session.id, client_id="a\0"), Code.INVALID_ARGUMENT)
    other = SendInput(**lease, data=b"other\n")
    refused(session, other, Code.IDEMPOTENCY_CONFLICT, idempotency_key="k")
    refused(session, CloseSession(session=session.id), Code.INVALID_ARGUMENT)
    stale = CloseSession(session=session.id, expected_version=2)
    assert "version 4" in refused(session, stale, Code.STALE_STATE, reason="r").message

    assert session.send("one\n", key="k")["accepted_bytes"] == 4
    session.send("two\n\x04")
    assert (session.finish()[0], project.lines("typed")) == ("completed", ["one", "two"])
    refused(session, rival, Code.STALE_STATE)
    refused(session, AttachReader(session=session.id, client_id="b"), Code.STALE_STATE)
    assert "session not found" in project.install.fails("agent", "session", "get", "nonsense")


def test_the_flags_govern_the_very_next_request(project):
    session, install = Session.open(project, "cat").attach(), project.install
    set_flags(install)

    for request in (
        AttachWriter(session=session.id, client_id="a"),
        SendInput(**session.lease, data=b"x"),
        RenewLease(**session.lease),
        DetachWriter(**session.lease),
        CloseSession(session=session.id),
    ):
        error = refused(session, request, Code.POLICY_DENIED, reason="r")
    assert "session_control_disabled" in project.cli("check", "-o", "json").stdout
    assert "nobody can type into" in project.cli("check").stdout
    assert install.run("bash", "-c", error.remedy.splitlines()[1]).returncode == 0
    session.send("x")
    assert "nobody can type into" not in project.cli("check").stdout
    install.ok("delete", "runtimepolicy/session-control-enabled", "-p", "_system", "--force")

    set_flags(install, session_read_enabled=False, session_control_enabled=True)
    named = (GetSession(session=session.id), ReadTranscript(session=session.id))
    for request in (ListSessions(), *named, RenewLease(**session.lease)):
        with pytest.raises(OrchestratorError, match="session_read_enabled is off"):
            project.call(request)


def test_a_program_that_reads_nothing_refuses_input_and_gets_none_twice(project):
    command = f"stty raw -echo; echo ready; {until('go')}; cat > typed"
    session = Session.open(project, command).attach()
    session.shows("ready")
    accepted = 0
    with pytest.raises(OrchestratorError) as raised:
        while session.send("x" * 4000, key=f"k{accepted}"):
            accepted += 1
    assert raised.value.code == Code.SIDE_EFFECT_UNAVAILABLE
    assert session.call(GetAudit(request_id=raised.value.request_id))["status"] == "failed"

    (project.path / "go").touch()
    if is_torn := "only a part" in raised.value.message:
        with pytest.raises(OrchestratorError, match="only a part"):
            session.send("x" * 4000, key=f"k{accepted}")
    session.send("y")

    (typed,) = wait_for(lambda: [each for each in project.lines("typed") if each.endswith("y")])
    assert divmod(len(typed) - 1, 4000)[0] == accepted and bool((len(typed) - 1) % 4000) == is_torn


def test_keystrokes_are_audited_by_the_line(project):
    session = Session.open(project, "head -n 1").attach()

    for key in "hello\r":
        session.send(key, is_keystrokes=True)

    assert session.text(follow=True) == "hello\nhello\n"
    typed = ListAudit(project=project.name, action="session.send_input")
    assert len(project.call(typed)["records"]) == 2
