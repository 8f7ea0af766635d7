import re
import subprocess

import pytest
import yaml

from orchestrator_bus.operations.tasks import FollowTask
from support.install import is_alive, until, wait_for


def test_create_start_pause_resume_and_wait(project, daemon):
    project.workflow(
        {"id": "a", "command": "echo a >> ledger"},
        {"id": "b", "command": f"echo $$ >> pids; {until('go')}"},
    )
    created = project.cli("t", "new", "--no-start", "-n", "名字").stdout
    task = created.removeprefix("Task created: ").strip()
    assert daemon.ok("task", "start", task[:8]) == f"Task enqueued: {task}\n"
    (pid,) = wait_for(lambda: project.lines("pids"))
    assert "[invalid_task_state]" in daemon.fails("task", "start", task)
    assert "still running after 0.1 s" in daemon.fails("task", "wait", task, "--timeout", "0.1")

    assert daemon.ok("task", "pause", task) == f"Task paused: {task}\n"
    assert f"orchestrator task resume {task}" in daemon.fails("task", "wait", task)
    assert not is_alive(int(pid))
    (project.path / "go").touch()
    daemon.ok("task", "resume", task)

    assert daemon.ok("task", "wait", task) == f"Task {task} finished with status: completed\n"
    assert project.lines("ledger") == ["a"]
    details = yaml.safe_load(daemon.ok("task", "get", task))
    assert details == daemon.json("task", "info", task)
    assert [(run["phase"], run["interrupted"]) for run in details["runs"]] == [
        ("a", False),
        ("b", True),
        ("b", False),
    ]
    assert details["step_progress"] == [
        {"phase": name, "completed": 1, "running": 0} for name in "ab"
    ]
    assert "名字" in daemon.ok("task", "info", task, "-o", "table")


def test_start_latest_takes_the_newest_that_can_start(own_project):
    project = own_project()
    project.workflow({"id": "a", "command": "true"})
    _, newer = project.create(start=False), project.create(start=False)
    project.wait(project.create())

    assert project.install.json("task", "start", "--latest")["task_id"] == newer


def test_cancel_is_final(project, daemon):
    project.workflow({"id": "a", "command": "echo $$ > pid; sleep 300"})
    task = project.create()
    (pid,) = wait_for(lambda: project.lines("pid"))

    daemon.ok("task", "cancel", task)

    assert (project.wait(task)["status"], is_alive(int(pid))) == ("cancelled", False)
    assert "is cancelled" in daemon.fails("task", "resume", task)


def test_delete_stops_a_task_and_removes_its_files(project, daemon):
    project.workflow(
        {"id": "a", "command": "seq 10000"},
        {"id": "b", "command": "echo {prev_stdout_path} > /dev/null; echo $$ > pid; sleep 300"},
    )
    task = project.create()
    (pid,) = wait_for(lambda: project.lines("pid"))
    files = [daemon.data.logs / task, project.path / ".orchestrator/artifacts" / task]
    assert all(path.exists() for path in files)
    assert "Add --force" in daemon.fails("task", "delete", task)

    assert daemon.ok("task", "rm", task, "-f") == f"Task deleted: {task}\n"

    wait_for(lambda: not is_alive(int(pid)) and not any(path.exists() for path in files))
    assert "task not found" in daemon.fails("task", "logs", task)


def test_delete_many(project, daemon):
    failed, *_ = (project.run(command)["task"]["id"] for command in ("false", "true", "true"))

    assert (
        project.cli("task", "delete", "--all", "--status", "completed", "-f").stdout
        == "Deleted 2 task(s) (0 error(s))\n"
    )
    done = daemon.cli("task", "delete", "nothing", failed, "-f")
    assert (done.returncode, done.stdout) == (1, "Deleted 1 task(s) (1 error(s))\n")


