import json

from support.install import ROOT, resource


def test_it_shows_the_walk_and_touches_nothing(project):
    project.items(2)
    project.agent("touch ran; agent {prompt}", capabilities=["fix"])
    project.apply(resource("StepTemplate", "mend", prompt="Mend {ticket_paths}"))
    project.workflow(
        {"id": "qa", "command": "touch ran; check {rel_path} token=hunter2"},
        {"id": "fix", "template": "mend", "prehook": {"when": "active_ticket_count > 0"}},
        safety={"checkpoint_strategy": "git_tag"},
    )

    done = project.cli("run", "--dry-run", "--stub", "qa=1", "-t", "items/0001.md")

    assert done.stdout.splitlines() == [
        "Cycle 1",
        "checkpoint_created",
        "[qa items/0001.md] exit 1",
        "    $ touch ran; check items/0001.md token=[REDACTED]",
        "ticket_created path=docs/ticket/<ticket>.md",
        "[fix items/0001.md] prehook: active_ticket_count > 0 -> run",
        "[fix items/0001.md] agent agent, exit 0",
        "    $ touch ran; agent Mend docs/ticket/<ticket>.md",
        "    prompt: Mend docs/ticket/<ticket>.md",
        "Item items/0001.md: fixed (fixed_without_retest)",
        "loop_guard_decision reason=once_mode",
        "Dry run: the task would be completed",
    ]
    assert [path.name for path in project.path.iterdir()] == ["items"]
    assert json.loads(project.cli("task", "list", "-o", "json").stdout) == []


def test_a_file_is_walked_without_being_applied(install):
    rehearsal = install.json(
        "run", "-f", ROOT / "examples/hello.yaml", "--dry-run", "--goal", "world"
    )

    assert rehearsal["status"] == "completed" and "world" in rehearsal["steps"][1]["command"]
    assert install.json("get", "projects") == ["default"]


def test_waits_are_skipped_and_a_failure_exits_1(project):
    retried = {"id": "x", "command": "true", "retry": {"max_attempts": 2, "delay_secs": 3600}}
    project.workflow(retried, loop={"mode": "infinite", "max_cycles": 9})

    done = project.cli("run", "--dry-run", "--stub", "x=7")

    assert (done.returncode, done.stdout.count("[x] exit 7")) == (1, 6)
    assert (
        "unknown step id 'y' in --stub" in project.cli("run", "--dry-run", "--stub", "y=1").stderr
    )


def test_a_walk_without_end_is_cut_short(project):
    project.workflow({"id": "x", "command": "true"}, loop={"mode": "fixed", "max_cycles": 10**9})

    assert "was stopped here" in project.cli("run", "--dry-run").stderr


def test_an_approval_is_given_unless_it_is_stubbed(project):
    gate = {"id": "gate", "builtin": "approval", "approval": {"question": "Do {goal}?"}}
    project.workflow(gate, {"id": "ship", "command": "true"})

    given, refused = (
        project.cli("run", "--dry-run", "-g", "it", *more).stdout
        for more in ([], ["--stub=gate=1"])
    )

    assert "[gate] asks: Do it?\n[gate] approved\n[ship] exit 0" in given
    assert "[gate] rejected\n[ship] skipped" in refused and project.attention(state="all") == []
