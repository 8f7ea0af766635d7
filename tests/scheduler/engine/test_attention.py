import pytest

from orchestrator_bus.operations.workers import Result
from orchestrator_scheduler.engine import inputs
from support.simulation import Simulation, World, step

THREE = ["a", "b", "c"]
LOOP = {"mode": "infinite", "max_cycles": 3}


def kinds(simulation):
    return [each.kind for each in simulation.raised]


@pytest.mark.parametrize(
    ("failing", "exit_code", "expected"),
    [
        (step("x"), 1, "step_failed"),
        (step("x"), -4, "stalled"),
        (step("x", retry={"max_attempts": 3}), 1, "retry_exhausted"),
        (step("x", retry={"max_attempts": 2}), -4, "retry_exhausted"),
        (step("x", builtin="init_once"), 1, "step_failed"),
        (step("x", is_guard=True), 1, "step_failed"),
        (step("chain", chain_steps=[step("x"), step("y")]), 1, "step_failed"),
        (step("chain", chain_steps=[step("x")], retry={"max_attempts": 2}), 1, "retry_exhausted"),
    ],
)
def test_one_failure_is_one_concern_whose_kind_says_why(failing, exit_code, expected):
    simulation = Simulation(failing, step("after")).play(x=exit_code)

    assert simulation.task.status == "failed"
    assert [(each.kind, each.step_id) for each in simulation.raised] == [(expected, "x")]


def test_a_step_that_fell_silent_is_stalled():
    simulation = Simulation(step("x"))
    simulation.feed(inputs.RunEnded(Result(simulation.run_id("x"), "stalled", -7)))

    assert kinds(simulation) == ["stalled"]


def test_a_task_scoped_failure_is_one_concern_however_many_items_it_fails():
    simulation = Simulation(step("x"), step("y", scope="item", safe=True), paths=THREE).play(x=1)

    assert simulation.task.failed_items == 3
    assert [(each.kind, each.item_id) for each in simulation.raised] == [("step_failed", None)]


def test_an_item_s_failure_is_raised_while_the_others_still_run():
    simulation = Simulation(step("x", scope="item"), paths=THREE, max_parallel=3).finish("x b", 2)

    assert simulation.task.status == "running"
    assert [each.summary for each in simulation.raised] == [
        "Step 'x' for item 2 (b) failed (exit code 2)"
    ]


@pytest.mark.parametrize(
    ("steps", "options", "exit_codes"),
    [
        ([step("x")], {"loop": LOOP}, {"x": [1, -4, 0]}),
        ([step("x", retry={"max_attempts": 3})], {}, {"x": [-4, 1, 0]}),
        ([step("x", "continue", retry={"max_attempts": 2})], {}, {"x": -4}),
        ([step("qa"), step("fix"), step("retest")], {"paths": THREE}, {"qa": 1}),
    ],
)
def test_what_the_workflow_deals_with_is_no_concern(steps, options, exit_codes):
    simulation = Simulation(*steps, **options).play(100, **exit_codes)

    assert (simulation.task.status, simulation.raised) == ("completed", [])


def test_a_loop_that_never_repairs_itself_is_one_concern_at_its_end():
    simulation = Simulation(step("x"), loop={"mode": "fixed", "max_cycles": 2})

    assert simulation.finish("x", 1).raised == []
    assert kinds(simulation.play(100, x=1)) == ["step_failed"]


def test_a_blocked_item_has_exhausted_its_retries():
    simulation = Simulation(step("x", scope="item"), paths=["a"], loop=LOOP | {"max_cycles": 9})

    assert kinds(simulation.play(100, x=1)) == ["retry_exhausted"]


def test_a_failure_with_no_failed_step_is_the_task_s():
    rules = [{"id": "never", "when": "true", "status": "unresolved"}]
    simulation = Simulation(step("x"), finalize={"rules": rules}).play()
    assert simulation.concerns == [("task_failed", None)]

    simulation.feed(inputs.Start())
    assert simulation.concerns == []


