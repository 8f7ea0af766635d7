import pytest

from orchestrator_bus.operations.workers import Spill
from orchestrator_scheduler.engine.conditions import typed
from support.simulation import TASK_ID, Simulation, agent, capturing, step


def test_an_assignment_carries_only_the_variables_that_it_names():
    command = "echo {goal} {phase} {rel_path} {mine} {unknown}"
    simulation = Simulation(step("one", command=command), variables={"mine": "x", "other": "y"})

    assert simulation.assignments["one"].variables == {
        "goal": "the goal",
        "phase": "one",
        "rel_path": ".",
        "mine": "x",
    }


def test_an_item_sees_the_task_s_variables_under_its_own_and_no_other_item_s():
    steps = (
        capturing("plan", "v"),
        capturing("x", "v", scope="item", when="qa_file_path == 'a'"),
        step("y", scope="item", command="echo {v} {prev_stdout}"),
        step("last", command="echo {v_path} {x_output}"),
    )
    simulation = Simulation(*steps, paths=["a", "b"])
    simulation.finish("plan", stdout="task\n")
    simulation.finish("x a", stdout="own\n")
    simulation.play()

    def seen(which):
        return {name: spill.value for name, spill in simulation.assignments[which].spills.items()}

    assert seen("y a") == {"v": "own", "prev_stdout": "own\n"}
    assert seen("y b") == {"v": "task", "prev_stdout": "task\n"}
    assert simulation.assignments["last"].spills == {"v": Spill("task", f"{TASK_ID}/v.txt")}


def test_conditions_read_captures_and_set_values_by_type():
    when = "code == 3 && limit < 0.8 && 'a' in ids && vars.code == '3' && context.cycle == 1"
    steps = capturing("one", "code", "exit_code", on_failure="continue"), step("two", when=when)
    simulation = Simulation(*steps, variables={"limit": "0.5", "ids": '["a"]'})

    assert simulation.play(one=3).started == ["one", "two"]


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("7\n", 7),
        ("-1.5e3", -1500.0),
        ("true", True),
        ("[1]", [1]),
        ("[x", "[x"),
        ("1.2.3", "1.2.3"),
    ],
)
def test_typed(text, value):
    assert (typed(text), type(typed(text))) == (value, type(value))


def test_output_is_kept_only_if_something_can_read_it():
    steps = (
        step("a"),
        step("work", command=None),
        step("b"),
        step("c"),
        step("d", command="cat {b_output_path}"),
    )
    assignments = Simulation(*steps).play().assignments

    assert [name for name, each in assignments.items() if each.keeps_output] == ["a", "b"]


def test_a_task_scoped_agent_cannot_read_an_item_s_output():
    assignments = Simulation(step("a", scope="item"), step("work", command=None)).play().assignments

    assert not assignments["a"].keeps_output


def test_the_first_true_command_rule_replaces_the_agent_s_command():
    rules = [{"when": "unset == 1", "command": "no"}, {"when": "step == 'work'", "command": "yes"}]
    simulation = Simulation(step("work", command=None), agents=[agent(command_rules=rules)])

    assert simulation.assignments["work"].command == "yes"


def test_variables_last_across_cycles():
    steps = step("read", command="echo {v}"), capturing("write", "v")
    simulation = Simulation(*steps, loop={"mode": "fixed", "max_cycles": 2})
    simulation.finish("read").finish("write", stdout="first")

    assert simulation.assignments["read"].spills["v"].value == "first"


def test_a_retried_step_sees_what_its_first_attempt_saw():
    again = step("two", command="echo {prev_stdout}", retry={"max_attempts": 2})
    simulation = Simulation(step("one"), again).finish("one", stdout="input")
    simulation.finish("two", 1, stdout="noise").wait()

    assert simulation.assignments["two"].spills["prev_stdout"].value == "input"


def test_self_test_leaves_its_verdict_and_warns_when_nothing_was_implemented():
    after = step(
        "report", when="!self_test_passed && self_test_exit_code == 2", command="{self_test_errors}"
    )
    simulation = Simulation(step("implement"), step("self_test", command=None), after)
    simulation.finish("implement", changed_files=False).finish("self_test", 2, stdout="1 failed")

    assert simulation.assignments["self_test"].command == ""
    assert simulation.assignments["report"].spills["self_test_errors"].value == "1 failed"
    assert simulation.each("empty_change_check", "step") == ["self_test"]
