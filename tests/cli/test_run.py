import json
import os
import pty
import signal
import subprocess

import pyte
import pytest

from support.install import ROOT, is_alive, resource, until, wait_for


@pytest.fixture
def example(project):
    (project.path / "docs").mkdir()
    (project.path / "docs/a.md").touch()
    assert project.cli("apply", "-f", ROOT / "examples/single-steps.yaml").returncode == 0
    return project


def prompts(text):
    return [line for line in text.splitlines() if not line.startswith("{")]


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("-W plan-execute --step implement --set goal=修复", ["implement: 修复"]),
        ("-W plan-execute -S implement -S plan -g it", ["plan: it", "implement: it"]),
        ("-W sdlc --step qa", ["Check docs/a.md against the code."]),
        ("-W sdlc --step qa --step fix", ["Check docs/a.md against the code."]),
        ("-W sdlc --step fix --set ticket_paths=T-1.md", ["Resolve T-1.md in {}."]),
    ],
)
def test_parts_of_a_workflow_run_in_the_foreground_or_the_background(example, flags, expected):
    expected = [line.format(example.path) for line in expected]
    assert prompts(example.cli("run", *flags.split()).stdout) == expected

    for command in (["run", "--detach"], ["task", "create"]):
        task = example.cli(*command, *flags.split()).stdout.removeprefix("Task enqueued: ").strip()
        assert example.wait(task)["status"] == "completed"
        assert prompts(example.install.ok("task", "logs", task)) == expected


@pytest.mark.parametrize("profile", [None, "host-unrestricted"])
def test_a_template_runs_with_no_workflow(example, daemon, profile):
    flags = [
        "--template",
        "fix-ticket",
        "--agent-capability",
        "fix",
        "--set",
        "ticket_paths=T-1.md",
    ]
    done = example.cli("run", *flags, *(["--profile", profile] if profile else []))

    assert prompts(done.stdout) == [f"Resolve T-1.md in {example.path}."]
    (task,) = daemon.json("task", "list", "-p", example.name)
    assert (task["name"], task["workflow_id"]) == ("run:fix-ticket", "_ephemeral:fix-ticket")
    (finished,) = daemon.json("event", "list", "--task", task["id"], "--type", "step_finished")
    assert finished["payload"]["execution_profile"] == (profile or "host")


def test_an_unknown_step_lists_the_known_ones(example):
    assert example.cli("run", "-W", "plan-execute", "--step", "nonexistent").stderr.startswith(
        "Error: unknown step id 'nonexistent' in --step filter; "
        "available steps: plan, implement, verify\n"
    )


def test_a_failed_run_keeps_its_streams_apart_says_why_and_exits_1(project):
    project.workflow({"id": "a", "command": "printf 'out\\377'; echo err >&2; exit 3"})

    done = project.cli("run", text=False)

    task = done.stderr.split()[2].decode()
    assert (done.returncode, done.stdout) == (1, b"out\xff")
    assert done.stderr.decode().splitlines() == [
        f"Following task {task} ...",
        "[a] started",
        "err",
        "[a] failed: exit code 3",
        f"Task {task} finished with status: failed",
        "Reason: step 'a' failed: exit code 3",
        f"To go on: orchestrator task resume {task}",
    ]
    assert json.loads(project.cli("run", "-o", "json").stdout)["status"] == "failed"


def test_lines_of_parallel_steps_are_not_mixed(project):
    paths = project.items(4)
    all_began = "until [ $(wc -l < began) = 4 ]; do sleep 0.02; done"
    end_in_turn = "sleep 0.2$(tr -dc 1-9 <<< {rel_path}); echo ' ok'"
    command = f"printf %s {{rel_path}}; echo >> began; {all_began}; {end_in_turn}"
    project.workflow({"id": "a", "scope": "item", "command": command}, max_parallel=4)

    assert sorted(project.cli("run").stdout.splitlines()) == [f"{path} ok" for path in paths]


def test_ctrl_c_pauses_the_task(project, daemon):
    project.workflow({"id": "a", "command": "echo $$; sleep 300"})
    run = daemon.spawn("orchestrator", "run", "-p", project.name, stdout=subprocess.PIPE)
    pid = int(run.stdout.readline())

    run.send_signal(signal.SIGINT)

    assert run.wait(30) == 130
    assert daemon.json("task", "list", "-p", project.name)[0]["status"] == "paused"
    wait_for(lambda: not is_alive(pid))


def test_a_terminal_gets_a_live_panel_that_leaves_the_output_alone(project, daemon):
    command = "; ".join(f"echo line {number}; {until(number)}" for number in range(3))
    project.workflow({"id": "slow", "command": command})
    ours, theirs = pty.openpty()
    run = daemon.spawn(
        "env", "TERM=xterm", "orchestrator", "run", "-p", project.name, stdout=theirs, stderr=theirs
    )
    screen = pyte.Screen(100, 24)
    terminal = pyte.ByteStream(screen)

    def read_until(*texts):
        while not all(text in "".join(screen.display) for text in texts):
            terminal.feed(os.read(ours, 4096))

    for number in range(3):
        read_until(f"line {number}", "running: 0/1 items", "s  slow")
        (project.path / str(number)).touch()
    read_until("status: completed")

    assert run.wait(30) == 0
    starts = [line[:11].strip() for line in screen.display if line.strip()]
    assert starts[:-1] == [
        "Following t",
        "[slow] star",
        "line 0",
        "line 1",
        "line 2",
        "[slow] done",
    ]
    assert not screen.cursor.hidden


def test_a_file_picks_its_own_workflow_and_never_moves_a_workspace(project, daemon, tmp_path):
    def flow(name):
        return resource("Workflow", name, steps=[{"id": "a", "command": f"echo {name}"}])

    project.apply(flow("default"))
    assert project.cli("run", "-f", "-", stdin=json.dumps(flow("mine"))).stdout == "mine\n"
    both = json.dumps([flow("mine"), flow("yours")])
    assert "Name one with --workflow" in project.cli("run", "-f", "-", stdin=both).stderr
    assert project.cli("run", "-f", "-", "-W", "yours", stdin=both).stdout == "yours\n"

    moving = json.dumps([resource("Workspace", "default", work_dir="."), flow("mine")])
    assert "[workspace_moved]" in daemon.fails(
        "run", "-f", "-", "-p", project.name, stdin=moving, cwd=tmp_path
    )


def test_the_demo_s_agent_really_fixes_the_failing_test(install):
    done = install.run(ROOT / "examples/fix-failing-test/run")

    assert done.returncode == 0, done.stderr
    assert "FAILED (failures=1)" in done.stderr and done.stderr.endswith("OK\n")
    assert "+    return (ordered[middle] + ordered[~middle]) / 2" in done.stdout