def test_a_concern_stays_until_its_step_succeeds_and_changes_kind_with_its_cause():
    simulation = Simulation(step("x"), step("y")).play(x=1)

    simulation.feed(inputs.Start())
    assert simulation.concerns == [("step_failed", "x")]
    assert simulation.play(x=-4).concerns == [("stalled", "x")]
    simulation.feed(inputs.Start())
    assert (simulation.finish("x").concerns, simulation.running) == ([], ["y"])


def test_one_item_s_success_leaves_another_s_concern():
    simulation = Simulation(step("x", scope="item"), paths=THREE).play(x=[1, 1, 0])

    simulation.feed(inputs.Retry(1))

    assert [each.item_id for each in simulation.play().unresolved.values()] == [
        simulation.task.items[1].id
    ]


def test_low_confidence_outlasts_the_task_but_not_a_better_result():
    simulation = Simulation(step("x"), step("y"), loop={"mode": "fixed", "max_cycles": 2})

    simulation.finish("x", confidence=0.2).finish("y", confidence=0.5)
    assert simulation.concerns == [("low_confidence", "x")]
    simulation.finish("x", confidence=0.9).finish("y", confidence=0.1)
    assert (simulation.task.status, simulation.concerns) == ("completed", [("low_confidence", "y")])


@pytest.mark.parametrize(
    ("effect", "probes", "expected"),
    [
        ("abort", 1, ["policy_blocked"]),
        ("rollback", 1, ["policy_blocked"]),
        ("warn", 1, []),
        ("rollback", [1, 0], []),
    ],
)
def test_an_invariant_is_a_concern_if_the_task_ends_on_it(effect, probes, expected):
    invariant = {"id": "safe", "command": "check", "on_violation": effect}
    invariant["checkpoint_filter"] = {"steps": ["x"]}
    safety = {"checkpoint_strategy": "git_tag", "invariants": [invariant]}

    simulation = Simulation(step("x"), loop=LOOP, safety=safety).play(100, invariant_safe=probes)

    assert kinds(simulation) == expected


def test_a_child_that_cannot_be_made_is_one_concern():
    world, spawning = World(), step("x", then=[{"type": "spawn_task", "goal": "more"}])
    world.errors["Spawn"] = "no such workflow"

    assert kinds(Simulation(spawning, world=world).play()) == ["task_spawn_failed"]
    assert Simulation(spawning, depth=99).play().concerns == [("task_spawn_failed", "x")]


def test_a_spinning_loop_is_a_concern_until_it_is_resumed():
    loop = {"mode": "infinite", "max_cycles": 50, "stop_when_no_unresolved": False}
    simulation = Simulation(step("x"), loop=loop).play()
    assert simulation.concerns == [("degenerate_loop", None)]

    simulation.feed(inputs.Start())
    assert simulation.concerns == []


def test_a_lost_worker_is_one_concern_for_all_of_its_runs():
    simulation = Simulation(step("x", scope="item"), paths=THREE, max_parallel=3)
    for run in list(simulation.task.runs):
        simulation.feed(inputs.RunLost(run, replay_safe=False, auto_resume=True))
    assert (simulation.task.status, kinds(simulation)) == ("paused", ["worker_lost"])

    simulation.feed(inputs.Start())
    assert simulation.concerns == []


def test_a_loss_that_is_made_good_is_no_concern():
    simulation = Simulation(step("x", scope="item"), paths=THREE, max_parallel=3)

    simulation.feed(inputs.RunLost(simulation.run_id("x a"), replay_safe=True, auto_resume=True))
    assert simulation.raised == []
    simulation.feed(inputs.RunSilent(simulation.run_id("x b")))
    assert "may still be running" in simulation.raised[0].summary
    assert simulation.finish("x b").concerns == []


def test_cancelling_a_task_clears_its_concerns():
    simulation = Simulation(step("x", scope="item"), paths=THREE).finish("x a", 1)

    simulation.feed(inputs.Cancel())

    assert (kinds(simulation), simulation.concerns) == (["step_failed"], [])
