from contextlib import suppress

from support.agents import work
from support.install import is_alive, wait_for
from support.sessions import Session, set_flags


def test_a_person_takes_over_the_interactive_program(agent, project, daemon):
    set_flags(daemon, session_control_enabled=True)
    agent.model.replies = [{"text": "marmalade"}]
    project.workflow(work(tty=True))
    session = Session(project, project.create(goal="--first question"))
    session.shows("marmalade")
    agent.model.replies = [{"text": "quince"}]
    session.attach().send("rhubarb")
    # An Enter that comes too soon after other keys is taken for part of a paste.
    for _ in range(30):
        session.send("\r")
        with suppress(AssertionError):
            wait_for(lambda: "quince" in session.text(), seconds=1)
            break
    session.shows("quince")
    assert "rhubarb" in str(agent.model.requests) and "--first question" in str(
        agent.model.requests
    )
    pid = session.info()["pid"]
    session.close()
    session.finish()
    assert not is_alive(pid)
