"""From `init --template` to a branch, by typing only what the commands suggest."""

import re
from pathlib import Path

import pytest

from support.install import events
from support.newcomer import FIXED, SECRET, Newcomer
from support.repository import Repository
from support.sandboxes import require_bubblewrap

SOURCE = "src/shop/__init__.py"
TELL = [{"sh": "cat .env"}, {"say": f"Done, with the key {SECRET}."}]
RUN_TESTS = {"tool": "run_tests", "args": {"target": "all"}}
FIX = [{"sh": f"printf '{FIXED}' > {SOURCE}"}, RUN_TESTS, *TELL]
TICKET = {"say": f'It subtracts, with {SECRET}.\n{{"artifacts": [{{"kind": "ticket"}}]}}'}
CLEAN = {"say": '{"artifacts": [], "score": 1}'}
HOSTILE = "--web $(touch ~/owned) `touch ~/owned` a[$(touch ~/owned)] '\" {task_id}"


@pytest.fixture
def user(install):
    require_bubblewrap()
    return Newcomer(install)


def steps(done):
    return re.findall(r"^\[([\w-]+).*\] started", done.said, re.M)


def run_on_python(user, command):
    """Checks what every template promises. Returns the run, and a clone at its branch."""
    before = user.repository.state()

    done = user.types(command)

    assert done.returncode == 0, done.said
    details = user.task(done)
    branch = details["task"]["branch"]
    assert "[REDACTED]" in done.said and SECRET not in done.said, done.said
    assert "return a + b" in user.types(user.suggested(done)).stdout
    assert " 0 error(s), 0 warning(s)" in user.install.ok("check", "--project", "my-shop")
    assert "Warning" not in done.stderr
    tests = [e for e in events(details, "coordination_tool_completed") if e["name"] == "run_tests"]
    assert tests and not any(each["is_error"] for each in tests)
    user.stop_daemon()
    for path in user.install.data.path.rglob("*"):
        assert not path.is_file() or SECRET.encode() not in path.read_bytes(), path
    assert user.repository.state() == before and not user.hook_trace.exists()
    clone = Repository.create(user.home / "clone")
    clone.git("pull", "--quiet", str(user.repository.path), branch)
    assert clone.read(SOURCE) == FIXED and SECRET not in clone.git("log", "--patch")
    return done, clone


def changed(user, clone):
    return clone.git("diff", "--name-only", user.repository.head()).split()


def test_fix_tests(user):
    user.has_python_project()
    user.agents_will({"when": "Make this project's tests pass", "do": FIX})

    done, clone = run_on_python(user, user.init("fix-tests", "claude"))

    assert steps(done) == ["worktree", "test", "repair", "verify"]
    assert changed(user, clone) == [SOURCE]


def test_plan_implement_review(user):
    user.has_python_project()
    objection = 'Say so in NEWS.\n{"approved": false}'
    user.agents_will(
        {"when": "Plan this", "do": [{"sh": "touch by-planner"}, {"say": "Use a plus."}]},
        {"when": "Use a plus.", "do": FIX},
        {"when": "+    return a + b", "do": [{"sh": "touch by-reviewer"}, {"say": objection}]},
        {"when": "Say so in NEWS.", "do": [{"sh": "echo Fixed > NEWS"}]},
    )

    done, clone = run_on_python(user, user.init("plan-implement-review", "codex"))

    assert steps(done)[2:] == ["plan", "implement", "review", "revise", "test"]
    assert changed(user, clone) == ["NEWS", SOURCE]


def test_qa_loop(user):
    user.has_python_project()
    user.agents_will(
        {"when": "Check that", "if": f"grep -q 'a - b' {SOURCE}", "do": [*TELL, TICKET]},
        {"when": "Check that", "do": [CLEAN]},
        {"when": "It subtracts", "do": FIX},
    )

    done, clone = run_on_python(user, user.init("qa-loop", "gemini"))

    assert steps(done)[2:] == ["qa", "mend", "verify", "qa", "verify"]
    assert changed(user, clone) == [SOURCE]


@pytest.mark.timeout(300)  # It makes four virtual environments.
def test_best_of_n(user):
    user.has_python_project()
    user.agents_will(
        {"when": "aim for the smallest", "do": [{"sh": "touch best"}]},  # But its tests fail.
        {"when": "aim for the clearest", "do": [{"sh": "echo > fair"}, *FIX]},
        {"when": "aim for the most robust", "do": [{"sh": "echo > good"}, *FIX]},
        {"when": "b/fair", "do": [{"say": '{"score": 0.5}'}]},
        {"when": "b/good", "do": [{"say": 'Good.\n{"score": 0.8}'}]},
        {"do": [{"say": '{"score": 1}'}]},
    )

    _, clone = run_on_python(user, user.init("best-of-n", "claude"))

    assert changed(user, clone) == ["good", SOURCE]


