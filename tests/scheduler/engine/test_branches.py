from support.simulation import Simulation, step


def diamond(**left):
    return (
        step("top"),
        step("left", depends_on=["top"], **left),
        step("right", depends_on=["top"]),
        step("bottom", depends_on=["left", "right"]),
        step("last"),
    )


def test_ready_steps_run_side_by_side_and_a_join_waits_for_all():
    simulation = Simulation(*diamond(), max_parallel=4).finish("top")
    assert simulation.running == ["left", "right"]
    assert simulation.finish("right").running == ["left"]

    assert simulation.play().started[3:] == ["bottom", "last"]


def test_max_parallel_holds():
    steps = [step(name, depends_on=[]) for name in "abc"]

    assert Simulation(*steps, max_parallel=2).running == ["a", "b"]
    assert Simulation(*steps).running == ["a"]


def test_a_step_may_wait_for_one_that_is_written_after_it():
    steps = step("a", depends_on=["b"]), step("b", depends_on=[])

    assert Simulation(*steps, max_parallel=2).play().started == ["b", "a"]


def test_a_failure_skips_what_follows_it_and_not_what_is_beside_it():
    simulation = Simulation(*diamond()).play(left=1)

    assert simulation.started == ["top", "left", "right"]
    assert simulation.skipped == {"bottom": "dependency_failed", "last": "failure_stands"}
    assert simulation.task.status == "failed"


def test_a_tolerated_or_skipped_dependency_frees_its_steps():
    assert "bottom" in Simulation(*diamond(on_failure="continue")).play(left=1).started
    assert "bottom" in Simulation(*diamond(when="false")).play().started


def test_a_fix_that_names_no_dependency_still_follows_a_failure():
    steps = step("test", depends_on=[]), step("fix", scope="task")

    assert Simulation(*steps).play(test=1).outcome == ("completed", ["fixed"])
