from support.simulation import Simulation, step

X = step("x", scope="item")


def extra(id, trigger="true", **fields):
    return {"id": id, "step_type": "work", "trigger": trigger, **fields}


def test_triggered_steps_follow_the_last_item_segment_by_priority():
    extras = [extra("low"), extra("never", None), extra("high", "rel_path == 'b'", priority=5)]
    simulation = Simulation(X, step("ship"), paths="ab", dynamic_steps=extras).play()

    assert simulation.started == ["x a", "low a", "x b", "high b", "low b", "ship"]
    assert simulation.each("dynamic_step_finished", "step") == ["low", "high", "low"]


def test_max_runs_counts_across_cycles():
    loop = {"mode": "fixed", "max_cycles": 3}
    simulation = Simulation(X, loop=loop, dynamic_steps=[extra("twice", max_runs=2)]).play()

    assert simulation.started.count("twice") == 2


def test_a_dynamic_fix_repairs_and_a_dynamic_failure_counts():
    fix = extra("mend", "qa_failed", step_type="fix", template="Mend {rel_path}")
    simulation = Simulation(step("qa"), dynamic_steps=[fix]).play(qa=1)

    assert simulation.outcome == ("completed", ["fixed"])
    assert simulation.assignments["mend"].agent.prompt == "Mend {rel_path}"
    assert Simulation(X, dynamic_steps=[extra("e")]).play(e=1).task.status == "failed"
