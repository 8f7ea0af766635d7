import pytest

from support.simulation import Simulation, step


@pytest.mark.parametrize(
    ("on_failure", "exit_code", "later_runs", "outcome"),
    [
        (None, 1, True, ("failed", ["unresolved"])),
        (None, -4, False, ("failed", ["unresolved"])),
        ("continue", 1, True, ("completed", ["qa_passed"])),
        ("continue", -4, True, ("completed", ["qa_passed"])),
        ("set_status:needs_review", 1, True, ("failed", ["needs_review"])),
        ("set_status:skipped", 1, True, ("completed", ["skipped"])),
        ("early_return:qa_failed", 1, False, ("failed", ["qa_failed"])),
        ("early_return:skipped", 1, False, ("completed", ["skipped"])),
    ],
)
@pytest.mark.parametrize("scope", ["task", "item"])
def test_on_failure(scope, on_failure, exit_code, later_runs, outcome):
    steps = step("first", on_failure, scope=scope), step("later", scope="item", safe=True)
    simulation = Simulation(*steps).play(first=exit_code)

    assert ("later" in simulation.started, simulation.outcome) == (later_runs, outcome)


def test_a_status_set_on_success_cannot_hide_an_earlier_failure():
    passes = step(
        "later", safe=True, behavior={"on_success": {"action": "set_status", "status": "verified"}}
    )

    assert Simulation(step("first"), passes).play(first=1).outcome == ("failed", ["unresolved"])
    assert Simulation(step("first"), passes).play().outcome == ("completed", ["verified"])


@pytest.mark.parametrize(
    ("exit_codes", "status"),
    [
        ({}, "qa_passed"),
        ({"qa": 1}, "verified"),
        ({"qa": 1, "fix": 1}, "unresolved"),
        ({"qa": 1, "retest": 1}, "unresolved"),
    ],
)
def test_qa_fix_and_retest(exit_codes, status):
    steps = step("qa"), step("fix", when="qa_failed"), step("retest", when="fix_success")

    assert Simulation(*steps).play(**exit_codes).outcome[1] == [status]


def test_a_fix_repairs_a_failed_build_for_its_own_item_only():
    simulation = Simulation(
        step("build"), step("fix", when="qa_file_path == 'a'"), paths=["a", "b"]
    )

    assert simulation.play(build=2).outcome == ("failed", ["fixed", "unresolved"])


def test_a_fix_repairs_neither_an_ordinary_step_nor_a_later_test():
    assert Simulation(step("fetch"), step("fix")).play(fetch=1).task.status == "failed"
    assert Simulation(step("fix"), step("test")).play(test=1).task.status == "failed"


def test_a_step_with_no_agent_fails():
    simulation = Simulation(step("work", command=None), agents=[])

    assert simulation.payloads("step_finished")[0]["exit_code"] == -8
    assert "[no_agent_available]" in simulation.task.reason
