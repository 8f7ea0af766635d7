import random
from collections import Counter

import pytest

from orchestrator_bus.operations.workers import Progress, Result
from orchestrator_scheduler.engine import inputs
from orchestrator_scheduler.history.anomalies import examine
from support.past import Recording
from support.random_workflows import random_workflow
from support.simulation import step


def examined(task, **options):
    return examine(task.past, task.runs.values(), task.outline, str, **options)


def rules(task, **options):
    return Counter(each["rule"] for each in examined(task, **options)[0])


def without(task, kind):
    task.past = [each for each in task.past if each.type != kind]
    return task


def repeated(task, kind):
    event = next(each for each in task.past if each.type == kind)
    return task.add(kind, event.item_id, **event.payload)


def test_nothing_that_the_engine_does_looks_like_a_broken_history():
    seen, possible = Counter(), {"nonzero_exit", "degenerate_loop", "empty_cycle", "sandbox_denied"}
    for seed in range(300):
        rng = random.Random(seed)
        steps, options = random_workflow(rng)
        task = Recording(*steps, **options)
        while task.stumble(rng):
            if rng.random() < 0.05:
                seen += rules(task)
        seen += rules(task)
        assert seen.keys() <= possible, seed
    assert seen["nonzero_exit"] > 100


def test_an_ordinary_task_has_totals_and_no_anomaly():
    probe = {"id": "clean", "command": "false", "expect_exit": 1, "check_at": ["before_complete"]}
    task = Recording(
        step("chain", scope="item", chain_steps=[step("a"), step("b", when="false")]),
        paths=["x", "y"],
        safety={"invariants": [probe]},
    )
    task.feed(inputs.Pause())
    while task.running:
        task.finish(task.running[0], -5)
    task.feed(inputs.Start())
    task.now = 3

    found, summary = examined(task.play(invariant_clean=1))

    assert (task.task.status, found) == ("completed", [])
    assert summary == {
        "total_cycles": 1,
        "total_steps": 7,
        "total_commands": 3,
        "failed_commands": 0,
        "anomaly_counts": {"error": 0, "warning": 0, "info": 0},
        "wall_time_secs": 3,
    }


def test_histories_that_are_broken():
    def looping():
        return Recording(step("a"), loop={"mode": "fixed", "max_cycles": 2}).finish("a")

    assert rules(repeated(looping(), "cycle_started")) == {"duplicate_runner": 1}
    assert rules(repeated(looping(), "loop_guard_decision")) == {"overlapping_cycles": 1}
    assert rules(repeated(Recording(step("a")), "step_started")) == {"overlapping_steps": 1}
    assert rules(without(looping(), "step_finished")) == {"missing_step_end": 1}
    assert rules(without(looping().play(), "step_finished")) == {"missing_step_end": 2}
    assert rules(without(looping().play(), "step_started"))["orphan_command"] == 2
    assert not rules(without(looping().play(), "step_started"), pruned_at=9)["orphan_command"]


@pytest.mark.parametrize(("codes", "loops"), [([1, 1, 1, 1], 1), ([1, 1, 1, 0], 0)])
def test_a_loop_is_degenerate_only_if_it_still_fails(codes, loops):
    task = Recording(step("a", retry={"max_attempts": 4})).play(a=[*codes])

    assert rules(task) == Counter(nonzero_exit=sum(codes), degenerate_loop=loops)


def test_failures_of_different_items_make_no_loop_and_are_all_counted():
    paths = [f"{number}.md" for number in range(120)]
    found, summary = examined(Recording(step("a", scope="item"), paths=paths).play(a=1))

    assert [each["rule"] for each in found] == ["nonzero_exit"] * 100
    assert summary["anomaly_counts"] == {"error": 0, "warning": 120, "info": 0}


@pytest.mark.parametrize("waits_for_a_person", [False, True])
def test_a_quiet_long_step(waits_for_a_person):
    task = Recording(step("chain", chain_steps=[step("a")]))
    run, start = task.run_id("a"), task.past[-1]
    if waits_for_a_person:
        task.add("agent_question", start.item_id, **start.payload)
    expected = {} if waits_for_a_person else {"low_output": 1, "long_running": 1}

    for secs in range(30, 700, 30):
        task.feed(inputs.RunProgressed(Progress(run, 1, secs, secs, 0)))
    assert rules(task) == expected

    task.now = 700
    task.feed(inputs.RunEnded(Result(run, "exited", 0, duration_ms=700_000)))
    assert rules(task) == expected


def test_a_placeholder_that_was_given_no_value():
    command = "echo {goal} {gaol} ${home} {set} | awk '{print}'; git log @{u}"
    task = Recording(step("a", command=command, scope="item"), paths=["x", "y"])
    while task.running:
        shown = command.replace("{set}", "1")
        task.feed(inputs.RunEnded(Result(task.run_id(task.running[0]), "exited", 0, command=shown)))

    assert [each["message"] for each in examined(task)[0]] == [
        "{gaol} in the command of a was given no value"
    ]


def test_the_other_rules():
    task = Recording(step("a", repeatable=False), loop={"mode": "fixed", "max_cycles": 2})
    task.add("scheduler_restarted").add("sandbox_denied", step_id="a")
    task.add("sandbox_denied", step_id="a").play()

    assert [(e["rule"], e["severity"], e["escalation"]) for e in examined(task)[0]] == [
        ("sandbox_denied", "error", "intervene"),
        ("incarnation_boundary", "warning", "attention"),
        ("empty_cycle", "info", "notice"),
    ]
