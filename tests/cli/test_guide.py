import json
import re
import socket

import pytest

from orchestrator_bus import locks
from orchestrator_bus.operations.daemon import Initialize, SetMaintenance
from orchestrator_bus.operations.history import GenerateHandoff
from orchestrator_bus.operations.resume import ListBoundaries, PlanResume
from orchestrator_cli.examples import EXAMPLES
from support.install import Project, resource
from support.sessions import Session, set_flags

MANIFEST = [
    resource("Workspace", "default", work_dir="."),
    resource("Workflow", "hello", steps=[{"id": "greet", "command": "echo Hello, {goal}"}]),
    resource("StepTemplate", "review", prompt="Review {goal}"),
    resource("Agent", "coder", capabilities=["review"], command="echo '{}'"),
    resource("SecretStore", "keys", data={"API_KEY": "old-value"}),
]


def task_of(project, command, **fields):
    project.apply(resource("Workflow", "other", steps=[{"id": "a", "command": command}]))
    return project.create(workflow="other", **fields)


def approval_of(project):
    project.apply(resource("Workflow", "other", steps=[{"id": "a", "builtin": "approval"}]))
    return project.create(workflow="other")


def costly_task(project):
    spec = {"steps": [{"id": "a", "command": "true"}], "safety": {"budget": {"max_cost_usd": 5}}}
    project.apply(resource("Workflow", "other", **spec))
    return project.create(workflow="other", start=False)


def isolated_task(project):
    project.commit_all()
    project.apply(resource("Workspace", "isolated", work_dir=".", isolation="git_worktree"))
    return project.wait(task_of(project, "date +%N > new", workspace="isolated"))["task"]["id"]


def resume_plan(project):
    """The same one for all the variables of a line."""
    if not hasattr(project, "resume_plan"):
        step = {"id": "a", "command": "false", "behavior": {"side_effect_class": "none"}}
        project.apply(resource("Workflow", "other", steps=[step]))
        task = project.wait(project.create(workflow="other"))["task"]["id"]
        boundary = project.call(ListBoundaries(task=task))["boundaries"][0]["id"]
        request = PlanResume(task=task, boundary=boundary, mode="restart_from_boundary")
        project.resume_plan = project.call(request)
    return project.resume_plan


def listening_port(project):
    project.server = socket.create_server(("127.0.0.1", 0))
    return str(project.server.getsockname()[1])


# What an example may name as $VARIABLE. Each is made anew for each line.
VARIABLES = {
    "TASK": lambda project: project.wait(task_of(project, "echo done"))["task"]["id"],
    "ISOLATED_TASK": isolated_task,
    "NEW_TASK": lambda project: task_of(project, "true", start=False),
    "RUNNING_TASK": lambda project: task_of(project, "sleep 600"),
    "FAILED_TASK": lambda project: project.wait(task_of(project, "false"))["task"]["id"],
    "COSTLY_TASK": costly_task,
    "FAILED_ITEM": lambda project: project.wait(task_of(project, "false"))["items"][0]["id"],
    "ATTENTION": lambda project: project.next_item(task_of(project, "false"))["id"],
    "APPROVAL": lambda project: project.next_item(approval_of(project))["id"],
    "RUN": lambda project: project.wait(task_of(project, "false"))["runs"][0]["id"],
    "HANDOFF": lambda project: project.call(GenerateHandoff(task=task_of(project, "true")))["id"],
    "STOPPED_TASK": lambda project: resume_plan(project)["task_id"],
    "BOUNDARY": lambda project: resume_plan(project)["boundary"]["id"],
    "PLAN": lambda project: resume_plan(project)["id"],
    "STATE_VERSION": lambda project: resume_plan(project)["expected_state_version"],
    "KEY": lambda project: project.install.json("secret", "key", "status")["active_key"]["key_id"],
    "SESSION": lambda project: Session.open(project, "cat", workflow="other").id,
    "HELD_SESSION": lambda project: Session.open(project, "cat", workflow="other").attach("me").id,
    "PORT": listening_port,
    "REQUEST": lambda project: project.call(Initialize())["request_id"],
}


def set_the_scene(install):
    """A running daemon with manifest.yaml applied, and no task."""
    if not locks.running_pid(install.data.pid_file):
        set_flags(install.start("--uds-max-role=admin"), session_control_enabled=True)
    install.client.call(SetMaintenance(enabled=False))
    install.ok("task", "delete", "--all", "--force")
    project = Project(install, "default", install.home / "work")
    project.apply(*MANIFEST)
    (project.path / "manifest.yaml").write_text(json.dumps(MANIFEST))
    return project


@pytest.mark.parametrize("category", EXAMPLES)
def test_every_example_works(install, category):
    for command, examples in EXAMPLES[category].items():
        for line in examples:
            project = set_the_scene(install)
            env = {name: VARIABLES[name](project) for name in re.findall(r"\$([A-Z_]+)", line)}

            done = install.run("bash", "-euo", "pipefail", "-c", line, cwd=project.path, env=env)

            assert f"orchestrator {command}" in line
            assert done.returncode == 0 and "Error" not in done.stderr, (line, done.stderr)


def guide(install, *args):
    return json.loads(install.ok("guide", *args, "-f", "json"))


def test_every_command_has_an_example(install):
    entries = guide(install)

    assert [each["command"] for each in entries if not each["examples"]] == []
    assert len(entries) == sum(map(len, EXAMPLES.values()))
    assert not install.data.path.exists()


def test_it_filters_by_command_alias_and_category(install):
    def commands(*args):
        return [each["command"] for each in guide(install, *args)]

    assert commands("t", "ls") == commands("task list") == ["task list"]
    assert commands("session") == list(EXAMPLES["session"])
    assert commands("event") == ["event cleanup", "event list", "event stats"]
    assert sorted(commands("-c", "task")) == sorted(EXAMPLES["task"])
    for args in (["task", "nonsense"], ["-c", "nonsense"], ["db", "-c", "task"]):
        assert install.cli("guide", *args).returncode == 2


def test_markdown_has_the_usage_the_options_and_the_examples(install):
    page = install.ok("gd", "task", "logs")

    assert "### task logs\n" in page and "### task list" not in page
    assert "`orchestrator task logs [OPTIONS] TASK_ID`, or `t log` for short" in page
    assert "- `-n, --tail INTEGER RANGE`: Lines to show." in page
    assert "# Print the last lines\norchestrator task logs $TASK --tail 20\n" in page
