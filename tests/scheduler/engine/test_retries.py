from support.simulation import Simulation, step

RETRY = {"max_attempts": 3, "delay_secs": 10, "backoff": 3}


def test_the_waits_grow_and_the_last_failure_counts():
    simulation = Simulation(step("x", retry=RETRY)).play(x=1)
    first, second = (each["retry_in_secs"] for each in simulation.payloads("step_finished")[:2])

    assert (10 <= first <= 12.5, 30 <= second <= 37.5) == (True, True)
    assert simulation.each("retry_exhausted", "attempts") == [3]
    assert (simulation.started, simulation.task.status) == (["x"] * 3, "failed")


def test_a_later_success_leaves_no_mark_even_after_a_hard_failure():
    simulation = Simulation(step("x", retry=RETRY), step("y")).play(x=[-4, 1])

    assert (simulation.started, simulation.task.status) == (["x", "x", "x", "y"], "completed")


def test_a_waiting_step_holds_no_slot_and_items_do_not_retry_in_step():
    simulation = Simulation(
        step("x", scope="item", retry=RETRY), paths="ab", max_parallel=2, slots=1
    )
    simulation.finish("x a", 1).finish("x b", 1)

    assert len(set(simulation.each("step_finished", "retry_in_secs"))) == 2
    assert simulation.task.waiting_for == "attempt 2 of step 'x'"


def test_the_prehook_is_asked_once_and_its_errors_are_not_retried():
    simulation = Simulation(step("x", when="true", retry=RETRY)).play(x=[1])
    assert len(simulation.payloads("step_prehook_evaluated")) == 1

    assert Simulation(step("x", when="nope", retry=RETRY)).task.status == "failed"
