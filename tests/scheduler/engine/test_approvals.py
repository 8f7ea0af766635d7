import pytest

from orchestrator_bus import OrchestratorError
from orchestrator_scheduler.engine import inputs
from support.simulation import Simulation, approval, step

YES = {"approved": True, "answer": "", "actor": "uid:1"}


def test_the_question_is_rendered_and_the_answer_is_the_step_s_output():
    simulation = Simulation(
        step("plan"),
        approval(question="Do {plan_output} for {goal}?"),
        step("ship", command="ship {gate_output}"),
    ).finish("plan", stdout="this")
    assert (simulation.running, simulation.raised[0].question) == ([], "Do this for the goal?")
    assert simulation.awaited[0] in simulation.task.waiting_for

    simulation.decide(answer="to staging")

    assert simulation.assignments["ship"].spills["gate_output"].value == "to staging"


@pytest.mark.parametrize(
    "steps",
    [
        [approval(), step("safe", safe=True), step("work", command=None, scope="item")],
        [approval(scope="item"), step("safe", safe=True, scope="item"), step("work", command=None)],
        [
            step("chain", "continue", chain_steps=[approval(), step("safe")]),
            step("work", safe=True),
        ],
        [step("chain", chain_steps=[approval()], retry={"max_attempts": 3}), step("safe")],
    ],
)
def test_after_a_rejection_no_step_runs_and_nobody_is_called_again(steps):
    simulation = Simulation(*steps, paths=["a"]).decide(False).play()

    assert simulation.started == []
    assert simulation.task.at_rest and not simulation.concerns


def test_a_rejected_item_holds_back_shared_steps_but_not_other_items():
    steps = approval(scope="item"), step("own", scope="item"), step("shared", safe=True)
    simulation = Simulation(*steps, paths=["a", "b"], max_parallel=2)

    simulation.decide(False).decide(True).play()

    assert (simulation.started, simulation.task.status) == (["own b"], "failed")


def test_a_loop_asks_again_in_each_cycle_and_never_goes_round_a_rejection():
    loop = {"mode": "fixed", "max_cycles": 2}
    again = Simulation(approval(), step("ship"), loop=loop).decide(False).wait().decide().play()
    once = Simulation(approval(repeatable=False), step("ship", safe=True), loop=loop)

    assert (again.started, again.task.status) == (["ship"], "completed")
    assert len({each.own_key for each in again.raised}) == 2
    assert once.decide(False).play().started == []


def test_a_failure_before_it_is_shown_and_does_not_skip_it():
    simulation = Simulation(step("test"), approval(), step("work", command=None)).play(test=1)

    assert "an earlier step has failed" in simulation.raised[0].summary
    assert simulation.started == ["test"]


def test_a_rejection_can_be_tolerated():
    simulation = Simulation(approval(on_failure="continue"), step("x")).decide(False).play()

    assert (simulation.started, simulation.task.status) == (["x"], "completed")


def test_a_timeout_fails_the_step_and_withdraws_the_question():
    simulation = Simulation(approval(timeout_secs=60), step("ship"))
    asked = simulation.awaited[0]

    simulation.wait()

    assert (simulation.now, simulation.started) == (60, [])
    assert (simulation.task.status, simulation.concerns) == ("failed", [("stalled", "gate")])
    with pytest.raises(OrchestratorError, match="no step waits"):
        simulation.feed(inputs.Decide(asked, YES))


def test_a_decision_counts_for_its_attempt_only():
    simulation = Simulation(approval(), step("ship"))
    first = simulation.awaited[0]
    simulation.decide().play(ship=1).feed(inputs.Start())

    with pytest.raises(OrchestratorError, match="no step waits"):
        simulation.feed(inputs.Decide(first, YES))
    assert (simulation.started, len(simulation.awaited)) == (["ship"], 1)


def test_a_pause_keeps_the_question_and_a_decision_waits_for_the_resume():
    simulation = Simulation(approval(), step("ship"))
    for given in (inputs.Pause(), inputs.Start(), inputs.Pause()):
        simulation.feed(given)

    assert (len(simulation.raised), simulation.decide().running) == (1, [])
    simulation.feed(inputs.Start())
    assert simulation.running == ["ship"]


def test_a_question_ends_with_its_run():
    simulation = Simulation(step("x"), step("y"))
    for question in ("One?", "Two?"):
        simulation.feed(inputs.Ask(simulation.run_id("x"), question))
    assert len(simulation.awaited) == 2

    simulation.decide(answer="yes").finish("x")

    assert (simulation.awaited, simulation.each("approval_decided", "delivered")) == ([], [True])


DEPLOY = step("deploy", command=None, type="work")


@pytest.mark.parametrize(
    ("steps", "exit_code", "expected"),
    [
        ([step("c", "continue", chain_steps=[step("x"), approval()]), DEPLOY], 1, "task_failed"),
        ([step("c", chain_steps=[step("x"), approval()]), DEPLOY], 1, "step_failed"),
        ([step("x"), approval(depends_on=["x"]), DEPLOY], 1, "step_failed"),
        ([step("x", scope="item"), approval(scope="item"), DEPLOY], -4, "stalled"),
    ],
)
def test_an_approval_that_a_failure_skipped_is_not_given(steps, exit_code, expected):
    simulation = Simulation(*steps, paths="a").play(x=exit_code)

    assert "deploy" not in simulation.started and simulation.task.status == "failed"
    assert [each.kind for each in simulation.raised] == [expected]


def test_an_approval_that_is_asked_once_is_asked_until_it_is_given():
    steps = step("plan"), approval(repeatable=False), DEPLOY
    simulation = Simulation(*steps, loop={"mode": "fixed", "max_cycles": 4}).play(plan=[-4])
    assert simulation.started == ["plan", "plan"]

    simulation.decide(False).play().decide().play()

    assert (simulation.started.count("deploy"), len(simulation.raised)) == (2, 2)
    assert simulation.task.status == "completed"


def test_a_shared_approval_that_a_rejection_skipped_holds_back_the_approved_items():
    steps = approval("own", scope="item"), approval("shared"), DEPLOY | {"scope": "item"}
    simulation = Simulation(*steps, paths="ab", max_parallel=2).decide(False).decide().play()

    assert (simulation.started, simulation.concerns) == ([], [])


@pytest.mark.parametrize(
    ("status", "scope", "outcome"),
    [
        ("skipped", "item", "completed"),
        ("eliminated", "task", "completed"),
        ("skipped", "task", "failed"),
    ],
)
def test_an_item_may_end_before_its_approval_unless_a_shared_step_would_ship_it(
    status, scope, outcome
):
    first = step("x", f"early_return:{status}", scope="item")
    steps = first, approval(scope="item"), DEPLOY | {"scope": scope}

    simulation = Simulation(*steps, paths="ab").play(x=[1]).decide().play()

    assert simulation.task.status == outcome
    assert simulation.started[-1].startswith("deploy") == (outcome == "completed")


@pytest.mark.parametrize("is_decided", [False, True])
def test_a_task_that_handed_over_to_a_child_asks_again(is_decided):
    simulation = Simulation(approval(), step("ship"))
    simulation.feed(inputs.Pause())
    if is_decided:
        simulation.decide()

    simulation.feed(inputs.HandOver())
    assert simulation.concerns == []
    simulation.feed(inputs.Start())

    assert "A child task has since" in simulation.raised[1].summary and not simulation.started
    assert simulation.decide().running == ["ship"]
