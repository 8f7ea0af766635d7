import json

import pytest

from support.simulation import Simulation, step


def planned(graph, first_exit=0, **adaptive):
    adaptive = {"enabled": True, "planner_agent": "agent", **adaptive}
    simulation = Simulation(step("x", scope="item"), adaptive=adaptive).finish("x", first_exit)
    return simulation.finish("adaptive_plan", report=json.dumps(graph))


def graph(*edges, nodes="abcd", **node):
    return {
        "entry": "a",
        "nodes": {id: {"id": id, "step_type": "work", **node} for id in nodes},
        "edges": [dict(zip(("from", "to", "condition"), edge, strict=False)) for edge in edges],
    }


def test_nodes_run_once_in_dependency_order_where_an_edge_leads():
    simulation = planned(graph("ad", "bd", "ab", ("a", "c", "cycle > 1"))).play()

    assert simulation.started[2:] == ["a", "b", "d"]
    assert simulation.each("adaptive_plan_succeeded", "edge_count") == [4]


def test_the_planner_is_told_the_situation():
    prompt = (
        planned(graph(), temperature=0.2).assignments["adaptive_plan"].variables["adaptive.brief"]
    )
    situation = json.loads(prompt.splitlines()[-1])

    assert (situation["temperature"], situation["context"]["cycle"]) == (0.2, 1)
    assert [each["step"] for each in situation["history"]] == ["x"]


@pytest.mark.parametrize(
    ("plan", "error"),
    [
        (graph(nodes=""), "at least 1"),
        (graph("ab", "ba"), "cycle"),
        (graph("az"), "'z' is not one of its nodes"),
        (graph(step_type="fly"), "no agent can take"),
        (graph(agent_id="nobody"), "no agent can take"),
        (graph(("a", "b", "1 +")), "not valid CEL"),
    ],
)
def test_an_invalid_plan_falls_back_to_qa_and_fix_or_fails(plan, error):
    soft, closed = planned(plan).play(qa=1), planned(plan, fallback_mode="fail_closed")

    assert error in soft.each("adaptive_plan_fallback_used", "error")[0]
    assert (soft.started[2:], soft.outcome) == (["qa", "fix"], ("completed", ["fixed"]))
    assert (closed.started[2:], closed.task.status) == ([], "failed")


def test_a_node_cannot_lift_the_mark_of_a_step_by_taking_its_name():
    simulation = planned(graph(nodes="x") | {"entry": "x"}, first_exit=1).play()

    assert (simulation.started[2:], simulation.task.status) == (["adaptive_x"], "failed")
