import pytest

from orchestrator_bus import Code, OrchestratorError
from orchestrator_bus.operations.workers import Progress
from orchestrator_scheduler.engine import inputs
from support.simulation import Simulation, step


def two_steps():
    simulation = Simulation(step("one"), step("two"))
    simulation.finish("one")
    return simulation


def lose(simulation, which, replay_safe, auto_resume=True):
    simulation.feed(inputs.RunLost(simulation.run_id(which), replay_safe, auto_resume))


def test_pause_kills_and_resume_repeats_only_the_interrupted_step():
    simulation = two_steps()
    simulation.feed(inputs.Pause())
    assert (simulation.killed, simulation.task.at_rest) == (["two"], False)
    simulation.finish("two", -5)
    assert (simulation.outcome, simulation.task.at_rest) == (("paused", ["pending"]), True)

    simulation.feed(inputs.Start())

    assert simulation.play().started == ["one", "two", "two"]
    assert simulation.task.status == "completed"


def test_a_step_that_finishes_just_as_it_is_paused_is_not_repeated():
    simulation = two_steps()
    simulation.feed(inputs.Pause())
    simulation.finish("two")
    simulation.feed(inputs.Start())

    assert (simulation.started, simulation.task.status) == (["one", "two"], "completed")


def test_a_quick_resume_waits_until_the_killed_step_is_dead():
    simulation = two_steps()
    simulation.feed(inputs.Pause())
    simulation.feed(inputs.Start())
    assert simulation.started == ["one", "two"]

    simulation.finish("two", -5)

    assert simulation.started == ["one", "two", "two"]


def test_resuming_a_failed_task_runs_only_its_failing_items():
    simulation = Simulation(step("plan"), step("x", scope="item"), paths=["a", "b"])
    for which, exit_code in (("plan", 0), ("x a", 0), ("x b", 1)):
        simulation.finish(which, exit_code)
    assert simulation.task.reason == "1 of 2 item(s) failed; first b: step 'x' failed: exit code 1"

    simulation.feed(inputs.Start())

    assert simulation.play().started[3:] == ["plan", "x b"]
    assert simulation.outcome == ("completed", ["qa_passed", "qa_passed"])


@pytest.mark.parametrize(
    ("before", "refused"),
    [
        (lambda it: None, inputs.Start()),
        (lambda it: it.play(), inputs.Start()),
        (lambda it: it.play(), inputs.Pause()),
        (lambda it: it.play(), inputs.Cancel()),
        (lambda it: it.feed(inputs.Cancel()), inputs.Start()),
    ],
)
def test_an_input_that_the_status_forbids_changes_nothing(before, refused):
    simulation = two_steps()
    before(simulation)
    state = repr(simulation.task)

    with pytest.raises(OrchestratorError) as caught:
        simulation.feed(refused)

    assert (caught.value.code, repr(simulation.task)) == (Code.INVALID_TASK_STATE, state)


def test_a_lost_replay_safe_step_runs_again_but_not_for_ever():
    simulation = Simulation(step("one"))
    for _ in range(3):
        lose(simulation, "one", replay_safe=True)

    assert (simulation.started, simulation.task.status) == (["one"] * 3, "paused")
    assert "3 times" in simulation.task.reason


@pytest.mark.parametrize(("replay_safe", "auto_resume"), [(False, True), (True, False)])
def test_any_other_loss_pauses_the_task_once_its_other_steps_are_done(replay_safe, auto_resume):
    simulation = Simulation(step("x", scope="item"), paths=["a", "b", "c"], max_parallel=2)
    lose(simulation, "x a", replay_safe, auto_resume)
    assert (simulation.task.status, simulation.running) == ("running", ["x b"])

    simulation.finish("x b")

    assert (simulation.task.status, simulation.running) == ("paused", [])
    assert simulation.payloads("task_paused") == [{"reason": "recovery"}]


def test_silence_pauses_and_a_late_result_lets_the_task_go_on():
    simulation = Simulation(step("one", safe=True), step("two"))
    simulation.feed(inputs.RunSilent(simulation.run_id("one")))
    assert (simulation.task.status, simulation.task.at_rest) == ("paused", True)
    assert "may still be running" in simulation.task.reason

    simulation.finish("one")

    assert (simulation.task.status, simulation.started) == ("running", ["one", "two"])


def test_resuming_gives_up_on_a_silent_run():
    simulation = Simulation(step("one"))
    silent = simulation.run_id("one")
    simulation.feed(inputs.RunSilent(silent))

    simulation.feed(inputs.Start())

    assert (simulation.killed, simulation.started) == (["one"], ["one", "one"])
    assert silent not in simulation.task.runs


def test_heartbeats_notice_low_output():
    simulation = Simulation(step("one"))
    for elapsed in range(5, 125, 5):
        simulation.feed(
            inputs.RunProgressed(Progress(simulation.run_id("one"), 7, elapsed, 100, 0))
        )

    assert [
        (each["elapsed_secs"], each["output_state"])
        for each in simulation.payloads("step_heartbeat")
    ] == [
        (30, "active"),
        (60, "active"),
        (90, "active"),
        (120, "low_output"),
    ]


def test_an_internal_error_fails_the_task_and_its_running_items():
    simulation = Simulation(step("x", scope="item"), paths=["a", "b"])
    simulation.feed(inputs.Fail("broke"))

    assert (simulation.outcome, simulation.killed) == (
        ("failed", ["unresolved", "pending"]),
        ["x a"],
    )


@pytest.mark.parametrize("ending", [inputs.Fail("deleted"), inputs.Cancel(), inputs.Pause()])
def test_giving_up_on_a_silent_run_starts_nothing(ending):
    simulation = Simulation(step("one"))
    simulation.feed(inputs.RunSilent(simulation.run_id("one")))

    simulation.feed(ending)

    assert (simulation.started, simulation.killed, simulation.task.at_rest) == (
        ["one"],
        ["one"],
        True,
    )


def test_init_once_runs_before_the_cycle_and_is_not_repeated_once_it_has_succeeded():
    simulation = Simulation(step("work"), step("setup", builtin="init_once"))
    assert (simulation.running, simulation.payloads("cycle_started")) == (["setup"], [])
    assert simulation.play(work=1).task.status == "failed"

    simulation.feed(inputs.Start())

    assert (simulation.play().started, simulation.task.status) == (
        ["setup", "work", "work"],
        "completed",
    )


def test_a_failed_init_once_fails_the_task_at_once_and_resumes_from_there():
    inits = [step(name, builtin="init_once", safe=True) for name in "abc"]
    simulation = Simulation(*inits, step("work", safe=True)).play(b=1)
    assert simulation.started == ["a", "b"]
    assert simulation.payloads("task_failed")[0]["reason"] == "init_failed"

    simulation.feed(inputs.Start())

    assert (simulation.play().started[2:], simulation.task.status) == (
        ["b", "c", "work"],
        "completed",
    )
