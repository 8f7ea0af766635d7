from sqlalchemy import select

from orchestrator_bus.operations.tasks import DeleteTask, PauseTask
from orchestrator_scheduler.budgets import tables
from support.agents import Scripted, work
from support.budgets import alarms, bill, budgeted, execute, reaches, set_daily
from support.install import frozen, until, wait_for

SLOW = {"do": [{"sh": f"touch begun; {until('go')}"}], "usage": [100, 20, 0.85]}


def test_runs_and_tasks_show_what_they_used_and_no_unknown_cost_as_zero(project):
    Scripted(project, {"usage": [1000, 200, 0.1]})
    Scripted(project, {"usage": [30, 4, 9]}, provider="codex", name="codex", capabilities=["other"])
    other = work("other", required_capability="other")
    mixed = project.run(work("a"), work("b"), work("c"), "true", other, goal="go")
    assert [*map(bill, mixed["runs"])] == [*[(0.1, 1000, 200)] * 3, (None,) * 3, (None, 30, 4)]
    assert (bill(mixed["task"]), mixed["task"]["unpriced_runs"]) == ((0.3, 3030, 604), 1)
    assert "Cost:   $0.30+, 3,030 tokens in, 604 out" in project.cli("run", "--goal=go").stderr
    for steps in [other], ["true"], [work()]:
        project.run(*steps, goal="go")
    lines = project.cli("task", "list").stdout.splitlines()
    assert [line.split()[4:6] for line in lines] == [
        ["COST", "TOKENS"],
        ["$0.10", "1,200"],
        ["-", "-"],
        ["unknown", "34"],
        *[["$0.30+", "3,634"]] * 2,
    ]


def test_an_interrupted_run_is_counted(project):
    Scripted(project, SLOW)
    budgeted(project, max_cost_usd=5)
    task = project.create(goal="go")
    wait_for((project.path / "begun").exists)
    project.call(PauseTask(task=task))
    paused = project.wait(task)
    assert (bill(paused["task"]), paused["budgets"][0]["cost_usd"]) == ((0.85, 100, 20), 0.85)
    shown = project.install.ok("task", "info", task, "-o", "table")
    assert f"{task}  $0.85  $5.00     120     -\n" in shown
    assert "input_tokens=100, output_tokens=20" in project.install.ok("task", "timeline", task)


def test_the_run_of_a_deleted_task_counts_for_the_day(project):
    Scripted(project, SLOW)
    set_daily(project, max_cost_usd=1)
    budgeted(project)
    task = project.create(goal="go")
    wait_for((project.path / "begun").exists)
    project.call(DeleteTask(task=task))
    assert project.next_item()["summary"].endswith("has reached 80 %: $0.85 of $1.00")


def test_a_result_for_a_run_that_was_given_up_counts_once(own_project, install):
    project = own_project("--lease-secs=1", "--workers=1")
    Scripted(project, SLOW)
    budgeted(project, max_cost_usd=1)
    task = project.create(goal="go")
    wait_for((project.path / "begun").exists)
    with frozen(install.pid(project.info(task)["runs"][0]["worker"])):
        reaches(project, task, "paused")
        project.call(PauseTask(task=task))
        assert bill(project.info(task)["runs"][0]) == (None, None, None)
    wait_for(lambda: project.info(task)["task"]["cost_usd"])
    install.kill("scheduler")
    assert project.run("true")["status"] == "completed"
    late = project.info(task)
    assert bill(late["task"]) == bill(late["runs"][0]) == (0.85, 100, 20)
    assert late["budgets"][0]["cost_usd"] == 0.85
    project.call(DeleteTask(task=task))
    assert alarms(project) == []
    for table in tables.budgets, tables.members, tables.bills, tables.run_usage:
        assert execute(install, select(table)) == []