def test_lists_filter_and_say_when_they_are_cut(project, daemon):
    project.items(3)
    older = project.run(
        {"id": "a", "scope": "item", "command": "test {rel_path} != items/0001.md"}
    )["task"]["id"]
    newer = project.run("true")["task"]["id"]

    def tasks(*flags):
        return [each["id"] for each in daemon.json("task", "ls", "-p", project.name, *flags)]

    assert (tasks(), tasks("-s", "failed"), tasks("-l", 1)) == ([newer, older], [older], [newer])
    assert "raise --limit" in project.cli("task", "list", "-l", 1).stderr
    assert "1 of 3 item(s) failed" in project.cli("task", "list", "-v").stdout
    (item,) = daemon.json("task", "items", older, "--status", "unresolved")
    assert (item["order_no"], item["last_error"]) == (2, "step 'a' failed: exit code 1")
    found = daemon.json("ev", "ls", "--task", older, "--type", "task_")
    assert [each["event_type"] for each in found] == ["task_failed", "task_started", "task_created"]


def test_a_task_larger_than_a_page_is_read_whole(project, daemon):
    paths = project.items(1100)
    project.workflow({"id": "a", "scope": "item", "command": "echo {rel_path}"}, max_parallel=8)
    task = project.create()

    done = project.wait(task)

    assert sorted(done["stdout"].decode().split()) == paths
    assert done["truncated"] == ["items", "runs", "events"]
    assert [item["label"] for item in daemon.json("task", "items", task)] == paths
    ids = [
        each["id"]
        for page in daemon.client.stream(FollowTask(task=task))
        for each in page["events"]
    ]
    assert ids == sorted(set(ids))
    assert len(ids) == 3 * 1100 + 7


@pytest.mark.parametrize(
    ("flags", "lines"),
    [
        ((), [*range(2903, 3001), "x", "end"]),
        (("-n", 3), [3000, "x", "end"]),
        (("-n", 1), ["end"]),
        (("-n", 0), []),
        (("--all",), [*range(1, 3001), "x", "end"]),
    ],
)
def test_logs_tail(project, daemon, flags, lines):
    task = project.run("seq 3000", "printf x >&2", "echo end")["task"]["id"]

    assert daemon.ok("task", "log", task, *flags).splitlines() == list(map(str, lines))


def test_logs_follow_with_timestamps(project, daemon):
    project.workflow({"id": "a", "command": f"echo one; printf tw; {until('go')}; echo o"})
    task = project.create()
    with open(project.path / "out", "wb") as out:
        follower = daemon.spawn(
            "orchestrator", "task", "logs", task, "-f", "--timestamps", stdout=out
        )
    wait_for(lambda: len(project.lines("out")) == 2)

    (project.path / "go").touch()

    assert follower.wait(30) == 0
    assert [re.sub(r"^20\S+Z ", "@", line) for line in project.lines("out")] == ["@one", "@two"]


def test_watch_in_a_pipe_prints_plain_lines(project, daemon):
    project.workflow({"id": "a", "command": "echo hidden"}, {"id": "b", "command": until("go")})
    task = project.create()

    shown = daemon.ok("task", "watch", task, "--interval", "0.2", "--timeout", "1")
    (project.path / "go").touch()

    assert {"[a] started", "[b] started", "running: 0/1 items", f"Task {task} is running"} <= set(
        shown.splitlines()
    )
    assert "hidden" not in shown and "\x1b" not in shown
    assert daemon.ok("task", "watch", task).endswith("finished with status: completed\n")


def test_progress_counts_items_although_a_task_scoped_step_follows(project, daemon):
    project.items(3)
    each = {
        "id": "a",
        "scope": "item",
        "command": "test {rel_path} != items/0002.md || " + until("go"),
    }
    project.workflow(each, {"id": "ship", "command": until("done")})
    pages = daemon.client.stream(FollowTask(task=project.create()))

    def through_when(step, item):
        return next(
            p["items_through"]
            for p in pages
            if [(r["step"], r["item"]) for r in p["running"]] == [(step, item)]
        )

    assert through_when("a", "items/0002.md") == 2
    (project.path / "go").touch()
    assert through_when("ship", None) == 3
    (project.path / "done").touch()


def test_a_follower_is_told_of_a_task_that_is_not_started_or_is_deleted(project, daemon):
    project.workflow({"id": "a", "command": "true"})
    task = project.create(start=False)
    waiter = daemon.spawn("orchestrator", "task", "wait", task, stderr=subprocess.PIPE, text=True)
    assert waiter.stderr.readline() == f"Waiting for: orchestrator task start {task}\n"

    daemon.ok("task", "delete", task, "--force")

    assert waiter.stderr.read() == f"Error: task {task} was deleted\n"
