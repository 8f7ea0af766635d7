"""Faults in mid-session. The program keeps a ledger of its input, which is the judge."""

import os
import re
import signal
import sqlite3
import sys
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import pytest

from orchestrator_bus import Client, Code, OrchestratorError
from orchestrator_bus.operations.audit import ListAudit
from orchestrator_bus.operations.sessions import ListSessions, ReadTranscript, SendInput
from support.install import frozen, is_alive, resource, wait_for
from support.sessions import Session, set_flags

SECRET = "sk-live-0123456789"
# It prints numbered lines all the while, each with a secret in two writes.
CHATTER = f"""
import itertools, os, select
with open("ledger", "ab", buffering=0) as ledger:
    for number in itertools.count():
        os.write(1, b"%d {SECRET[:9]}" % number)
        typed = os.read(0, 4096) if select.select([0], [], [], 0.005)[0] else b""
        os.write(1, b"{SECRET[9:]}\\n")
        if typed == b"end\\n":
            break
        ledger.write(typed)
open("count", "w").write(str(number + 1))
"""


def controlled(own_project, *flags):
    project = own_project("--uds-max-role=admin", *flags)
    set_flags(project.install, session_control_enabled=True)
    return project


@pytest.mark.parametrize("victim", ["sessiond", "scheduler", "broker"])
def test_killing_a_service_loses_no_byte_and_repeats_no_input(own_project, database_flags, victim):
    project = controlled(own_project, *database_flags)
    install, enough = project.install, Event()
    project.apply(resource("SecretStore", "keys", data={"KEY": SECRET}))
    project.write("chatter.py", CHATTER)
    session = Session.open(project, f"stty -echo; exec {sys.executable} chatter.py").attach()
    session.shows("\n")

    def type_numbers():
        with Client(install.data.client_socket, patience=25) as client:
            number = 0
            while not enough.is_set():
                client.call(SendInput(**session.lease, data=b"%d\n" % number))
                number += 1
            return number

    def follow():
        with Client(install.data.client_socket, patience=25) as client:
            pages = client.stream(ReadTranscript(session=session.id, follow=True))
            return b"".join(page["data"] for page in pages).decode()

    def let_some_in():
        wanted = len(project.lines("ledger")) + 10
        wait_for(lambda: len(project.lines("ledger")) >= wanted or typing.done())

    pool = ThreadPoolExecutor()
    typing, following = pool.submit(type_numbers), pool.submit(follow)
    for _ in range(3):
        let_some_in()
        install.kill(victim)
    let_some_in()
    enough.set()
    sent = typing.result()
    wait_for(lambda: len(project.lines("ledger")) >= sent)
    session.send("end\n")

    assert session.finish()[0] == "completed"
    assert project.lines("ledger") == [str(number) for number in range(sent)]
    printed = "".join(f"{n} [REDACTED]\n" for n in range(int(project.lines("count")[0])))
    assert following.result() == session.text() == printed
    accepted = ["input_accepted"] * (sent + 1)
    assert session.history() == ["opened", "writer_acquired", *accepted, "closed"]
    inputs = ListAudit(project="default", action="session.send_input", status="succeeded")
    assert sum(len(page["records"]) for page in install.client.stream(inputs)) == sent + 1
    assert "Traceback" not in install.log


def test_input_of_unknown_fate_is_typed_once_and_never_called_refused(own_project):
    project = controlled(own_project)
    install, session = project.install, Session.open(project, "cat >> typed").attach()

    def in_doubt():
        with sqlite3.connect(install.data.databases / "sessiond.db") as database:
            return database.execute("SELECT * FROM session_inputs_in_doubt").fetchall()

    with frozen(install.pid("local-1")), Client(install.data.client_socket, patience=0) as client:
        request = SendInput(**session.lease, data=b"once\n")
        sending = ThreadPoolExecutor().submit(client.call, request, idempotency_key="k")
        wait_for(in_doubt)
        install.kill("sessiond")
        assert sending.exception().code == Code.OUTCOME_UNKNOWN
    old = session.lease
    session.attach()

    with pytest.raises(OrchestratorError, match="may or may not have been typed"):
        session.send("once\n", key="k", **old)
    session.send("once\n", key="k")
    session.send("\x04")
    assert (session.finish()[0], project.lines("typed")) == ("completed", ["once"])


def test_a_lease_expires_and_tokens_rise_across_a_restart(own_project):
    project = controlled(own_project)
    session = Session.open(project, "cat").attach()
    with sqlite3.connect(project.install.data.databases / "sessiond.db") as database:
        database.execute("UPDATE sessions SET lease_expires_at = lease_expires_at - 28")

    project.install.kill("sessiond")

    wait_for(lambda: "lease_expired" in session.history())
    with pytest.raises(OrchestratorError, match="nobody holds the lease"):
        session.send("late\n")
    assert session.attach("b").lease["fencing_token"] == 2


@pytest.mark.parametrize("victim", ["worker", "slot"])
def test_a_session_fails_with_its_worker_and_so_does_its_step(own_project, victim):
    project = own_project()
    session = Session.open(project, "trap '' HUP; setsid sleep 300 & echo $$ $! $PPID; cat")
    *family, slot = map(int, re.findall(r"\d+", session.shows("\n")))

    os.kill(slot if victim == "slot" else project.install.pid("local-1"), signal.SIGKILL)

    status, step = session.finish()
    assert status == "failed" and step["error"].startswith("[worker_lost]")
    session.becomes("failed")
    assert not any(map(is_alive, family))


@pytest.mark.parametrize("may_reclaim", [True, False])
def test_a_worker_that_returns_too_late_ends_the_session_if_allowed(own_project, may_reclaim):
    project = own_project("--uds-max-role=admin", "--lease-secs=2")
    set_flags(project.install, session_reclaim_enabled=may_reclaim)
    session = Session.open(project, "until [ -e go ]; do sleep 0.02; done; echo on; sleep 300")
    pid = session.info()["pid"]

    with frozen(project.install.pid("local-1")):
        session.becomes("failed")

    if may_reclaim:
        wait_for(lambda: project.info(session.task)["task"]["status"] == "failed")
        assert not is_alive(pid) and session.history() == ["opened", "failed", "reclaimed"]
    else:
        wait_for(lambda: project.info(session.task)["task"]["status"] == "running")
        project.write("go", "")
        session.shows("on")
        assert is_alive(pid) and session.history() == ["opened", "failed"]


def test_a_stop_closes_sessions_without_waiting_and_a_backup_has_them(own_project):
    project = own_project("--drain-secs=600")
    install = project.install
    session = Session.open(project, "trap 'echo bye; exit' TERM; echo hi; cat")
    session.shows("hi")
    install.ok("db", "backup", "copy")

    install.ok("daemon", "stop")
    install.start()

    assert session.text().endswith("bye\n") and session.info()["state"] == "closed"
    assert session.finish()[0] == "paused"
    install.ok("daemon", "stop")
    install.run("cp", "-a", "copy/db/.", install.data.databases)
    for journal in install.data.databases.glob("*.db-*"):
        journal.unlink()
    install.start()
    assert (session.becomes("failed")["exit_code"], session.text()) == (None, "hi\n")


def test_a_task_that_is_deleted_while_sessiond_is_away_takes_its_session(own_project):
    project = own_project()
    session, pid = Session.open(project, "true"), project.install.pid("sessiond")
    session.finish()

    os.kill(pid, signal.SIGSTOP)
    project.install.ok("task", "delete", session.task, "--force")
    project.install.kill("scheduler")
    os.kill(pid, signal.SIGKILL)

    wait_for(lambda: not project.call(ListSessions())["sessions"])
