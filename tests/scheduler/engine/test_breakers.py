from orchestrator_scheduler.engine import inputs
from support.simulation import Simulation, step

INFINITE = {"mode": "infinite", "max_cycles": 9}
X = step("x", scope="item")


def test_an_item_is_blocked_after_three_failures_in_a_row_and_the_loop_ends():
    simulation = Simulation(X, paths=["a", "b"], loop=INFINITE).play(x=[0, 7, 7, 7])

    assert simulation.outcome == ("failed", ["qa_passed", "blocked"])
    assert simulation.payloads("item_blocked_consecutive_failures") == [
        {"step_id": "x", "failure_count": 3, "last_exit_code": 7}
    ]


def test_a_failure_that_a_fix_repairs_does_not_count():
    simulation = Simulation(step("qa"), step("fix"), loop={"mode": "fixed", "max_cycles": 4})

    assert simulation.play(qa=1).outcome == ("completed", ["fixed"])


def test_a_blocked_item_runs_again_only_when_it_is_reset():
    simulation = Simulation(X, loop=INFINITE).play(x=1)
    simulation.feed(inputs.Start())
    assert (simulation.outcome, len(simulation.started)) == (("failed", ["blocked"]), 3)

    simulation.feed(inputs.Start(reset_blocked=True))

    assert simulation.play().outcome == ("completed", ["qa_passed"])


def test_failing_cycles_back_off_and_the_wait_survives_a_pause():
    simulation = Simulation(X, loop=INFINITE).finish("x", 1)
    assert (simulation.wake_at, simulation.task.waiting_for) == (
        30,
        "a back-off of 30 s before the next cycle",
    )
    simulation.feed(inputs.Pause())
    simulation.now = 10
    simulation.feed(inputs.Start())
    assert (simulation.running, simulation.wake_at) == ([], 30)

    assert simulation.wait().finish("x", 1).wake_at == 30 + 120


def test_three_rapid_cycles_pause_the_task_and_resuming_starts_the_count_again():
    simulation = Simulation(X, loop=INFINITE | {"stop_when_no_unresolved": False}).play(secs=59)
    assert (simulation.outcome, len(simulation.started)) == (("paused", ["qa_passed"]), 3)
    assert simulation.each("task_paused", "reason") == ["degenerate_cycle"]

    simulation.feed(inputs.Start())

    assert len(simulation.play(secs=59).started) == 6
