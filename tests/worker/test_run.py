"""Steps, as real processes under a real daemon."""

import json
import os
import signal
import sqlite3
from pathlib import Path

import psutil
import pytest

from orchestrator_bus.operations.tasks import FollowTask, PauseTask
from support.install import events, is_alive, resource, until, wait_for

AWKWARD = 'it\'s "quoted" $(touch ran) `touch ran` $HOME \\n\nsecond line\n修复登录 {goal} '


def exit_codes(details):
    return [run["exit_code"] for run in details["runs"]]


def test_values_reach_a_command_byte_for_byte(project):
    command = """printf '%s|' {goal} "{goal}" '{goal}' {mine} {workspace_root}"""
    command += "; cat <<'EOF'\n{mine}\nEOF"
    done = project.run(command, goal=AWKWARD, variables={"mine": AWKWARD})

    assert done["stdout"].decode() == f"{AWKWARD}|" * 4 + f"{project.path}|{AWKWARD}\n"
    assert not (project.path / "ran").exists()


@pytest.mark.parametrize(
    ("delivery", "command"),
    [
        ("arg", "printf %s {prompt}"),
        ("stdin", "cat; printf %s {prompt}"),
        ("file", "test $(stat -c %a {prompt_file}) = 600 && cat {prompt_file} -"),
        ("env", 'printf %s "$ORCH_PROMPT"'),
    ],
)
def test_prompt_delivery(project, delivery, command):
    project.agent(command, promptDelivery=delivery)
    project.apply(resource("StepTemplate", "t", prompt="Do {goal} in {phase}"))

    done = project.run({"id": "work", "template": "t"}, goal=AWKWARD)

    assert done["stdout"].decode() == f"Do {AWKWARD} in work"


def test_a_prompt_too_large_for_an_argument_fails_and_fits_on_stdin(project):
    project.agent("printf %s {prompt} | wc -c")
    assert "[prompt_too_large]" in project.run({"id": "work"}, goal="x" * 10**6)["task"]["reason"]

    project.agent("wc -c", promptDelivery="stdin")
    assert project.run({"id": "work"}, goal="x" * 10**6)["stdout"] == b"1000000\n"


def test_a_step_sees_only_the_allowlist_and_its_agent_s_variables(project):
    command = 'echo "$ONLY_THE_DAEMON_HAS|$HOME|$A|$B|${PWD##*/}"'
    (project.path / "sub").mkdir()
    options = {"env": {"A": "driver", "B": "driver"}, "cwd": "sub"}
    project.agent(command, env=[{"name": "B", "value": "agent"}], driver={"options": options})
    assert (
        project.run({"id": "work"})["stdout"].decode()
        == f"|{project.install.home}|driver|agent|sub\n"
    )

    project.apply(resource("RuntimePolicy", "p", runner={"env_allowlist": ["ONLY_THE_DAEMON_HAS"]}))
    assert project.run({"id": "work"})["stdout"] == b"this||driver|agent|sub\n"


def test_a_step_starts_clean(project):
    done = project.run(
        "cat; ls /proc/self/fd | tr -d '\\n'; yes | head -1; grep SigIgn /proc/self/status"
    )

    printed, ignored_signals = done["stdout"].split(b"SigIgn:")
    assert (printed, done["stderr"]) == (b"0123y\n", b"")
    assert int(ignored_signals, 16) & 0x7FFFFFFF == 0  # The C library keeps two more for itself.


def test_a_10_mb_line_and_invalid_utf_8_do_no_harm(project):
    done = project.run(
        "head -c 10000000 /dev/zero | tr '\\0' x",
        "wc -c < {s0_output_path} >&2; head -c 10000000 /dev/zero | tr '\\0' '\\377'",
        "printf 'a\\0\\377b'",
        "cat {prev_stdout_path} >&2",
    )

    assert done["status"] == "completed"
    assert done["stdout"] == b"x" * 10**7 + b"\xff" * 10**7 + b"a\0\xffb"
    assert done["stderr"].decode() == f"{8 * 2**20}\na\0\ufffdb"
    assert Path(done["runs"][0]["stdout_path"]).stat().st_size == 10**7


def test_output_arrives_while_the_step_runs(project):
    project.workflow({"id": "a", "command": f"echo early; {until('go')}; echo late"})
    task = project.create()

    pages = project.install.client.stream(FollowTask(task=task))
    assert next(page for page in pages if page["logs"])["logs"][0]["data"] == b"early\n"
    (project.path / "go").touch()

    assert project.wait(task)["stdout"] == b"early\nlate\n"


def test_secret_looking_values_are_masked_in_logs_but_parsed_first(project):
    capture = {"captures": [{"var": "v", "source": "stdout", "json_path": "$.token"}]}
    done = project.run(
        {"id": "a", "command": """echo '{"token": "abc"}'""", "behavior": capture}, "echo {v}"
    )

    assert done["stdout"] == b'{"token": "[REDACTED]"}\nabc\n'
    assert "abc" not in done["runs"][0]["command"]


def test_a_long_output_is_cut_and_spilled(project):
    done = project.run("printf '界%.0s' $(seq 2000)", "printf %s {prev_stdout}")

    file = project.path / ".orchestrator/artifacts" / done["task"]["id"] / "prev_stdout.txt"
    assert (
        done["stdout"].decode()[2000:] == "界" * 1365 + f"...\n[truncated — full content at {file}]"
    )
    assert file.read_text() == "界" * 2000
    assert (file.parents[1] / ".gitignore").read_text() == "*\n"


