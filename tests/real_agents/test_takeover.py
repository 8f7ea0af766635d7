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
    # An Enter that comes too soon after the text is taken for part of a paste.
    wait_for(lambda: session.send("\r") and "quince" in session.text())
    assert "rhubarb" in str(agent.model.requests) and "--first question" in str(
        agent.model.requests
    )
    pid = session.info()["pid"]
    session.close()
    session.finish()
    assert not is_alive(pid)
