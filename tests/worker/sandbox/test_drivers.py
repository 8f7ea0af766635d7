import pytest

from support.agents import PROVIDERS, Scripted, work
from support.install import resource
from support.sandboxes import able, printed, writable


@pytest.fixture
def step(project):
    project.apply(resource("ExecutionProfile", "caged", mode="sandbox", **writable("out")))
    return work(execution_profile="caged")


@pytest.mark.parametrize("provider", PROVIDERS)
def test_an_agent_works_there_and_a_denied_tool_does_not_fail_it(project, step, provider):
    scene = {"do": [{"sh": f"({able('touch beside')}) > out/said"}]}
    Scripted(project, scene, provider=provider, logs=False)

    printed(project.run(step, goal="Work"))

    assert project.lines("out/said") == ["no"]


def test_it_has_the_user_s_login_and_nothing_else_of_theirs(project, step, tmp_path):
    (own := tmp_path / "state").mkdir()
    (own / ".credentials.json").write_text("old\n")
    (own / "history.jsonl").touch()
    login = "$CLAUDE_CONFIG_DIR/.credentials.json"
    command = f"(cat {login}; {able(f'ls {own}/history.jsonl')}) > out/said; echo new > {login}"
    env = {"CLAUDE_CONFIG_DIR": str(own)}
    Scripted(project, {"do": [{"sh": command}]}, logs=False, options={"env": env})

    printed(project.run(step, goal="Work"))

    assert project.lines("out/said") == ["old", "no"]
    assert (own / ".credentials.json").read_text() == "new\n"
