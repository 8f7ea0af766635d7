import pytest

from orchestrator_scheduler.engine import inputs
from support.simulation import Simulation, World, step

PROBE = "invariant:safe"


def guarded(*steps, paths=(), world=None, loop=None, **invariant):
    safety = {"invariants": [{"id": "safe", "command": "check {goal}", **invariant}]}
    return Simulation(
        *steps, paths=paths, world=world, safety=safety, loop=loop or {}, max_parallel=2
    )


@pytest.mark.parametrize(
    ("invariant", "moments"),
    [
        ({}, ["after_implement", "before_complete"]),
        ({"checkpoint_filter": {"steps": ["plan"]}}, ["after_step:plan"]),
        ({"checkpoint_filter": {"steps": ["gone"]}}, ["after_implement", "before_complete"]),
        ({"check_at": ["before_cycle", "before_restart"]}, ["before_cycle", "before_restart"]),
    ],
)
def test_when_it_is_checked(invariant, moments):
    simulation = guarded(step("plan"), step("implement"), step("self_restart"), **invariant).play()

    assert simulation.each("invariant_passed", "checkpoint") == moments
    assert simulation.assignments[PROBE].variables == {}


@pytest.mark.parametrize(
    ("invariant", "exit_code", "stdout", "fault"),
    [
        ({"check": {"expect": "1"}}, 0, " 1\n", None),
        ({"check": {"expect": "1"}}, 0, "0\n", "its command printed '0', not '1'"),
        ({"expect_exit": 3}, 3, "", None),
        ({}, 3, "", "its command exited with 3, not 0"),
        ({"expect_exit": -4}, -4, "", "its command failed: exit code -4"),
        ({"assert_expr": "int(stdout) > 5 && exit_code == 0"}, 0, "7\n", None),
        ({"assert_expr": "stdout == 'x'"}, 0, "7", "assert_expr is false"),
    ],
)
def test_what_violates_it(invariant, exit_code, stdout, fault):
    simulation = guarded(step("work"), **invariant).finish("work").finish(PROBE, exit_code, stdout)

    assert simulation.each("invariant_violated", "message") == ([fault] if fault else [])
    assert simulation.outcome == ("failed" if fault else "completed", ["qa_passed"])


def test_a_tolerant_step_cannot_excuse_it_and_abort_kills_the_other_items():
    simulation = guarded(step("implement", "continue", scope="item"), paths="ab")
    simulation.finish("implement a").finish(f"{PROBE} a", 1)

    assert (simulation.killed, simulation.each("task_failed", "reason")) == (
        ["implement b"],
        ["invariant_violated"],
    )
    assert simulation.outcome == ("failed", ["unresolved", "unresolved"])


def test_a_warning_changes_nothing_and_its_output_can_be_captured():
    steps = step("implement"), step("tell", command="{said}")
    simulation = guarded(*steps, on_violation="warn", capture_as="said")
    simulation.finish("implement").finish(PROBE, 1, "why\n")

    assert simulation.assignments["tell"].spills["said"].value == "why"
    assert simulation.play().task.status == "completed"


def test_protected_files_are_compared_with_those_of_the_first_start_even_after_a_resume():
    world = World()
    world.digests = {"kept": "1", "edited": "1", "lost": "1"}
    simulation = guarded(step("work"), world=world, command=None, protected_files=["*"])
    world.digests = {"kept": "1", "edited": "2", "new": "1"}
    simulation.play().feed(inputs.Start())

    assert simulation.each("invariant_violated", "message") == 2 * [
        "the protected file edited was changed, lost was removed, new was added"
    ]
    assert simulation.started == ["work"]


def test_a_rollback_waits_for_the_other_items_to_be_dead_and_the_loop_goes_on():
    loop = {"mode": "fixed", "max_cycles": 2}
    steps = step("implement", scope="item"), step("ship")
    simulation = guarded(*steps, paths="ab", loop=loop, on_violation="rollback")
    simulation.finish("implement a").finish(f"{PROBE} a", 1)
    assert (simulation.killed, simulation.world.asked("RollBack")) == (["implement b"], [])

    simulation.finish("implement b", -5)

    assert [each.cycle for each in simulation.world.asked("RollBack")] == [1]
    assert simulation.each("loop_guard_decision", "unresolved_items") == [2]
    assert (simulation.play().task.status, simulation.started.count("ship")) == ("completed", 1)


@pytest.mark.parametrize(
    ("moment", "exit_codes", "back_to"),
    [("before_cycle", [0, 1], [1]), ("before_cycle", [1], []), ("before_complete", [1], [2])],
)
def test_a_rollback_between_cycles_fails_the_task(moment, exit_codes, back_to):
    loop = {"mode": "fixed", "max_cycles": 2}
    simulation = guarded(step("work"), loop=loop, on_violation="rollback", check_at=[moment])
    simulation.play(invariant_safe=exit_codes)

    assert [each.cycle for each in simulation.world.asked("RollBack")] == back_to
    assert simulation.each("task_failed", "reason") == ["invariant_violated"]


@pytest.mark.parametrize("errand", ["TakeCheckpoint", "RollBack"])
def test_the_task_fails_if_it_could_not_go_back(errand):
    world = World()
    world.errors[errand] = "no git"
    loop = {"mode": "fixed", "max_cycles": 2}
    simulation = guarded(step("implement"), world=world, loop=loop, on_violation="rollback")

    assert "no git" in simulation.play(invariant_safe=[1]).task.reason
