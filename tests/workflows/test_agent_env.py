"""What an agent takes from stores, and where secrets must never show."""

import json

import pytest

from orchestrator_bus import OrchestratorError
from support.install import resource

SECRET, OTHER = 'sk-1f3a"9c 密钥-tail', "not-given-to-anyone"
ENV = [{"fromRef": "shared"}, {"name": "MINE", "refValue": {"name": "keys", "key": "ONE"}}]


@pytest.fixture
def stocked(project):
    project.apply(
        resource("EnvStore", "shared", data={"LEVEL": "debug", "MINE": "overridden"}),
        resource("SecretStore", "keys", data={"ONE": SECRET, "TWO": OTHER}),
    )
    return project


def test_an_agent_gets_what_it_names_and_no_more(stocked):
    stocked.agent('echo "$LEVEL|$MINE|$ONE|$TWO" >seen', env=ENV)
    stocked.run({"id": "work"}, 'echo "$MINE" >>seen')

    assert stocked.lines("seen") == [f"debug|{SECRET}||", ""]


def test_a_secret_is_masked_everywhere_even_when_it_comes_byte_by_byte(stocked):
    stocked.items(1)
    stocked.write("other", OTHER)
    slowly = 'printf %s "$MINE" | od -An -v -to1 | xargs -n1'
    slowly += ' | while read -r b; do printf "\\\\$b"; sleep 0.01; done'
    stocked.agent(
        f'{slowly}; echo; echo "$MINE" >&2; printf sk-1; exit 1',
        capabilities=["qa_testing"],
        env=ENV,
    )
    details = stocked.run(
        {"id": "qa_testing"},
        {"id": "fix", "command": "echo {prev_stdout} {prev_stderr} >passed_on; cat other"},
        {"id": "retest", "command": "sleep 0.1; echo {prev_stdout} >>passed_on; cat other"},
    )

    assert details["stdout"] == b"[REDACTED]\nsk-1[REDACTED][REDACTED]"
    files = [*stocked.path.glob("docs/ticket/*"), stocked.path / "passed_on"]
    shown = "".join(path.read_text() for path in files) + json.dumps(
        stocked.info(details["task"]["id"])
    )
    assert len(files) == 2 and "1f3a" not in shown and OTHER not in shown


def test_references_are_checked_at_apply_and_again_at_each_step(stocked):
    for entry in ({"fromRef": "typo"}, {"name": "A", "refValue": {"name": "keys", "key": "THREE"}}):
        with pytest.raises(OrchestratorError) as caught:
            stocked.agent("true", env=[entry])
        assert [each["code"] for each in caught.value.diagnostics] == ["unknown_reference"]
    stocked.agent("touch ran", env=ENV)
    assert (
        "[unknown_reference] stored agent" in stocked.cli("delete", "secretstore/keys", "-f").stderr
    )

    assert "the store 'keys'" in stocked.run({"id": "work"})["task"]["reason"]
    assert not (stocked.path / "ran").exists()


def test_a_secret_that_the_step_was_not_given_is_masked_across_reads_too(stocked):
    stocked.write("halves", f"{OTHER[:9]}\n{OTHER[9:]}\n!\n{OTHER[:5]}\n")
    details = stocked.run('while read -r half; do printf %s "$half"; sleep 0.1; done <halves')

    assert details["stdout"] == f"[REDACTED]!{OTHER[:5]}".encode()


def test_the_lines_of_a_secret_are_masked_in_a_diff(project):
    project.commit_all()
    project.apply(
        resource("SecretStore", "keys", data={"PEM": "first-line-of-it\nsecond-line-of-it\n"})
    )
    project.agent('echo "$PEM" >key.pem; echo $PEM', env=[{"fromRef": "keys"}])
    details = project.run({"id": "work"}, "echo {diff}")

    assert b"+[REDACTED]" in details["stdout"] and "line-of-it" not in str(details)
