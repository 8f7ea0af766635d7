import pytest

from orchestrator_scheduler.engine import inputs
from support.simulation import Simulation, approval, step

SPAWN = {"type": "spawn_task", "goal": "more"}
TWICE = {"mode": "fixed", "max_cycles": 2}


def resumed(simulation, **exit_codes):
    assert simulation.task.status == "failed"
    simulation.feed(inputs.Start())
    return simulation.play(**exit_codes)


def after(step_id, **invariant):
    return {
        "invariants": [
            {"id": "i", "command": "c", "checkpoint_filter": {"steps": [step_id]}, **invariant}
        ]
    }


@pytest.mark.parametrize(
    ("steps", "spec", "exit_codes"),
    [
        ([step("a", then=[SPAWN, {"type": "generate_items", "from_var": "unset"}])], {}, {}),
        ([step("a", then=[SPAWN, {"type": "spawn_tasks", "from_var": "unset"}])], {}, {}),
        ([step("a", then=[SPAWN])], {"safety": after("a")}, {"invariant_i": 1}),
        ([step("w"), step("g", is_guard=True)], {"safety": after("g")}, {"g": 1, "invariant_i": 1}),
        ([step("w"), step("g", is_guard=True, then=[SPAWN])], {}, {"w": 1}),
    ],
)
def test_what_is_still_wrong_fails_again_and_no_child_comes_twice(steps, spec, exit_codes):
    simulation = resumed(Simulation(*steps, **spec).play(**exit_codes), **exit_codes)

    assert simulation.task.status == "failed"
    assert len(simulation.world.asked("Spawn")) <= 1


def test_a_step_that_spawned_in_one_cycle_and_failed_in_the_next_runs_again():
    simulation = Simulation(step("a", then=[SPAWN]), loop=TWICE).play(a=[0, 1])

    assert resumed(simulation, a=1).task.status == "failed"


def test_only_the_children_that_are_missing_are_spawned():
    many = {"type": "spawn_tasks", "from_var": "a_output"}
    simulation = Simulation(step("a", then=[many, many | {"from_var": "unset"}]))
    simulation.finish("a", stdout=["x", "x"]).feed(inputs.Start())
    simulation.finish("a", stdout=["x", "x", "y"])

    assert [each.goal for each in simulation.world.asked("Spawn")] == ["x", "x", "y"]


def test_a_shared_failure_counts_when_the_only_resumed_item_is_eliminated():
    config = {"strategy": "threshold", "threshold": 1, "metric_key": "m"}
    pick = step("pick", builtin="item_select", item_select_config=config)
    steps = step("x", scope="item"), pick, step("y", scope="item"), step("ship")
    simulation = Simulation(*steps, paths="ab")
    simulation.finish("x a", metrics={"m": 2}).finish("x b", metrics={"m": 1}).play(y=[0, 1])
    simulation.feed(inputs.Start())

    assert simulation.finish("x b", metrics={"m": 0}).play(ship=1).outcome == (
        "failed",
        ["unresolved", "eliminated"],
    )


def test_another_item_s_old_failure_holds_back_only_the_steps_after_it():
    simulation = Simulation(step("plan"), step("x", scope="item"), step("ship"), paths="ab").play(
        x=1
    )
    simulation.feed(inputs.Retry(1))

    assert simulation.play().started[3:] == ["plan", "x a"]


def test_an_item_that_is_retried_while_paused_takes_every_step_again():
    simulation = Simulation(step("once", scope="item", repeatable=False), loop=TWICE).finish(
        "once", 1
    )
    simulation.feed(inputs.Pause())
    simulation.feed(inputs.Retry(1))

    assert (simulation.play(once=1).started, simulation.task.status) == (["once", "once"], "failed")


def test_work_that_is_rolled_back_at_a_repeated_verdict_is_done_again():
    invariants = [
        {"id": "x", "command": "c"},
        {"id": "y", "command": "c", "on_violation": "rollback"},
    ]
    simulation = Simulation(step("w"), safety={"invariants": invariants}).play(invariant_x=1)

    assert resumed(resumed(simulation, invariant_y=1)).started.count("w") == 2


def test_a_chain_that_spawned_runs_again_while_one_of_its_steps_stands_failed():
    children = [step("once", repeatable=False), step("other", safe=True)]
    chain = step("chain", chain_steps=children, then=[SPAWN])
    simulation = Simulation(chain, loop={"mode": "fixed", "max_cycles": 2}).play(once=1)

    simulation.feed(inputs.Start())

    assert simulation.play(once=1).task.status == "failed"


def test_a_failed_task_that_is_queued_again_waits_for_none_of_its_old_approvals():
    simulation = Simulation(approval(timeout_secs=60), workspace={"isolation": "git_worktree"})
    simulation.feed(inputs.Fail("broken"))
    simulation.answers_now = lambda: False

    simulation.feed(inputs.Start())

    assert (simulation.task.status, simulation.task.traffic.deciding) == ("pending", {})
