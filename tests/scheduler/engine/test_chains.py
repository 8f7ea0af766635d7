import pytest

from support.simulation import Simulation, capturing, step


def chain(*children, on_failure=None, **fields):
    return step("all", on_failure, chain_steps=list(children), **fields)


def test_children_run_in_order_in_their_parent_s_scope():
    inner = step("inner", chain_steps=[step("two"), step("off", enabled=False)])
    simulation = Simulation(chain(step("one"), inner, scope="item"), paths=["a", "b"]).play()

    assert simulation.started == ["one a", "two a", "one b", "two b"]
    assert simulation.each("chain_step_finished", "parent_step")[:3] == ["all", "inner", "all"]
    assert simulation.each("step_finished", "step") == ["all", "all"]


@pytest.mark.parametrize(
    ("child", "parent", "exit_code", "started", "status"),
    [
        (None, None, 1, ["one", "later"], "failed"),
        ("continue", None, 1, ["one", "two", "later"], "completed"),
        (None, "continue", 1, ["one", "later"], "completed"),
        (None, "continue", -4, ["one", "later"], "completed"),
        ("early_return:skipped", "continue", 1, ["one"], "completed"),
        (None, "early_return:unresolved", 1, ["one"], "failed"),
    ],
)
def test_a_failed_child(child, parent, exit_code, started, status):
    steps = chain(step("one", child), step("two", safe=True), on_failure=parent)
    simulation = Simulation(steps, step("later", safe=True)).play(one=exit_code)

    assert (simulation.started, simulation.task.status) == (started, status)


def test_a_fix_repairs_a_chain_whose_test_failed():
    simulation = Simulation(chain(step("build"), step("test")), step("fix")).play(test=1)

    assert simulation.outcome == ("completed", ["fixed"])


def test_a_chain_is_retried_as_a_whole():
    simulation = Simulation(chain(step("one"), step("two"), retry={"max_attempts": 2}))

    assert simulation.play(two=[1]).started == ["one", "two", "one", "two"]
    assert simulation.task.status == "completed"


def test_a_chain_captures_what_its_last_child_printed():
    steps = capturing("all", "v", chain_steps=[step("one")]), step("use", command="{v}")
    simulation = Simulation(*steps).finish("one", stdout="said\n")

    assert simulation.assignments["use"].spills["v"].value == "said"


def test_a_chain_is_not_retried_after_an_early_return():
    steps = chain(step("one", "early_return:needs_review"), retry={"max_attempts": 3})

    assert Simulation(steps).play(one=1).outcome == ("failed", ["needs_review"])


def test_a_chain_that_failed_runs_whole_in_the_next_cycle():
    steps = chain(step("one"), step("two"), step("git_ops"))
    simulation = Simulation(steps, loop={"mode": "infinite", "max_cycles": 2}).play(two=[1])

    assert simulation.started == ["one", "two", "one", "two", "git_ops"]
    assert simulation.task.status == "completed"


def test_a_chain_whose_child_is_held_back_has_not_succeeded():
    gate = chain(step("verify"), then=[{"type": "spawn_task", "goal": "deploy"}])
    simulation = Simulation(step("test"), gate).play(test=1)

    assert (simulation.skipped["all"], simulation.world.asked("Spawn")) == ("failure_stands", [])
