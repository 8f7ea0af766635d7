import pytest

from orchestrator_scheduler.engine import inputs
from support.simulation import Simulation, step

X = step("x", scope="item", command="{item_label} {how}")


def planning(**action):
    return step("plan", then=[{"type": "generate_items", "from_var": "plan_output", **action}])


def test_new_items_take_the_place_of_the_first_ones_when_the_segment_ends():
    elements = [{"id": "a", "name": "Quick", "way": "fast"}, {"id": 7}, {"id": "a"}, {"no": "id"}]
    plan = planning(mapping={"vars": {"how": "$.way"}})
    simulation = Simulation(plan, step("review"), X, paths="a").finish("plan", stdout=elements)
    assert len(simulation.task.items) == 1

    assert simulation.play().outcome == ("completed", ["replaced", "qa_passed", "qa_passed"])
    assert simulation.started[2:] == ["x a", "x 7"]
    assert simulation.assignments["x a"].variables == {"item_label": "Quick"}
    assert simulation.assignments["x a"].spills["how"].value == "fast"


@pytest.mark.parametrize(
    ("replace", "second_cycle"), [(False, ["x a", "x b", "x c"]), (True, ["x b", "x c"])]
)
def test_replace_decides_whether_earlier_generated_items_stay(replace, second_cycle):
    simulation = Simulation(planning(replace=replace), X, loop={"mode": "fixed", "max_cycles": 2})
    simulation.finish("plan", stdout=["a", "b"]).finish("x a").finish("x b")

    assert simulation.finish("plan", stdout=["b", "c"]).play().started[4:] == second_cycle


@pytest.mark.parametrize(
    "stdout", ["no JSON", [{"name": "no id"}], ["a\nb"], list(map(str, range(1001)))]
)
@pytest.mark.parametrize(("paths", "status"), [("a", "completed"), ("", "failed")])
def test_an_error_lets_real_items_go_on_but_not_the_anchor(stdout, paths, status):
    simulation = Simulation(planning(), X, paths=paths).finish("plan", stdout=stdout).play()

    assert (len(simulation.payloads("items_generation_failed")), simulation.task.status) == (
        1,
        status,
    )


def test_an_empty_array_changes_nothing():
    simulation = Simulation(planning(replace=True), X, paths="a").finish("plan", stdout=[])

    assert simulation.play().outcome == ("completed", ["qa_passed"])


def test_a_task_scoped_failure_is_on_items_that_are_generated_after_it():
    simulation = Simulation(step("test"), planning() | {"prehook": {"when": "true"}})
    simulation.finish("test", 1).finish("plan", stdout=["a"])

    assert simulation.outcome == ("failed", ["replaced", "unresolved"])


def test_resuming_keeps_the_generated_items_and_their_variables():
    simulation = Simulation(planning(mapping={"vars": {"how": "$.id"}}), X)
    simulation.finish("plan", stdout=[{"id": "a"}, {"id": "b"}]).play(x=[0, 1]).feed(inputs.Start())

    assert simulation.play().started == ["plan", "x a", "x b", "x b"]
    assert simulation.assignments["x b"].spills["how"].value == "b"
