import time

from orchestrator_bus.operations.tasks import DeleteTask
from orchestrator_scheduler.budgets.daily import DAY_SECS
from orchestrator_scheduler.budgets.tables import spending
from support.agents import Scripted
from support.budgets import alarms, budgeted, caps, execute, reaches, set_daily
from support.install import until, wait_for


def use_up(project):
    """Return two tasks that wait for room."""
    Scripted(project, {"usage": [90, 10, 0]}, provider="codex")
    set_daily(project, max_tokens=100)
    budgeted(project)
    project.call(DeleteTask(task=project.wait(project.create(goal="go"))["task"]["id"]))
    assert alarms(project) == [("budget_threshold", None)]
    tasks = [project.create(goal="go") for _ in range(2)]
    assert [project.wait(each)["status"] for each in tasks] == ["paused"] * 2
    assert alarms(project) == [("budget_exhausted", None)]
    return tasks


def test_work_goes_on_when_the_policy_is_raised(own_project, install, database_flags):
    project = own_project(*database_flags)
    tasks = use_up(project)
    project.act(project.next_item(), "acknowledge")
    install.kill("scheduler")
    assert "goes on by itself" in install.fails("task", "resume", tasks[0])
    assert alarms(project) == []
    set_daily(project, max_tokens=1000)
    for each in tasks:
        reaches(project, each, "completed")
    assert alarms(project) == []


def test_work_goes_on_when_a_day_has_passed(own_project, install):
    project = own_project("--event-cleanup-interval-secs=1")
    first, second = use_up(project)
    execute(install, spending.update().values(at=time.time() - DAY_SECS + 3))
    install.kill("scheduler")
    reaches(project, first, "completed")
    reaches(project, second, "paused")
    assert alarms(project) == [("budget_exhausted", None)]
    wait_for(lambda: [row.task_id for row in execute(install, spending.select())] == [first])


def test_tasks_wait_for_each_other_s_shares(project):
    agent = Scripted(project, {"do": [{"sh": until("go")}]})
    project.allow_tasks(2)
    set_daily(project, max_cost_usd=1)
    budgeted(project)
    project.create(goal="go")
    second = project.create(goal="go")
    wait_for(lambda: "budget" in (project.info(second)["task"]["waiting_for"] or ""))
    project.write("go", "")
    assert (project.wait(second)["status"], caps(agent)) == ("completed", [1, 0.75])