def test_diff_has_changed_and_new_files_and_leaves_the_index_alone(project):
    assert project.run("printf %s {diff}")["stdout"] == b""
    setup = (
        "git init -q; echo old > a; git add a; git -c user.name=t -c user.email=t@t commit -qm a"
    )

    done = project.run(
        f"{setup}; echo new > a; echo fresh > 新",
        "printf %s {diff}",
        "git status -s a 新 | cut -c1-2",
    )

    assert {"-old", "+new", "+fresh", " M", "??"} <= set(done["stdout"].decode().splitlines())


@pytest.mark.parametrize(
    ("step", "exit_code", "reason"),
    [
        ({"command": "exit 7"}, 7, "exit code 7"),
        ({"command": "kill -9 $$"}, -1, "killed by signal 9"),
        ({"command": "echo $(( {goal} ))"}, -2, "[unsafe_substitution] {goal}"),
        (
            {"command": "while echo; do sleep 0.1; done", "timeout_secs": 1},
            -4,
            "timed out after 1 s",
        ),
        ({"command": "sleep 60", "stall_timeout_secs": 1}, -7, "printed nothing for 1 s"),
        ({"id": "final_qa", "type": "work"}, -6, "no JSON object"),
    ],
)
def test_each_way_to_fail_has_its_exit_code(project, step, exit_code, reason):
    project.agent("echo just words")

    done = project.run({"id": "a", **step}, goal="not a number")

    assert (done["status"], exit_codes(done)) == ("failed", [exit_code])
    assert reason in done["task"]["reason"]


def test_a_missing_shell_or_directory_fails_the_step(project):
    project.apply(resource("RuntimePolicy", "p", runner={"shell": "/no/shell", "policy": "unsafe"}))
    assert "/no/shell" in project.run("true")["task"]["reason"]

    project.path.rmdir()
    assert "[work_dir_not_found]" in project.run("true")["task"]["reason"]


def test_what_a_step_leaves_behind_is_killed(project):
    done = project.run("setsid sleep 300 & echo $! > pids; (env -i sleep 300 & echo $! >> pids)")

    assert done["status"] == "completed"
    assert [is_alive(int(pid)) for pid in project.lines("pids")] == [False, False]


def test_a_step_that_ignores_sigterm_is_killed_after_its_grace(project):
    project.workflow({"id": "a", "command": "trap '' TERM; echo $$ > pid; sleep 300"})
    task = project.create()
    (pid,) = wait_for(lambda: project.lines("pid"))

    project.call(PauseTask(task=task))

    assert (exit_codes(project.wait(task)), is_alive(int(pid))) == ([-5], False)


def test_a_killed_slot_loses_its_run_and_leaves_no_process(project):
    project.workflow({"id": "a", "command": "setsid sleep 300 & echo $! $$ > pids; wait"})
    task = project.create()
    orphan, shell = map(int, wait_for(lambda: project.lines("pids"))[0].split())

    os.kill(psutil.Process(shell).ppid(), signal.SIGKILL)
    done = project.wait(task)

    assert (done["status"], len(events(done, "worker_lost"))) == ("paused", 1)
    assert not is_alive(orphan) and not is_alive(shell)


def test_a_step_can_call_orchestrator_in_its_own_project_while_it_runs(project, daemon):
    done = project.run(
        "orchestrator task list -o json; env | grep ^ORCHESTRATOR_ > env",
        "! orchestrator task list -p default && ! orchestrator delete agent/a -f",
    )

    assert [each["id"] for each in json.loads(done["stdout"])] == [done["task"]["id"]]
    assert b"may not act in project default" in done["stderr"]
    assert b"a step may not call resource.delete" in done["stderr"]
    afterwards = daemon.fails(
        "task", "list", env=dict(line.split("=", 1) for line in project.lines("env"))
    )
    assert "only the token of a step that is running" in afterwards


def test_a_step_with_many_large_values_starts(project):
    variables = {f"v{number}": f"{number} " * 50_000 for number in range(8)}

    done = project.run(
        f"printf %s {' '.join(f'{{{name}}}' for name in variables)} | wc -c", variables=variables
    )

    assert done["stdout"] == b"800000\n"


def test_a_slot_s_death_leaves_another_run_s_diff_alone(project):
    slow_filter = f"echo > filtering; {until('go')}; cat"
    setup = "git init -q; echo 'a filter=slow' > .gitattributes"
    setup += f"; git config filter.slow.clean '{slow_filter}'"
    project.workflow(
        {"id": "a", "command": f"{setup}; echo content > a"}, {"id": "b", "command": "echo {diff}"}
    )
    project.allow_tasks(2)
    diffing = project.create()
    wait_for(lambda: project.lines("filtering"))

    assert project.run("kill -9 $PPID")["status"] == "paused"
    (project.path / "go").touch()

    assert b"+content" in project.wait(diffing)["stdout"]


def test_steps_that_fill_every_slot_can_still_run_tasks(own_project):
    project = own_project("--slots=2")
    project.items(2)
    project.apply(resource("Workflow", "child", steps=[{"id": "a", "command": "echo child"}]))
    project.workflow(
        {"id": "a", "scope": "item", "command": "orchestrator run -W child"}, max_parallel=2
    )

    assert project.wait(project.create())["stdout"] == b"child\nchild\n"


def test_unmasked_output_is_gone_from_the_database_once_nothing_can_read_it(own_project):
    project = own_project()
    project.items(2)
    per_item = [
        {"id": name, "scope": "item", "command": "echo token={prev_stdout}"} for name in "bc"
    ]

    assert project.run("echo token=abc", *per_item)["status"] == "completed"

    with sqlite3.connect(project.install.data.databases / "scheduler.db") as database:
        assert database.execute("SELECT count(*) FROM variables").fetchone() == (0,)
