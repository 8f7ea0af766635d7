import pytest

from orchestrator_bus.operations.workers import Spill
from orchestrator_core.manifests.agent import Agent
from orchestrator_scheduler.engine.conditions import typed
from orchestrator_scheduler.engine.selection import Candidate, choose
from support.simulation import TASK_ID, Simulation, step


def capturing(id, var, source="stdout", **fields):
    return step(id, behavior={"captures": [{"var": var, "source": source}]}, **fields)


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
    agent = Candidate("a", Agent.model_validate({"command": "usual", "command_rules": rules}))

    assert (
        Simulation(step("work", command=None), agents=[agent]).assignments["work"].command == "yes"
    )


def test_the_cheapest_agent_is_chosen_and_equals_take_turns():
    usual, cheap = (
        Agent(command="x"),
        Agent.model_validate({"command": "x", "metadata": {"cost": 1}}),
    )

    assert choose([Candidate("a", usual), Candidate("z", cheap, in_flight=9)]).name == "z"
    assert (
        choose([Candidate("a", usual, in_flight=1), Candidate("b", usual, last_chosen=9)]).name
        == "b"
    )
    assert (
        choose([Candidate("a", usual, last_chosen=2), Candidate("b", usual, last_chosen=1)]).name
        == "b"
    )
    assert choose([Candidate("b", usual), Candidate("a", usual)]).name == "a"
