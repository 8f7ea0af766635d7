import json

import pytest

from support.simulation import Simulation, World, capturing, step

SCORES = {"a": "2", "b": "9", "c": "nan", "d": "9", "e": "5"}


def select(**config):
    return step("pick", builtin="item_select", item_select_config={"metric_key": "score", **config})


def tournament(*after, world=None, **config):
    steps = capturing("x", "score", scope="item"), select(**config), *after
    simulation = Simulation(*steps, paths=list(SCORES), world=world)
    for path, score in SCORES.items():
        simulation.finish(f"x {path}", stdout=score, metrics={"size": ord(path) - 96})
    return simulation


def survivors(simulation):
    return "".join(item.path for item in simulation.task.items if item.is_live)


@pytest.mark.parametrize(
    ("config", "kept"),
    [
        ({"strategy": "max"}, "b"),
        ({"strategy": "max", "tie_break": "last"}, "d"),
        ({"strategy": "min", "top_k": 2}, "ae"),
        ({"strategy": "threshold", "threshold": 5}, "bde"),
        ({"strategy": "threshold", "threshold": 5, "direction": "below", "top_k": 1}, "a"),
        ({"strategy": "weighted", "weights": {"score": 1, "size": 5}}, "e"),
        ({"strategy": "weighted", "weights": {"score": -1, "absent": 3}}, "c"),
        ({"strategy": "max", "metric_key": "size"}, "e"),
    ],
)
def test_strategies(config, kept):
    simulation = tournament(**config)

    assert (survivors(simulation), simulation.task.status) == (kept, "completed")


def test_a_random_tie_break_picks_among_the_tied():
    assert survivors(tournament(strategy="max", tie_break="random")) in ("b", "d")


def test_the_winner_s_variables_go_to_the_task_and_to_the_store():
    ship = step("ship", command="{score} {item_select_winner} {rel_path}")
    simulation = tournament(ship, strategy="max", store_result={"namespace": "n", "key": "k"})
    winner, [entry] = simulation.task.items[1], simulation.world.asked("PutEntry")

    assert simulation.assignments["ship"].variables == {
        "item_select_winner": winner.id,
        "rel_path": "b",
    }
    assert simulation.assignments["ship"].spills["score"].value == "9"
    stored = json.loads(entry.value)
    assert (stored["winner_id"], len(stored["eliminated_ids"])) == (winner.id, 4)
    assert stored["winner_vars"] == {"score": "9"}


def test_a_failed_item_cannot_win_and_once_eliminated_holds_nothing_back():
    steps = capturing("x", "score", scope="item"), select(strategy="max"), step("ship")
    simulation = Simulation(*steps, paths="ab").finish("x a", 1, "9").finish("x b", stdout="1")

    assert simulation.play().outcome == ("completed", ["eliminated", "qa_passed"])
    assert "ship" in simulation.started


def test_nothing_is_eliminated_if_nothing_qualifies_or_the_result_is_not_stored():
    world = World()
    world.errors["PutEntry"] = "full"
    unstored = tournament(world=world, strategy="max", store_result={"namespace": "n", "key": "k"})

    for simulation in (tournament(strategy="threshold", threshold=10), unstored):
        assert (survivors(simulation), simulation.task.status) == ("abcde", "failed")
        assert simulation.each("item_select_failed", "item_count") == [5]
