"""Invariants, checkpoints and worktrees, on real repositories."""

import json

import pytest

from orchestrator_bus.operations.tasks import CancelTask, ResumeTask
from support.install import ROOT, events, resource, statuses, until, wait_for

BRANCH_EXISTS = {
    "id": "main_branch_exists",
    "description": "main must stay",
    "check": {"command": "git branch --list main | wc -l", "expect": "1"},
    "on_violation": "abort",
    "protected_files": [".github/workflows/*", "Cargo.lock"],
    "checkpoint_filter": {"steps": ["implement", "self_test"]},
}
ISOLATED = {"item_isolation": {"strategy": "git_worktree"}, "max_parallel": 3}


@pytest.fixture
def repository(project):
    project.write("Cargo.lock", "locked\n")
    project.write("code.txt", "first\n")
    project.commit_all()
    return project


def implement(project, command, **invariant):
    steps = {"id": "implement", "command": command}, {"id": "self_test", "command": "touch tested"}
    return project.run(*steps, spec={"safety": {"invariants": [BRANCH_EXISTS | invariant]}})


@pytest.mark.parametrize(
    ("command", "fault"),
    [
        ("echo more >>code.txt", None),
        ("git branch -m main other", "its command printed '0', not '1'"),
        ("mkdir -p .github/workflows/a; touch .github/workflows/a/b", "a/b was added"),
        ("echo x >Cargo.lock; git -c user.name=a -c user.email=a@b commit -qam x", "was changed"),
    ],
)
def test_an_invariant_stops_the_task_at_once(repository, command, fault):
    repository.write("Cargo.lock", "edited before the task, which does not count\n")
    details = implement(repository, command)

    assert details["status"] == ("failed" if fault else "completed")
    assert (fault or "") in (details["task"]["reason"] or "")
    assert (repository.path / "tested").exists() == (not fault)


def test_a_warning_lets_the_task_go_on(repository):
    details = implement(repository, "rm Cargo.lock", on_violation="warn")

    assert (details["status"], len(events(details, "invariant_violated"))) == ("completed", 2)


def test_a_rollback_gives_back_the_user_s_edits_and_keeps_what_it_undid(repository):
    repository.write("code.txt", "mine, not committed\n")
    repository.write("notes 笔记.txt", "mine, not tracked\n")
    before = repository.git("status", "--porcelain")

    details = implement(
        repository,
        "rm Cargo.lock notes*; echo theirs | tee code.txt >new.txt",
        on_violation="rollback",
    )

    assert statuses(details) == ("failed", ["unresolved"])
    assert (repository.git("status", "--porcelain"), repository.lines("code.txt")) == (
        before,
        ["mine, not committed"],
    )
    [rollback] = events(details, "auto_rollback")
    assert repository.git("show", f"{rollback['rescue_ref']}:new.txt") == "theirs"


def test_failing_cycles_are_rolled_back_but_not_under_another_task(repository):
    spec = {
        "loop": {"mode": "fixed", "max_cycles": 2},
        "safety": {
            "checkpoint_strategy": "git_tag",
            "auto_rollback": True,
            "max_consecutive_failures": 2,
            "min_cycle_interval_secs": 0,
        },
    }
    alone = repository.run("echo {cycle} >>code.txt; false", spec=spec)
    assert repository.lines("code.txt") == ["first"]
    assert f"checkpoint/{alone['task']['id']}/2" in repository.git("tag")

    repository.apply(
        resource("Workspace", "default", work_dir=".", max_concurrent_tasks=2),
        resource("Workflow", "other", steps=[{"id": "wait", "command": until("never")}]),
    )
    other = repository.create(workflow="other")
    crowded = repository.wait(repository.create())
    repository.call(CancelTask(task=other))

    assert other in events(crowded, "auto_rollback_failed")[0]["error"]
    assert repository.lines("code.txt") == ["first", "1", "2"]


