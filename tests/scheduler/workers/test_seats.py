from orchestrator_bus.operations.tasks import DeleteTask, PauseTask, ResumeTask
from support.install import resource, until, wait_for

HOLD = {"id": "hold", "command": f"echo {{goal}} >>began; {until('go-{goal}')}"}


def held_back(project, task):
    summary = project.info(task)["task"]
    return summary["status"] == "pending" and "max_concurrent_tasks" in summary["waiting_for"]


def let_go(project, *goals):
    for goal in goals:
        (project.path / f"go-{goal}").touch()


def test_tasks_take_turns_in_one_directory_even_across_a_restart(own_project):
    project = own_project()
    project.workflow(HOLD)
    project.apply(resource("Workspace", "same-place", work_dir="."))
    _, b, c = (
        project.create(goal=g, workspace=w)
        for g, w in zip("abc", (None, "same-place", None), strict=True)
    )
    wait_for(lambda: project.lines("began"))
    project.install.kill("scheduler")
    project.install.ready()
    assert held_back(project, b) and held_back(project, c)

    let_go(project, "a", "b", "c")

    assert (project.wait(c)["status"], project.lines("began")) == ("completed", ["a", "b", "c"])


def test_a_paused_task_gives_up_its_seat_and_a_higher_limit_frees_those_that_wait(project):
    project.workflow(HOLD)
    a, b = project.create(goal="a"), project.create(goal="b")
    wait_for(lambda: project.lines("began"))
    project.call(PauseTask(task=a))
    wait_for(lambda: project.lines("began") == ["a", "b"])
    project.call(ResumeTask(task=a))
    assert held_back(project, a)

    project.allow_tasks(2)

    wait_for(lambda: project.lines("began") == ["a", "b", "a"])
    let_go(project, "a", "b")
    assert {project.wait(task)["status"] for task in (a, b)} == {"completed"}


def test_a_step_lends_its_seat_to_the_task_that_it_waits_for_and_to_no_other(project):
    for name, command in (
        ("outer", f"{until('go')}; orchestrator run -W middle; echo outer >>order"),
        ("middle", "orchestrator run -W inner"),
        ("inner", "echo inner >>order"),
        ("stranger", "echo stranger >>order"),
    ):
        project.apply(resource("Workflow", name, steps=[{"id": "a", "command": command}]))
    project.create(workflow="outer")
    stranger = project.create(workflow="stranger")
    (project.path / "go").touch()

    project.wait(stranger)

    assert project.lines("order") == ["inner", "outer", "stranger"]


def test_a_deleted_task_keeps_its_seat_until_its_step_is_dead(project):
    slow_to_die = f"trap 'sleep 0.5; echo last >>began; exit' TERM; {HOLD['command']}"
    project.workflow({"id": "hold", "command": slow_to_die})
    a, b = project.create(goal="a"), project.create(goal="b")
    wait_for(lambda: project.lines("began"))
    let_go(project, "b")

    project.call(DeleteTask(task=a))

    assert (project.wait(b)["status"], project.lines("began")) == ("completed", ["a", "last", "b"])
