import os

import pytest

from orchestrator_bus import OrchestratorError
from orchestrator_bus.operations.tasks import ListTasks, StartTask
from support.install import events, resource, until, wait_for

PER_ITEM = {"id": "each", "scope": "item", "command": "echo {rel_path}"}


def paths(project, **fields):
    return [
        item["qa_file_path"]
        for item in project.info(project.create(start=False, **fields))["items"]
    ]


def test_items_are_the_documents_or_the_target_files(project):
    for name in ("items/b.md", "items/子 目录/a.md", "items/ReadMe.md", "items/x.txt"):
        (project.path / name).parent.mkdir(exist_ok=True)
        (project.path / name).touch()
    project.workflow(PER_ITEM)

    assert paths(project) == ["items/b.md", "items/子 目录/a.md"]
    named = ["./items/x.txt", "items/b.md", str(project.path / "items/x.txt")]
    assert paths(project, target_files=named) == ["items/b.md", "items/x.txt"]
    assert paths(project, variables={"ticket_paths": "t.md"}) == ["__UNASSIGNED__"]


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"workflow": "absent"}, "workflow not found: absent"),
        (
            {"steps": ["off"]},
            "unknown step id 'off' in --step filter; available steps: first, each",
        ),
        ({}, "No QA/Security markdown files found for item-scoped workflow"),
        ({"target_files": ["absent"]}, "absent is not a file inside the workspace"),
        ({"target_files": ["link"]}, "link is not a file inside the workspace"),
        ({"target_files": ["a", "b"], "steps": ["first"]}, "accepts at most one --target-file"),
        ({"variables": {"task_id": "x"}}, "the engine sets task_id itself"),
        ({"variables": {"a b": "x"}}, "not a variable name"),
        ({"template": "absent"}, "steptemplate not found: absent"),
        ({"template": "t"}, "has the capability 't'"),
        ({"template": "t", "profile": "absent"}, "executionprofile not found: absent"),
        ({"goal": "a\0b"}, "goal"),
    ],
)
def test_a_refused_task_stores_nothing(project, fields, message):
    project.workflow({"id": "first", "command": "true"}, PER_ITEM, {"id": "off", "enabled": False})
    project.apply(resource("StepTemplate", "t", prompt="x"))
    for name in "ab":
        (project.path / name).touch()
    (project.path / "link").symlink_to("/etc/passwd")

    with pytest.raises(OrchestratorError, match=message):
        project.create(**fields)

    assert project.call(ListTasks(project=project.name))["tasks"] == []


def test_a_file_name_that_is_not_utf_8_is_named(project):
    project.items(1)
    (project.path / "items" / os.fsdecode(b"caf\xe9.md")).touch()
    project.workflow(PER_ITEM)

    with pytest.raises(OrchestratorError, match=r"items/caf.*not valid UTF-8"):
        project.create()


def test_several_workflows_need_a_name(project):
    project.apply(
        *(resource("Workflow", name, steps=[{"id": "a", "command": "true"}]) for name in "ab")
    )

    with pytest.raises(
        OrchestratorError, match="multiple workflows exist in project; specify --workflow"
    ):
        project.create()


def test_the_plan_is_frozen_and_agents_are_not(project):
    project.agent("echo old agent")
    project.workflow({"id": "a", "command": "echo old plan"}, {"id": "work"})
    task = project.create(start=False)
    project.agent("echo new agent")
    project.workflow({"id": "a", "command": "echo new plan"})

    project.call(StartTask(task=task))

    assert project.wait(task)["stdout"] == b"old plan\nnew agent\n"


def test_equal_agents_take_turns_and_a_disabled_one_never_does(project):
    for name in "abc":
        project.agent("true", name, enabled=name != "c")
    project.items(4)

    done = project.run({"id": "work", "scope": "item"})

    assert [run["agent_id"] for run in done["runs"]] == ["a", "b", "a", "b"]


def test_a_wide_task_does_not_keep_a_later_one_waiting(own_project):
    project = own_project("--slots=1")
    project.items(50)
    project.workflow(
        {"id": "a", "scope": "item", "command": f"echo {{goal}} >> ledger; {until('go')}"},
        max_parallel=50,
    )
    project.allow_tasks(2)
    wide = project.create(goal="wide")
    wait_for(lambda: project.lines("ledger"))
    narrow = project.create(goal="narrow", target_files=["items/0000.md"])
    assert project.info(narrow)["task"]["waiting_for"] == "a free slot on a worker"

    (project.path / "go").touch()
    project.wait(wide)

    assert project.lines("ledger").index("narrow") <= 2


def test_maintenance_refuses_new_tasks_across_a_restart(own_project):
    project = own_project()
    project.workflow({"id": "a", "command": "true"})
    project.install.ok("daemon", "maintenance", "--enable")
    project.install.kill("scheduler")
    assert "[maintenance_mode]" in project.install.fails("run")

    project.install.ok("daemon", "maintenance", "--disable")
    project.install.ok("run")


def test_a_long_goal_is_cut_in_lists_and_whole_elsewhere(project):
    goal = "长" * 10**6
    project.agent("wc -c", promptDelivery="stdin")

    done = project.run({"id": "work"}, goal=goal)

    assert (done["stdout"], done["task"]["goal"]) == (b"3000000\n", goal)
    assert project.call(ListTasks(project=project.name))["tasks"][0]["goal"] == "长" * 4000 + "…"


def test_init_once_takes_an_agent_if_there_is_one_and_otherwise_does_nothing(project):
    assert project.run("echo work", {"id": "init_once"})["stdout"] == b"work\n"

    project.agent("echo init", capabilities=["init_once"])

    assert project.run("echo work", {"id": "init_once"})["stdout"] == b"init\nwork\n"


def test_self_restart_runs_its_command_and_is_skipped_without_one(project):
    tolerated = {"on_failure": {"action": "continue"}}
    rebuild = {"id": "b", "builtin": "self_restart", "command": "exit 3", "behavior": tolerated}

    done = project.run({"id": "self_restart"}, rebuild, "echo {self_restart_exit_code}")

    assert (done["status"], done["stdout"]) == ("completed", b"3\n")
    assert [each["reason"] for each in events(done, "step_skipped")] == ["no_restart_command"]
