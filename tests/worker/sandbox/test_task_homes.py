import json
from pathlib import Path

import pytest

from support.install import Install, Project, resource, wait_for
from support.resources import problems, refusal
from support.sandboxes import READ_ONLY, able, caged, printed, writable


@pytest.fixture(scope="module")
def sharing(tmp_path_factory):
    install = Install(tmp_path_factory.mktemp("sharing"))
    for directory in ("data", "shared/skills", "shared/notes", "private"):
        (install.home / directory).mkdir(mode=0o755, parents=True)
    settings = {"shareableRoots": ["~/shared"], "globalSkills": [{"path": "~/shared/skills"}]}
    (install.data.path / "file-sharing.yaml").write_text(json.dumps({"fileSharing": settings}))
    yield install.start("--workers=1")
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
