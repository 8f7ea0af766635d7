import pytest

from support.simulation import Simulation, World, step

QA, FIX, RETEST = step("qa"), step("fix"), step("retest")
NO_QA, NO_FIX, NO_RETEST = (step(role, when="false") for role in ("qa", "fix", "retest"))


@pytest.mark.parametrize(
    ("steps", "exit_codes", "has_ticket", "rule", "status"),
    [
        ([NO_QA], {}, False, "skip_without_tickets", "skipped"),
        ([QA, FIX], {}, False, "qa_passed_without_tickets", "qa_passed"),
        ([QA], {}, True, "fix_disabled_with_tickets", "unresolved"),
        ([QA, FIX], {"qa": 1, "fix": 1}, False, "fix_failed", "unresolved"),
        ([QA, FIX], {"qa": 1}, False, "fixed_without_retest", "fixed"),
        ([QA, FIX], {"qa": -4}, False, "fix_skipped_and_retest_disabled", "unresolved"),
        ([QA, FIX, NO_RETEST], {"qa": 1}, False, "fixed_retest_skipped_after_fix_success", "fixed"),
        ([NO_FIX, NO_RETEST], {}, True, "unresolved_retest_skipped_without_fix", "unresolved"),
        ([QA, FIX, RETEST], {"qa": 1}, False, "verified_after_retest", "verified"),
        ([FIX, RETEST], {"retest": 1}, False, "unresolved_after_retest", "unresolved"),
        ([QA, NO_FIX], {}, True, "fallback_unresolved_with_tickets", "unresolved"),
        ([NO_FIX], {}, False, "fallback_qa_passed", "qa_passed"),
    ],
)
def test_each_built_in_rule(steps, exit_codes, has_ticket, rule, status):
    world = World()
    world.tickets["a"] = ["by_hand.md"] * has_ticket
    simulation = Simulation(*steps, paths=["a"], world=world).play(**exit_codes)

    assert simulation.each("item_finalize_evaluated", "rule_id") == [rule]
    assert simulation.outcome[1] == [status]


def test_a_retest_that_reports_a_ticket_does_not_verify():
    simulation = Simulation(QA, FIX, RETEST).finish("qa", 1).finish("fix")

    assert simulation.finish("retest", artifact_kinds=["ticket"]).outcome[1] == ["unresolved"]


@pytest.mark.parametrize(
    ("when", "exit_code", "rule", "outcome"),
    [
        ("cycle == 1", 0, "mine", ("completed", ["fixed"])),
        ("cycle == 2", 0, "no_rule_matched", ("failed", ["unresolved"])),
        ("unset", 0, "mine", ("failed", ["unresolved"])),
        ("cycle == 1", 1, "step_failed", ("failed", ["unresolved"])),
    ],
)
def test_custom_finalize_rules(when, exit_code, rule, outcome):
    rules = {"rules": [{"id": "mine", "when": when, "status": "fixed"}]}
    simulation = Simulation(step("one"), finalize=rules).play(one=exit_code)

    assert simulation.payloads("item_finalize_evaluated")[0]["rule_id"] == rule
    assert simulation.outcome == outcome


@pytest.mark.parametrize(
    ("scope", "exit_codes", "outcome"),
    [
        ("item", [1, 0], ("completed", ["eliminated", "qa_passed"])),
        ("item", [1, 1], ("failed", ["eliminated", "eliminated"])),
        ("task", [1], ("failed", ["unresolved", "unresolved"])),
    ],
)
def test_a_failure_may_eliminate_an_item_but_not_all_of_them(scope, exit_codes, outcome):
    simulation = Simulation(step("x", "early_return:eliminated", scope=scope), paths="ab")

    assert simulation.play(x=exit_codes).outcome == outcome
