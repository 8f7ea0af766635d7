import pytest

from orchestrator_scheduler.engine import inputs
from support.simulation import Simulation, World, step

ONE = {"type": "spawn_task", "goal": "check {goal}: {plan_output}"}
MANY = {"type": "spawn_tasks", "from_var": "plan_output"}


def goals(simulation):
    return [each.goal for each in simulation.world.asked("Spawn")]


def test_a_child_is_spawned_on_success_only():
    simulation = Simulation(step("plan", then=[ONE])).finish("plan", stdout="done")

    assert goals(simulation) == ["check the goal: done"]
    assert simulation.each("task_spawned", "child_task_id") == ["child 1"]
    assert goals(Simulation(step("plan", "continue", then=[ONE])).play(plan=1)) == []


def test_each_element_with_a_goal_becomes_a_child():
    action = MANY | {"json_path": "$.todo", "mapping": {"workflow": "$.wf"}, "workflow": "usual"}
    todo = ["a", {"goal": "b", "wf": "special"}, {"other": 1}, {"goal": None}]
    simulation = Simulation(step("plan", then=[action])).finish("plan", stdout={"todo": todo})

    assert [(each.name, each.workflow) for each in simulation.world.asked("Spawn")] == [
        ("spawn:a", "usual"),
        ("spawn:b", "special"),
    ]


@pytest.mark.parametrize(
    ("action", "options", "made", "reason"),
    [
        ({"max_tasks": 2}, {}, 2, "max_tasks"),
        ({}, {"safety": {"max_spawned_tasks": 3}}, 3, "max_spawned_tasks"),
        ({}, {"safety": {"max_spawn_depth": 2}, "depth": 2}, 0, "max_spawn_depth"),
    ],
)
def test_a_limit_refuses_children_and_fails_nothing(action, options, made, reason):
    simulation = Simulation(step("plan", then=[MANY | action]), **options)
    simulation.finish("plan", stdout=list("abcd"))

    assert (len(goals(simulation)), simulation.task.status) == (made, "completed")
    assert set(simulation.each("spawn_rejected", "reason")) == {reason}


def test_children_are_spaced_out_and_a_pause_in_between_repeats_none():
    simulation = Simulation(step("plan", then=[MANY]), safety={"spawn_cooldown_seconds": 5})
    simulation.finish("plan", stdout=["a", "b"]).feed(inputs.Pause())
    simulation.feed(inputs.Start())
    assert (goals(simulation), simulation.wake_at) == (["a"], 5)

    assert (goals(simulation.wait()), simulation.started) == (["a", "b"], ["plan"])


@pytest.mark.parametrize(
    ("action", "stdout", "errors"),
    [
        (MANY | {"from_var": "unset"}, "[]", {}),
        (MANY, "{}", {}),
        (ONE, "", {"Spawn": "no workflow"}),
    ],
)
def test_an_error_leaves_a_mark(action, stdout, errors):
    world = World()
    world.errors = errors
    simulation = Simulation(step("plan", then=[action]), world=world).finish("plan", stdout=stdout)

    assert (len(simulation.payloads("spawn_failed")), simulation.task.status) == (1, "failed")


def test_resuming_a_failed_task_does_not_spawn_again():
    simulation = Simulation(step("plan", then=[ONE]), step("work")).play(work=1)
    simulation.feed(inputs.Start())

    assert (simulation.play().started, len(goals(simulation))) == (["plan", "work", "work"], 1)