def tournament(attempt):
    ways = [{"id": way, "score": score} for way, score in (("slow", 1), ("快 way", 9), ("odd", 5))]
    generate = {
        "type": "generate_items",
        "from_var": "plan_output",
        "mapping": {"vars": {"score": "score"}},
    }
    return (
        {
            "id": "plan",
            "command": f"echo '{json.dumps(ways)}'",
            "behavior": {"post_actions": [generate]},
        },
        {"id": "attempt", "scope": "item", "command": attempt},
        {"id": "item_select", "item_select_config": {"strategy": "max", "metric_key": "score"}},
    )


def test_each_item_has_a_worktree_and_only_the_winner_reaches_the_workspace(repository):
    details = repository.run(*tournament("echo {rel_path} >>code.txt; touch new"), spec=ISOLATED)

    assert statuses(details) == ("completed", ["replaced", "eliminated", "qa_passed", "eliminated"])
    assert (repository.lines("code.txt"), repository.git("status", "--porcelain")) == (
        ["first", "快 way"],
        "",
    )
    assert (repository.git("branch"), len(repository.git("worktree", "list").splitlines())) == (
        "* main",
        1,
    )
    assert len({run["cwd"] for run in details["runs"] if run["phase"] == "attempt"}) == 3


def test_a_failed_task_keeps_its_branches_and_goes_on_from_them(repository):
    repository.items(1)
    repository.commit_all()
    step = {
        "id": "x",
        "scope": "item",
        "command": "echo again >>code.txt; [ $(wc -l <code.txt) = 3 ]",
    }
    task = repository.run(step, spec=ISOLATED)["task"]["id"]
    repository.call(ResumeTask(task=task))

    assert repository.wait(task)["status"] == "completed"
    [branch] = repository.git("branch", "--list", "orchestrator-item/*").split()
    assert repository.git("show", f"{branch}:code.txt") == "first\nagain\nagain"
    assert repository.lines("code.txt") == ["first"]


def test_cancelling_keeps_what_a_step_had_not_committed(repository, tmp_path):
    repository.items(1)
    repository.commit_all()
    command = f"echo half >work; touch {tmp_path}/began; {until('never')}"
    repository.workflow({"id": "x", "scope": "item", "command": command}, **ISOLATED)
    task = repository.create()
    wait_for((tmp_path / "began").exists)
    repository.call(CancelTask(task=task))

    assert len(events(repository.wait(task), "item_isolation_cleaned")) == 1
    [branch] = repository.git("branch", "--list", "orchestrator-item/*").split()
    assert repository.git("show", f"{branch}:work") == "half"


def test_isolation_needs_a_clean_repository(repository):
    repository.write("code.txt", "edited\n")

    details = repository.run(*tournament("true"), spec=ISOLATED)

    assert ("[workspace_not_clean]" in details["task"]["reason"], details["runs"]) == (True, [])


def test_the_example_of_a_tournament(repository):
    example = ROOT / "examples/best-of-three.yaml"
    repository.install.ok("run", "-f", example, "--goal", "Say hello", cwd=repository.path)

    assert repository.lines("ANSWER.txt") == ["Say hello, briefly."]


def test_a_worktree_has_its_own_diff_and_is_rolled_back_too(repository):
    repository.items(1)
    repository.commit_all()
    invariant = {"id": "i", "protected_files": ["Cargo.lock"], "on_violation": "rollback"}
    spec = ISOLATED | {
        "loop": {"mode": "fixed", "max_cycles": 2},
        "safety": {"invariants": [invariant]},
    }

    details = repository.run(
        {
            "id": "implement",
            "scope": "item",
            "command": "echo {cycle} >>work; [ {cycle} = 2 ] || rm Cargo.lock",
        },
        {"id": "between", "command": "true"},
        {"id": "review", "scope": "item", "command": "grep '^[-+][^-+]' {diff_path}"},
        spec=spec,
    )

    assert (details["status"], details["stdout"]) == ("completed", b"+2\n")
    assert (
        repository.git("show", f"{events(details, 'auto_rollback')[1]['rescue_ref']}:work") == "1"
    )
