import json
from pathlib import Path

import pytest

from orchestrator_bus.operations.branches import ContinueTask
from orchestrator_bus.operations.resume import ExecuteResume, ListBoundaries, PlanResume
from orchestrator_bus.operations.tasks import CancelTask, DeleteTask, PauseTask, ResumeTask
from support.install import Install, Project, events, resource, until, wait_for
from support.resources import problems, refusal
from support.sandboxes import READ_ONLY, able, caged, printed, writable
from support.sessions import set_flags


@pytest.fixture(scope="module")
def sharing(tmp_path_factory):
    install = Install(tmp_path_factory.mktemp("sharing"))
    for directory in ("data", "shared/skills", "shared/notes", "private"):
        (install.home / directory).mkdir(mode=0o755, parents=True)
    settings = {"shareableRoots": ["~/shared"], "globalSkills": [{"path": "~/shared/skills"}]}
    (install.data.path / "file-sharing.yaml").write_text(json.dumps({"fileSharing": settings}))
    yield install.start("--workers=1", "--uds-max-role=admin")
    install.stop()


def of_kind_task(project, **fields):
    project.apply(resource("Workspace", "default", kind="task", **fields))
    return project


@pytest.fixture
def chores(sharing, tmp_path):
    return of_kind_task(Project(sharing, tmp_path.name.replace("_", "-"), tmp_path))


def test_a_task_lives_in_a_private_directory_until_it_completes(chores):
    first = caged(chores, "echo note > ~/a; mkdir -m 500 b; pwd; stat -c %a .", **writable())
    command = "cat a; dirname $(mktemp); echo $XDG_CACHE_HOME; echo $ORCHESTRATOR_GLOBAL_SKILLS; "
    command += able("ls $ORCHESTRATOR_GLOBAL_SKILLS", "touch $ORCHESTRATOR_GLOBAL_SKILLS/a")
    second = first | {"id": "second", "scope": "item", "command": command}

    home, *rest = printed(chores.run(first, second))

    skills = str(chores.install.home / "shared/skills")
    assert rest == ["700", "note", f"{home}/.tmp", f"{home}/.cache", skills, "yes", "no"]
    wait_for(lambda: not Path(home).exists())


def test_a_failed_task_keeps_its_directory_until_it_is_deleted(chores):
    details = chores.run(caged(chores, "mktemp >&2 && pwd; touch a", **READ_ONLY))
    home = Path(details["stdout"].decode().strip())
    assert (details["status"], home.parent.name, home.exists()) == ("failed", "task-homes", True)

    chores.install.ok("task", "delete", details["task"]["id"], "--force")

    wait_for(lambda: not home.exists())


def paused_at_work(project, task):
    """Return its directory."""
    wait_for(lambda: project.info(task)["runs"])
    home = Path(project.info(task)["runs"][0]["cwd"])
    wait_for((home / "notes").exists)
    project.call(PauseTask(task=task))
    project.wait(task)
    return home


def test_the_directory_stays_for_a_child_whose_parent_is_cancelled(chores):
    set_flags(chores.install, mutating_resume_enabled=True)
    step = caged(chores, f"echo >> notes; {until('go')}; wc -l < notes", **writable())
    chores.workflow(step, safety={"side_effect_class": "workspace_only"})
    home = paused_at_work(chores, parent := chores.create())
    boundary = chores.call(ListBoundaries(task=parent))["boundaries"][0]["id"]
    plan = chores.call(PlanResume(task=parent, boundary=boundary, mode="restart_from_boundary"))
    request = ExecuteResume(resume_plan=plan["id"], expected_version=plan["expected_state_version"])
    child = chores.call(request, reason="go on", idempotency_key=plan["id"])["child_task_id"]

    chores.call(CancelTask(task=parent))

    assert child in events(chores.wait(parent), "task_directory_kept")[0]["error"]
    (home / "go").touch()
    assert printed(chores.wait(child)) == ["2"] and not home.exists()


def test_the_directory_stays_for_a_follow_up_whose_parent_is_deleted(chores):
    command = f"[ -e first ] || {{ touch first; exit 1; }}; touch notes; {until('go')}"
    parent = chores.run(caged(chores, command, **writable()))["task"]["id"]
    child = chores.call(ContinueTask(task=parent, feedback="More"))["task_id"]
    home = paused_at_work(chores, child)
    assert refusal(chores.call, ResumeTask(task=parent)).code == "resource_in_use"

    chores.call(DeleteTask(task=parent))

    (home / "go").touch()
    chores.call(ResumeTask(task=child))
    assert chores.wait(child)["status"] == "completed"


def test_a_given_directory_stays_and_must_be_shareable(chores):
    home = chores.install.home
    (home / "shared/way-out").symlink_to(home / "private")
    for path in ("private", "shared/way-out", "shared/$X"):
        workspace = resource("Workspace", "default", kind="task", work_dir=str(home / path))
        assert problems(chores, workspace) == [
            ("FILE_SHARING_PATH_OUTSIDE_CEILING", "spec.work_dir")
        ]
    of_kind_task(chores, work_dir="~/shared/notes")

    printed(chores.run(caged(chores, "touch a", **writable())))

    assert (home / "shared/notes/a").exists()


CEILING, UNCONFINED = "FILE_SHARING_PATH_OUTSIDE_CEILING", "TASK_WORKSPACE_SANDBOX_REQUIRED"
GIT = "TASK_WORKSPACE_GIT_CHECKPOINT_FORBIDDEN"


@pytest.mark.parametrize(
    ("profile", "spec", "fields", "code"),
    [
        (READ_ONLY | {"readable_paths": ["~/private"]}, {}, {}, CEILING),
        (writable("$HOME/shared"), {}, {}, CEILING),
        (writable("../other"), {}, {}, CEILING),
        (writable("~/shared"), {}, {}, "FILE_SHARING_GLOBAL_SKILL_UNTRUSTED"),
        ({}, {}, {}, UNCONFINED),
        (READ_ONLY, {"safety": {"invariants": [{"id": "a", "command": "true"}]}}, {}, UNCONFINED),
        (READ_ONLY, {"safety": {"checkpoint_strategy": "git_tag"}}, {}, GIT),
        (READ_ONLY, {"item_isolation": {"strategy": "git_worktree"}}, {}, GIT),
        (READ_ONLY, {}, {"target_files": ["a"]}, "TASK_WORKSPACE_TARGET_FILES_FORBIDDEN"),
    ],
)
def test_refusals(chores, profile, spec, fields, code):
    chores.workflow(caged(chores, "true", **profile), **spec)

    assert refusal(chores.create, **fields).code == code


def test_skills_that_others_can_write_are_refused(chores):
    chores.workflow(caged(chores, "true", **READ_ONLY))
    (skills := chores.install.home / "shared/skills").chmod(0o775)
    error = refusal(chores.create)
    skills.chmod(0o755)

    assert error.code == "FILE_SHARING_GLOBAL_SKILL_UNTRUSTED"


def test_with_no_file_nothing_is_shareable(project):
    workspace = resource("Workspace", "default", kind="task", work_dir=".")

    assert problems(project, workspace) == [(CEILING, "spec.work_dir")]


def test_a_faulty_file_stops_only_the_tasks_that_need_it(install, own_project):
    install.data.create()
    (install.data.path / "file-sharing.yaml").write_text("fileSharing:\n  sharableRoots: [/a]\n")
    project = own_project("--workers=1")
    assert printed(project.run("echo ran")) == ["ran"]
    of_kind_task(project).workflow(caged(project, "true", **READ_ONLY))

    assert "file-sharing.yaml:2" in refusal(project.create).message
