import json

from support.install import events, until, wait_for

WORK = {"id": "work", "scope": "item"}


def states(project):
    return {
        each["name"]: each for each in json.loads(project.cli("agent", "ls", "-o", "json").stdout)
    }


def waiting_for(project, task):
    return wait_for(lambda: project.info(task)["task"]["waiting_for"])


def waits_for_agent(project, task):
    return wait_for(lambda: (text := waiting_for(project, task)).startswith("an agent") and text)


def test_a_cordoned_agent_gets_no_steps_until_it_is_uncordoned(project):
    project.agent("true")
    project.workflow({"id": "work"})
    assert project.cli("agent", "cordon", "agent").stdout == "Agent cordoned: agent\n"
    task = project.create()
    assert "agent is cordoned" in waits_for_agent(project, task)

    project.cli("agent", "uncordon", "agent")

    assert project.wait(task)["status"] == "completed"
    assert "agent not found: typo" in project.cli("agent", "cordon", "typo").stderr


def test_a_waiting_step_takes_an_agent_that_is_applied_later(project):
    project.agent("true")
    project.cli("agent", "cordon", "agent")
    project.workflow({"id": "work"})
    task = project.create()
    waits_for_agent(project, task)

    project.agent("true", "second")

    assert project.wait(task)["runs"][0]["agent_id"] == "second"


def test_drain_waits_for_the_running_step(project):
    project.agent(f"touch began; {until('go')}")
    project.workflow({"id": "work"})
    task = project.create()
    wait_for((project.path / "began").exists)
    drain = project.install.spawn("orchestrator", "agent", "drain", "agent", "-p", project.name)
    wait_for(lambda: states(project)["agent"]["lifecycle_state"] == "draining")
    assert drain.poll() is None

    (project.path / "go").touch()

    assert (drain.wait(), project.wait(task)["status"]) == (0, "completed")
    assert states(project)["agent"]["lifecycle_state"] == "drained"


def test_a_drain_that_times_out_moves_a_safe_step_and_pauses_for_any_other(project):
    for name, effects, status in (
        ("a", "none", "completed"),
        ("b", "non_idempotent_external", "paused"),
    ):
        project.agent(f"touch {name}; {until('never')}", name, metadata={"cost": 1})
        project.agent("true", "spare", metadata={"cost": 99})
        project.workflow({"id": "work", "behavior": {"side_effect_class": effects}})
        task = project.create()
        wait_for((project.path / name).exists)

        assert (
            project.cli("agent", "drain", name, "--timeout", "0").stdout
            == f"Agent drained: {name}\n"
        )
        assert project.wait(task)["status"] == status


def test_max_concurrent_holds_across_tasks(project):
    project.items(4)
    project.allow_tasks(2)
    project.agent("mkdir lock && sleep 0.02 && rmdir lock", max_concurrent=1)
    project.workflow(WORK, max_parallel=4)

    assert [project.wait(t)["status"] for t in [project.create(), project.create()]] == [
        "completed"
    ] * 2


def test_quarantine_survives_a_restart_and_ends_with_a_changed_spec(own_project, database_flags):
    project = own_project(*database_flags)
    project.items(3)
    project.agent("kill -9 $$")
    project.workflow(WORK)
    task = project.create()
    assert "agent is quarantined until" in waits_for_agent(project, task)
    project.install.kill("scheduler")
    state = states(project)["agent"]
    assert (state["is_healthy"], state["consecutive_errors"]) == (False, 2)

    project.agent("true")

    details = project.wait(task)
    assert [item["status"] for item in details["items"]] == [
        "unresolved",
        "unresolved",
        "qa_passed",
    ]
    assert [each["healthy"] for each in events(details, "agent_health_changed")] == [True, False]


def test_every_waiting_task_gets_its_turn_even_if_the_first_is_paused(project):
    project.allow_tasks(9)
    project.agent("true", max_concurrent=1)
    project.cli("agent", "cordon", "agent")
    project.workflow({"id": "work"}, {"id": "more", "type": "work"})
    first, *others = (project.create() for _ in range(6))
    for task in (first, *others):
        waits_for_agent(project, task)
    project.install.ok("task", "pause", first)

    project.cli("agent", "uncordon", "agent")

    assert {project.wait(task)["status"] for task in others} == {"completed"}
