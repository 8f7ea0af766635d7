import pytest

from orchestrator_bus.operations.branches import ContinueTask
from orchestrator_bus.operations.resume import ListBoundaries, PlanResume
from orchestrator_bus.operations.tasks import DeleteTask, ListTasks, ResumeTask
from support.agents import Scripted, work
from support.budgets import alarms, budgeted, caps, reaches
from support.install import events, until, wait_for


def children(project, parent):
    found = project.call(ListTasks(project=project.name))["tasks"]
    return [each["id"] for each in reversed(found) if each["id"] != parent]


def owners(project, task):
    return [each["owner_task_id"] for each in project.info(task)["budgets"]]


def test_a_task_warns_pauses_and_goes_on_in_its_session(own_project, install, database_flags):
    project = own_project(*database_flags)
    agent = Scripted(project, {"do": [{"sh": "true"}], "usage": [100, 20, 0.4]})
    gate = {"id": "gate", "command": until("go")}
    budgeted(project, work("a"), work("b"), gate, work("c"), max_cost_usd=1, max_tokens=360)
    task = project.create(goal="go")
    low = project.next_item(task)
    assert (low["kind"], low["severity"]) == ("budget_threshold", "attention")
    project.write("go", "")
    paused, [item] = project.wait(task), project.attention()
    assert (item["kind"], item["severity"]) == ("budget_exhausted", "intervention")
    command = f"orchestrator task resume {task} --budget-usd N --budget-tokens N"
    assert item["requested_decision"].endswith(command)
    assert paused["task"]["reason"].endswith(command)
    assert len(events(paused, "budget_threshold")) == len(events(paused, "budget_exhausted")) == 1
    install.kill("scheduler")
    assert "($1.20 of $1.00 and 360 of 360 tokens)" in install.fails("task", "resume", task)
    install.ok("task", "resume", task, "--budget-usd", "3", "--budget-tokens", "9000")
    done = project.wait(task)
    assert (done["status"], done["task"]["cost_usd"], alarms(project)) == ("completed", 1.6, [])
    assert caps(agent) == [1, 0.6, 0.2, 1.8]
    assert agent.runs[3]["resumed"] == agent.runs[2]["session"]


def test_a_raise_clears_the_warning_of_a_running_task(project):
    Scripted(project, {"usage": [1, 1, 0.9]})
    budgeted(project, work(), {"id": "gate", "command": until("go")}, max_cost_usd=1)
    project.next_item(task := project.create(goal="go"))
    assert "new budget" in project.call(ResumeTask(task=task, budget_usd=9))["message"]
    assert alarms(project) == []
    project.write("go", "")


def test_children_draw_on_the_budget_of_a_parent_that_is_gone(project):
    Scripted(project, {"usage": [1, 1, 0.6]}, max_concurrent=1)
    budgeted(project, {"id": "gate", "command": until("go")}, work(), name="child")
    spawn = {"type": "spawn_task", "goal": "spawned", "workflow": "child"}
    create = {"id": "create", "command": "orchestrator task create -W child -g created"}
    budgeted(project, work(behavior={"post_actions": [spawn]}), create, max_cost_usd=1)
    parent = project.wait(project.create(goal="go"))["task"]["id"]
    project.call(DeleteTask(task=parent))
    project.write("go", "")
    first, second = children(project, parent)
    assert [project.wait(each)["status"] for each in (first, second)] == ["paused"] * 2
    assert owners(project, first) == owners(project, second) == [parent]
    project.call(ResumeTask(task=second, budget_usd=10))
    assert [project.wait(each)["status"] for each in (first, second)] == ["completed"] * 2
    assert (project.info(first)["budgets"][0]["cost_usd"], alarms(project)) == (2.4, [])


def test_a_step_that_waits_for_its_child_lends_it_its_share(project):
    run = "orchestrator task wait $(orchestrator task create -W child -g leaf | cut -d' ' -f3)"
    agent = Scripted(project, {"when": "leaf"}, {"do": [{"sh": run}]})
    budgeted(project, name="child")
    budgeted(project, max_cost_usd=1)
    done = project.wait(project.create(goal="root"))
    assert (done["status"], done["budgets"][0]["cost_usd"]) == ("completed", 0.5)
    assert len(agent.runs) == 2


@pytest.mark.parametrize("mode", ["restart_from_boundary", "continue_task"])
def test_a_safe_resume_brings_no_new_money(project, mode):
    Scripted(project, {"usage": [1, 1, 1.5]})
    budgeted(project, work(behavior={"side_effect_class": "none"}), max_cost_usd=1)
    project.wait(task := project.create(goal="go"))
    boundary = project.call(ListBoundaries(task=task))["boundaries"][0]["id"]
    plan = project.call(PlanResume(task=task, boundary=boundary, mode=mode))
    version = ("--expected-state-version", plan["expected_state_version"])
    done = project.install.cli(
        "resume", "execute", plan["id"], *version, "--reason=go", f"--idempotency-key={task}"
    )
    if mode == "continue_task":
        assert "budget is used up" in done.stderr
        assert events(project.info(task), "resume_executed") == []
    else:
        [child] = children(project, task)
        assert (project.wait(child)["runs"], owners(project, child)) == ([], [task])
        assert alarms(project) == [("budget_exhausted", child)]
        project.call(ResumeTask(task=child, budget_usd=9))
        assert project.wait(child)["status"] == "completed"
        assert project.info(task)["task"]["status"] == "paused"


def test_a_follow_up_has_a_budget_of_its_own(project):
    agent = Scripted(project, {"usage": [1, 1, 0.9]})
    budgeted(project, max_cost_usd=1)
    project.wait(first := project.create(goal="go"))
    second = project.call(ContinueTask(task=first, feedback="more"))["task_id"]
    assert (project.wait(second)["status"], owners(project, second)) == ("completed", [second])
    assert (caps(agent), project.info(first)["budgets"][0]["cost_usd"]) == ([1, 1], 0.9)


def test_a_planner_is_counted_too(project):
    Scripted(project, {"do": [{"say": "no plan"}]}, capabilities=["adaptive_plan"])
    adaptive = {"enabled": True, "planner_agent": "agent", "fallback_mode": "fail_closed"}
    spec = {"adaptive": adaptive, "safety": {"budget": {"max_cost_usd": 0.1}}}
    step = {"id": "a", "scope": "item", "command": "true"}
    paused = project.run(step, spec=spec, target_files=project.items(1))
    assert (paused["status"], paused["task"]["cost_usd"]) == ("paused", 0.25)


def test_shares_are_kept_across_a_restart(own_project, install):
    project = own_project()
    agent = Scripted(project, {"if": "[ -e go ]"}, {"do": [{"sh": until("go")}]})
    gate = {"id": "gate", "command": until("second"), "depends_on": []}
    spec = {"max_parallel": 2, "safety": {"budget": {"max_cost_usd": 4}}}
    project.workflow(work("a"), gate, work("b"), **spec)
    task = project.create(goal="go")
    wait_for(lambda: agent.runs)
    install.kill("scheduler")
    project.write("second", "")
    wait_for(lambda: len(agent.runs) == 2)
    project.write("go", "")
    assert (caps(agent), reaches(project, task, "completed")["task"]["cost_usd"]) == ([2, 2], 0.5)
