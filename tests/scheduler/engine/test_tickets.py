import pytest

from orchestrator_scheduler.engine import inputs
from support.simulation import Simulation, World, step

WHEN_OPEN = "active_ticket_count > 0"


def test_a_failed_qa_raises_a_ticket_that_the_fix_sees_and_the_retest_closes():
    fix = step("fix", when=f"{WHEN_OPEN} && new_ticket_count == 1", command="fix {ticket_paths}")
    simulation = Simulation(step("qa"), fix, step("retest"), paths=["a"]).play(qa=1)

    assert simulation.assignments["fix a"].variables == {"ticket_paths": "auto_a.md"}
    assert simulation.each("ticket_closed", "path") == simulation.each("ticket_created", "path")
    assert simulation.outcome == ("completed", ["verified"])


def test_a_reported_ticket_fails_the_item_even_with_exit_code_0():
    simulation = Simulation(step("qa")).finish("qa", artifact_kinds=["ticket"])

    assert simulation.outcome == ("failed", ["unresolved"])


@pytest.mark.parametrize(
    "qa",
    [
        step("qa", "continue"),
        step("qa", retry={"max_attempts": 2}),
        step("all", "continue", scope="item", chain_steps=[step("qa")]),
    ],
)
def test_a_failure_that_is_tolerated_or_retried_raises_none(qa):
    simulation = Simulation(qa).play(qa=[1])

    assert (simulation.payloads("ticket_created"), simulation.task.status) == ([], "completed")


def test_a_prehook_sees_what_another_item_s_step_did_to_its_tickets():
    world = World()
    world.tickets = {"a": ["1.md"], "b": ["2.md"], "c": []}
    simulation = Simulation(step("fix", when=WHEN_OPEN), paths=["a", "b", "c"], world=world)
    world.tickets |= {"b": [], "c": ["3.md"]}

    assert simulation.play().started == ["fix a", "fix c"]


def test_tickets_are_read_again_after_a_pause():
    simulation = Simulation(step("qa"), step("fix", when=WHEN_OPEN), paths=["a"])
    simulation.feed(inputs.Pause())
    simulation.finish("qa a")
    simulation.world.tickets["a"] = ["by_hand.md"]
    simulation.feed(inputs.Start())

    assert simulation.running == ["fix a"]


def test_a_fan_out_reads_them_once_for_each_segment():
    paths = [f"p{number}" for number in range(50)]
    simulation = Simulation(step("qa"), step("report", safe=True), paths=paths).play()

    assert len(simulation.world.asked("ReadTickets")) == 2


def test_a_plan_with_no_use_for_them_never_reads_them():
    world = World()
    world.tickets["a"] = ["1.md"]
    only = step("x", scope="item", when="active_ticket_count == 0")

    assert Simulation(only, paths=["a"], world=world).play().started == ["x a"]
    assert world.errands == []


def test_ticket_scan_counts_every_active_ticket_as_new():
    world = World()
    world.tickets["a"] = ["1.md", "2.md"]
    steps = step("ticket_scan"), step("fix", when="new_ticket_count == 2")

    assert Simulation(*steps, paths=["a"], world=world).play().outcome == ("completed", ["fixed"])


def test_a_ticket_that_is_named_on_the_command_line_lets_its_fix_run():
    simulation = Simulation(step("fix", when=WHEN_OPEN), variables={"ticket_paths": "T-1.md"})

    assert simulation.play().outcome == ("completed", ["fixed"])


def test_tickets_that_cannot_be_read_fail_the_task():
    world = World()
    world.errors["ReadTickets"] = "denied"

    assert (
        Simulation(step("qa"), world=world).task.reason == "the tickets could not be read: denied"
    )
