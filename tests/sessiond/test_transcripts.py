import sys
from contextlib import suppress

import pytest
from sqlalchemy import NullPool, create_engine

from orchestrator_bus import Code, OrchestratorError
from orchestrator_bus.operations.sessions import ListSessions, ReadTranscript
from support.install import is_alive, resource, until, wait_for
from support.sessions import Session

SECRET = "sk-live-0123456789"


def test_secrets_are_masked_before_they_are_stored_however_they_are_split(project):
    project.apply(resource("SecretStore", "keys", data={"KEY": SECRET}))
    project.write("parts", f"{SECRET[:9]}\n{SECRET[9:]}\nlater-secret-value\n")
    command = (
        "mapfile -t part < parts; printf 'a %s' ${part[0]}; "
        f"{until('one')}; printf '%s b token=abc' ${{part[1]}}; "
        f"{until('two')}; printf 'def %s c sk-live' ${{part[2]}}"
    )
    session = Session.open(project, command)

    assert session.shows("a ") == "a "
    project.write("one", "")
    session.shows("token=")
    project.apply(resource("SecretStore", "more", data={"KEY": "later-secret-value"}))
    project.write("two", "")

    assert session.text(follow=True) == "a [REDACTED] b token=[REDACTED] [REDACTED] c sk-live"
    assert session.pages()[0]["redacted"]
    stored = b"".join(f.read_bytes() for f in project.install.data.databases.glob("sessiond*"))
    assert b"sk-live-0" not in stored and b"later-secret" not in stored


@pytest.mark.parametrize("is_the_agent_s", [False, True])
def test_prompts_and_keys_that_begin_like_a_secret_still_show(project, is_the_agent_s):
    project.apply(resource("SecretStore", "keys", data={"KEY": SECRET}))
    project.agent("printf 'Options'; cat", env=[{"fromRef": "keys"}] * is_the_agent_s)
    session = Session.open(project, None, required_capability="work").attach()
    session.shows("Options")

    for count, key in enumerate(" ask", 1):
        session.send(key, is_keystrokes=True)
        session.shows("Options" + " ask"[:count])
    for key in SECRET[2:] + "!":
        session.send(key, is_keystrokes=True)

    assert session.shows("!") in ("Options ask-[REDACTED]!", "Options ask[REDACTED]!")


def test_chunks_are_bounded_and_hold_whole_characters(project):
    session = Session.open(project, f"{sys.executable} -c \"print('工作é' * 100_000)\"")

    pages = session.pages(follow=True)

    assert "".join(page["data"].decode() for page in pages) == "工作é" * 100_000 + "\n"
    assert max(len(page["data"]) for page in session.pages()) in range(2**16 - 3, 2**16 + 1)
    assert session.text(cursor=800_000 - 2) == "é\n"
    assert [(page["data"], page["done"]) for page in session.pages(cursor=10**9)] == [(b"", True)]


def test_a_ninth_stream_waits_until_one_has_gone(project):
    session = Session.open(project, "echo hi; cat")
    session.shows("hi")

    def follow():
        with suppress(OrchestratorError):
            return project.call(ReadTranscript(session=session.id, follow=True))

    assert all(follow() for _ in range(8))
    with pytest.raises(OrchestratorError) as raised:
        project.call(ReadTranscript(session=session.id, follow=True))
    assert (raised.value.code, session.text()) == (Code.RESOURCE_EXHAUSTED, "hi\n")
    wait_for(follow)


def test_transcripts_expire_with_the_logs_and_sessions_go_with_their_task(
    own_project, database_flags, database_url
):
    project = own_project(*database_flags)
    install, ended = project.install, Session.open(project, "seq 5000")
    ended.finish()
    live = Session.open(project, "echo live; cat")

    install.ok("db", "cleanup", "--older-than", 0)

    wait_for(lambda: "has expired" in install.cli("agent", "session", "read", ended.id).stderr)
    assert (ended.info()["state"], live.shows("live")) == ("closed", "live\n")
    pid = live.info()["pid"]
    install.ok("task", "delete", "--all", "--force")
    wait_for(lambda: not project.call(ListSessions())["sessions"] and not is_alive(pid))
    install.ok("db", "vacuum")
    url = database_url or f"sqlite:///{install.data.databases}/sessiond.db"
    engine = create_engine(url.replace("postgresql:", "postgresql+psycopg:"), poolclass=NullPool)
    with engine.connect() as connection:
        assert connection.exec_driver_sql("SELECT * FROM session_transcripts").all() == []
    assert "Traceback" not in install.log
