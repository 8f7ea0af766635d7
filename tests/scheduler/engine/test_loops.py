import pytest

from orchestrator_scheduler.engine import inputs
from support.simulation import Simulation, capturing, step

FIXED = {"mode": "fixed", "max_cycles": 3}
INFINITE = {"mode": "infinite", "max_cycles": 5}
GUARD = step("loop_guard")


def reasons(simulation):
    return simulation.each("loop_guard_decision", "reason")


@pytest.mark.parametrize(
    ("loop", "extra", "expected"),
    [
        ({}, [], ["once_mode"]),
        (FIXED, [], ["continue", "continue", "fixed_cycles_complete"]),
        (FIXED, [GUARD], ["no_unresolved"]),
        (INFINITE, [], ["no_unresolved_items"]),
        (INFINITE | {"guard": {"enabled": False}}, [], ["continue"] * 4 + ["max_cycles_reached"]),
        (
            FIXED
            | {"convergence_expr": [{"when": "nope"}, {"when": "cycle == 2", "reason": "ok"}]},
            [],
            ["continue", "ok"],
        ),
    ],
)
def test_what_ends_a_loop(loop, extra, expected):
    simulation = Simulation(*extra, step("work"), loop=loop).play(secs=60)

    assert (reasons(simulation), simulation.task.status) == (expected, "completed")


def test_a_step_that_is_not_repeatable_runs_in_the_first_cycle_only():
    simulation = Simulation(step("plan", repeatable=False), step("work"), loop=FIXED).play()

    assert simulation.started == ["plan", "work", "work", "work"]


def test_an_infinite_loop_runs_only_what_still_fails():
    simulation = Simulation(step("qa"), paths=["a", "b"], loop=INFINITE).play(qa=[0, 1, 0])

    assert simulation.started == ["qa a", "qa b", "qa b"]
    assert simulation.outcome == ("completed", ["qa_passed", "qa_passed"])


def test_a_failed_step_is_not_held_back_by_its_own_mark_nor_are_those_before_it():
    steps = step("fetch"), step("check"), step("ship")
    simulation = Simulation(*steps, loop=INFINITE).play(check=[1])

    assert simulation.started == ["fetch", "check", "fetch", "check", "ship"]
    assert simulation.task.status == "completed"


def test_a_mark_outlasts_the_cycle_until_its_step_succeeds():
    steps = step("plan", repeatable=False), step("ship")
    simulation = Simulation(*steps, loop=FIXED).play(plan=1)

    assert (simulation.started, simulation.task.status) == (["plan"], "failed")


def test_a_clean_qa_settles_the_fix_and_retest_that_failed_in_an_earlier_cycle():
    steps = step("qa"), step("fix", when="qa_failed"), step("retest", when="qa_failed")
    simulation = Simulation(*steps, loop=INFINITE).play(qa=[1], retest=1)

    assert simulation.outcome == ("completed", ["qa_passed"])


def test_a_task_scoped_failure_counts_even_when_every_item_has_settled():
    loop = INFINITE | {"enabled": False, "max_cycles": 2}
    simulation = Simulation(step("qa"), step("report"), loop=loop).play(report=[0, 1])

    assert simulation.outcome == ("failed", ["unresolved"])


def test_guards_run_last_and_the_first_that_says_stop_ends_the_loop():
    guards = step("first", is_guard=True), step("second", is_guard=True)
    simulation = Simulation(*guards, step("work"), loop=FIXED).finish("work", 1)
    simulation.finish("first", stop_reason="enough")

    assert simulation.started == ["work", "first"]
    assert simulation.payloads("workflow_terminated") == [
        {"cycle": 1, "guard_step": "first", "reason": "enough"}
    ]


@pytest.mark.parametrize(
    ("on_failure", "last", "status"),
    [(None, "guard_failed", "failed"), ("continue", "fixed_cycles_complete", "completed")],
)
def test_a_guard_that_fails(on_failure, last, status):
    simulation = Simulation(step("work"), step("g", on_failure, is_guard=True), loop=FIXED).play(
        g=1
    )

    assert (reasons(simulation)[-1], simulation.task.status) == (last, status)


def test_convergence_reads_the_items_variables_and_counts_open_items():
    loop = FIXED | {"convergence_expr": [{"when": "delta < 5 && active_ticket_count == 0"}]}
    simulation = Simulation(capturing("x", "delta", scope="item"), paths=["a"], loop=loop)
    simulation.finish("x a", stdout="9").finish("x a", stdout="4")

    assert reasons(simulation) == ["continue", "convergence_expr"]


def test_a_failed_task_starts_again_at_cycle_1_and_one_item_can_be_retried_alone():
    simulation = Simulation(
        step("x", scope="item"), paths=["a", "b"], loop=INFINITE | {"max_cycles": 2}
    )
    simulation.play(x=1).feed(inputs.Retry(2))

    assert simulation.play().started[4:] == ["x b"]
    assert simulation.each("cycle_started", "cycle") == [1, 2, 1]
    assert simulation.outcome == ("failed", ["unresolved", "qa_passed"])
