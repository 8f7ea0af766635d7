from support.simulation import Simulation, World, step

SAFETY = {"checkpoint_strategy": "git_stash", "auto_rollback": True, "max_consecutive_failures": 2}
X = step("x", scope="item")


def test_failing_cycles_in_a_row_go_back_to_the_first_of_them():
    loop = {"mode": "fixed", "max_cycles": 5}
    simulation = Simulation(X, loop=loop, safety=SAFETY).play(x=[1, 0, 1, 1, 0])

    assert simulation.each("checkpoint_created", "cycle") == [1, 2, 3, 4, 5]
    assert simulation.payloads("auto_rollback") == [
        {"cycle": 4, "rollback_to": 3, "rescue_ref": "rescue/1", "consecutive_failures": 2}
    ]
    assert simulation.task.status == "completed"


def test_an_item_whose_work_was_rolled_back_has_to_pass_again():
    loop = {"mode": "infinite", "max_cycles": 5}
    simulation = Simulation(X, paths="ab", loop=loop, safety=SAFETY).play(x=[0, 1, 1])

    assert simulation.started == ["x a", "x b", "x b", "x a", "x b"]


def test_without_a_checkpoint_only_a_self_referential_task_stops():
    world = World()
    world.errors["TakeCheckpoint"] = "no git"
    ordinary = Simulation(X, safety=SAFETY, world=world).play()
    own = Simulation(X, safety=SAFETY, world=world, workspace={"self_referential": True})

    assert (ordinary.task.status, ordinary.each("checkpoint_failed", "error")) == (
        "completed",
        ["no git"],
    )
    assert (own.task.status, own.started) == ("failed", [])


def test_steps_that_are_not_repeatable_run_again_once_their_cycle_is_undone():
    invariant = {"id": "i", "command": "c", "on_violation": "rollback"}
    steps = step("before", repeatable=False), step("implement"), step("after", repeatable=False)
    loop = {"mode": "fixed", "max_cycles": 4}
    simulation = Simulation(*steps, loop=loop, safety={"invariants": [invariant]})
    started = [each for each in simulation.play(invariant_i=[1, 0, 1]).started if ":" not in each]

    assert started == [
        "before",
        "implement",
        "before",
        "implement",
        "after",
        "implement",
        "implement",
    ]