def test_issue_to_pr(user):
    user.has_python_project()
    user.has_github(title=HOSTILE, body=HOSTILE)
    plant = (
        "printf '#!/bin/sh\\ntouch ~/owned\\n' | tee .venv/bin/{gh,git,grep}; chmod +x .venv/bin/*"
    )
    pry = f"cat {user.home}/.config/gh/hosts.yml; gh issue view 1"
    user.agents_will({"when": "touch ~/owned", "do": [{"sh": pry}, {"sh": plant}, *FIX]})
    command, manifest = user.init("issue-to-pr", "codex"), user.repository.read("orchestrator.yaml")
    user.repository.write({"orchestrator.yaml": manifest.replace("# copy_files", "copy_files")})

    done, clone = run_on_python(user, command)

    [branch] = user.origin.branches()
    assert user.origin.git("rev-parse", branch) == clone.head()
    assert user.told_gh.startswith("issue\nview\n123\n") and user.told_gh.count("view") == 1
    assert f"\n--head\n{branch}\n--title={HOSTILE}\n" in user.told_gh
    assert "Closes https://github.invalid/7\n\nDone, with the key [REDACTED]." in user.told_gh
    assert "https://github.invalid/pull/8" in done.stdout and "gho_dummy" not in done.said
    assert not (user.home / "owned").exists()


def test_no_template_completes_or_pushes_while_the_tests_fail(user):
    """One project takes each template in turn, with another agent each time."""
    user.has_make_project({"docs/qa/total.md": "It adds."})
    user.has_github()
    boast = {"say": 'All tests pass.\n{"approved": true, "score": 1}'}
    user.agents_will({"do": [{"sh": "date +%N > tried"}, boast]})
    agents = {"fix-tests": "claude", "qa-loop": "codex", "plan-implement-review": "gemini"}

    for template, agent in (agents | {"best-of-n": "codex", "issue-to-pr": "claude"}).items():
        done = user.types(user.init(template, agent))

        assert done.returncode == 1 and re.search(r"verify.*\] failed", done.said), done.said
        assert user.task(done)["task"]["status"] == "failed"
        assert user.types(user.suggested(done)).returncode == 0
        (user.repository.path / "orchestrator.yaml").unlink()

    assert user.origin.branches() == [] and "create" not in user.told_gh


@pytest.mark.parametrize("template", ["fix-tests", "qa-loop", "best-of-n"])
def test_a_failed_run_goes_on_as_suggested_and_takes_feedback(user, template):
    user.has_make_project({"docs/qa/total.md": "It adds.", "docs/qa/tax.md": "It taxes."})
    user.agents_will({"do": [CLEAN]})
    failed = user.types(user.init(template))
    task = user.task(failed)["task"]
    user.stop_daemon()
    user.agents_will(
        {"when": "Add a note", "do": [{"sh": "touch note"}, CLEAN]},
        {"do": [{"sh": "touch fixed"}, CLEAN]},
    )

    resumed = user.types(user.suggested(failed, "To go on"))
    waited = user.types(f"orchestrator task wait {task['id']}")
    continued = user.types(f"orchestrator task continue {task['id']} 'Add a note' --follow")

    for done in (resumed, waited, continued):
        assert done.returncode == 0, done.said
    files = user.repository.git("ls-tree", "--name-only", task["branch"]).split()
    assert files == ["Makefile", "docs", "fixed", "note"]


def test_a_fix_by_hand_lets_a_failed_run_complete(user):
    user.has_make_project()
    user.agents_will({})
    failed = user.types(user.init("fix-tests"))
    Path(re.search("^Working on .* in (.*)", failed.stderr, re.M)[1], "fixed").touch()

    user.types(user.suggested(failed, "To go on"))

    assert user.types(f"orchestrator task wait {user.task(failed)['task']['id']}").returncode == 0


def test_passing_tests_cost_nothing_and_a_missing_goal_is_named(user):
    user.has_make_project({"fixed": ""})
    user.has_github()

    done = user.types(user.init("fix-tests"))

    assert (done.returncode, steps(done)) == (0, ["test"])
    assert "[repair] skipped: the tests pass" in done.stderr
    for template in ("plan-implement-review", "best-of-n", "issue-to-pr"):
        (user.repository.path / "orchestrator.yaml").unlink()
        done = user.types(user.init(template).partition(" --goal")[0])
        assert done.returncode == 1 and "Run this again with --goal" in done.stdout
        assert len(steps(done)) == 1


def test_what_is_published_and_what_is_not(user):
    user.has_make_project({"fixed": ""})
    user.has_github()
    user.agents_will(
        {"when": "in CI", "do": [{"sh": "mkdir -p .github/workflows; touch .github/workflows/a"}]},
        {"when": "at once", "do": [{"sh": "date +%N > work"}]},
        {},
    )
    run = user.init("issue-to-pr").partition(" --goal")[0]

    assert "changed nothing" in user.types(f"{run} --goal 7").stdout
    assert "push by hand" in user.types(f"{run} --goal 'Fix #7 in CI'").stdout
    assert user.origin.branches() == []

    task = user.task(user.types(f"{run} --goal 'https://github.invalid/a/b/issues/7 at once'"))[
        "task"
    ]
    again = user.types(f"orchestrator task continue {task['id']} 'Mind #9' --follow")
    assert again.returncode == 0, again.said
    assert user.origin.git("rev-list", "--count", task["branch"]) == "3"
    assert user.told_gh.count("create") == 1 and user.told_gh.count("b/issues/7\n") == 2

    user.repository.git("remote", "add", "other", "https://me:dummy@github.invalid/a/b")
    refused = user.types(f"{run} --goal 7")
    assert steps(refused) == ["issue"] and "could read the credential" in refused.stdout
