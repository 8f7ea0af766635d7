"""What a preview says, and what the resume then does, agree."""

import json
import random

import pytest

from orchestrator_bus import OrchestratorError
from orchestrator_scheduler.engine import inputs
from orchestrator_scheduler.engine.standing import Standing
from orchestrator_scheduler.resume import preview, sampling
from support.random_workflows import random_workflow
from support.resumes import Resumable, name_of
from support.simulation import agent, capturing, step

MODES = ("continue_task", "retry_item", "restart_from_boundary")


def play(simulation, rng, failure_rate, most=10_000):
    """Finish runs until the task is at rest, or `most` have been."""
    for _ in range(most):
        if simulation.awaited and simulation.task.status == "running":
            simulation.decide(rng.random() >= failure_rate, '["<id>"]')
        elif simulation.running:
            simulation.now += 60
            which = rng.choice(simulation.running) if failure_rate else simulation.running[0]
            is_failing = rng.random() < failure_rate
            simulation.finish(which, int(is_failing), ["<id>"], metrics={"size": 0})
        elif simulation.wake_at is not None and simulation.task.status == "running":
            simulation.wait()
        elif simulation.task.traffic.shortages and simulation.task.status == "running":
            simulation.feed(inputs.Tick())
        else:
            break
    return simulation


def stopped_somewhere(rng):
    """Some have been resumed before."""
    steps, options = random_workflow(rng)
    simulation = stopped(Resumable(*steps, **options), rng)
    if rng.random() < 0.4 and (allowed := resumes(simulation, rng)):
        return stopped(simulation.resume(*rng.choice(allowed)[:2]), rng)
    return simulation


def stopped(simulation, rng):
    play(simulation, rng, 0.25, rng.choice([3, 8, 10_000, 10_000]))
    if simulation.task.status == "running":
        simulation.feed(inputs.Pause())
        while simulation.running:
            simulation.finish(simulation.running[0], -5)
    return simulation


def starts(simulation):
    found = (e.payload for e in simulation.events if e.type.endswith("step_started"))
    return [(each["item"], each["step"]) for each in found]


def resumes(simulation, rng):
    """A few of those that are allowed, each with its preview."""
    choices = [(place, mode) for place in simulation.places for mode in MODES[1:]]
    found = []
    for place, mode in [(simulation.places[-1], MODES[0]), *rng.sample(choices, len(choices))]:
        try:
            found.append((place, mode, simulation.preview(place, mode)))
        except OrchestratorError as refusal:
            assert refusal.remedy
        if len(found) == 3:
            break
    return found


def test_on_random_workflows_a_resume_does_what_its_preview_said():
    kinds = {kind for seed in range(60) for kind in check_resumes(seed)}

    assert len(kinds) == 2 * len(MODES)


def check_resumes(seed):
    """Yield the mode of each that was tried, and whether it needed elevation."""
    rng = random.Random(seed)
    before = stopped_somewhere(rng)
    plan = before.task.plan
    for place, mode, said in resumes(before, rng):
        case = seed, name_of(place), mode
        smooth = play(before.resume(place, mode), rng, 0)
        assert {step_id for _, step_id in starts(smooth)} == {*said["steps_to_run"]}, case
        is_foretold = any("end as failed" in note for note in said["notes"])
        assert (smooth.task.status == "failed") == is_foretold, case
        if mode != "continue_task" and smooth.task.status == "completed":
            check_no_failure_vanished(before, smooth, said, case)

        for _ in range(3):
            for owner, step_id in starts(play(before.resume(place, mode), rng, 0.3)):
                assert step_id in said["steps_to_run"] + said["steps_that_may_run"], case
                is_safe = plan.side_effects(plan.step_by_id[step_id]).is_replay_safe
                if not is_safe and step_id in before.past.begun.get(owner, ()):
                    assert any(f"'{step_id}'" in e for e in said["elevation_reasons"]), case
        yield mode, bool(said["elevation_reasons"])


def check_no_failure_vanished(before, after, said, case):
    """Its step ran again, or a fix did, or the preview said that it would be dropped."""
    steps, ran = before.task.plan.steps, {step_id for _, step_id in starts(after)}
    is_fixed = any(step.role == "fix" and step.id in ran for step in steps)
    live = {item.path for item in after.task.live_items()}
    for item in (each for each in before.task.live_items() if each.path in live):
        for mark in Standing(before.task, item).marks:
            if mark.order < len(steps) and not (mark.repairable and is_fixed):
                step_id = steps[mark.order].id
                is_told = any("dropped" in note and step_id in note for note in said["notes"])
                assert step_id in ran or is_told or mark.role in ("fix", "retest"), case


def needs(simulation, where, mode="retry_item"):
    reasons = simulation.preview(where, mode)["elevation_reasons"]
    return [reason.split("'")[1] for reason in reasons]


def work(id="work", **fields):
    return step(id, safe=True, scope="item", **fields)


@pytest.mark.parametrize(
    ("steps", "spec", "needed"),
    [
        ([step("mail"), work()], {}, []),
        ([step("mail"), work()], {"loop": {"mode": "fixed", "max_cycles": 2}}, ["mail"]),
        ([step("mail"), work()], {"loop": {"mode": "infinite", "max_cycles": 2}}, ["mail"]),
        ([step("mail", repeatable=False), work()], {"loop": {"mode": "infinite"}}, []),
        ([work(), step("mail", when="true")], {}, ["mail"]),
        ([work(), step("mail")], {}, []),  # It was held back, so this is its first run.
        ([work(), step("mail", is_guard=True)], {}, ["mail"]),
        ([work(), step("c", chain_steps=[step("mail", when="true")])], {}, ["mail"]),
        ([work(type="test"), step("mail", when="test_exit_code != 0")], {}, ["mail"]),
    ],
)
def test_elevation_is_needed_however_the_engine_comes_to_repeat_a_step(steps, spec, needed):
    simulation = Resumable(*steps, paths="a", **spec).play(secs=60, work=1)

    assert needs(simulation, "work a") == needed


def test_continuing_needs_it_only_for_what_was_cut_short():
    steps = step("one", scope="item"), step("two", scope="item", safe=True), step("three")
    simulation = Resumable(*steps, paths="ab").finish("one a")
    simulation.feed(inputs.Pause())
    assert needs(simulation.finish("two a", -5), "one", "continue_task") == []

    simulation.feed(inputs.Start())
    simulation.finish("two a").feed(inputs.Pause())
    assert needs(simulation.finish("one b", -5), "one", "continue_task") == ["one"]


def test_a_class_that_is_declared_after_the_failure_counts_while_the_step_is_the_same():
    simulation = Resumable(step("x"), paths="a").play(x=1)
    assert needs(simulation, "x a") == ["x"]

    simulation.applied = Resumable(step("x", safe=True)).task.plan.workflow
    assert needs(simulation, "x a") == []

    simulation.applied = Resumable(step("x", safe=True, command="other")).task.plan.workflow
    assert needs(simulation, "x a") == ["x"]
    assert "run as they were: x." in simulation.preview("x a", "retry_item")["notes"][0]


def test_a_step_that_a_planner_chose_may_be_chosen_again():
    adaptive = {"enabled": True, "planner_agent": "agent", "fallback_mode": "fail_closed"}
    simulation = Resumable(work(), paths="a", adaptive=adaptive, agents=[agent()])
    graph = {"nodes": {"ship": {"id": "ship", "step_type": "work"}}, "edges": [], "entry": "ship"}
    simulation.finish("work a", 1).finish("adaptive_plan a", report=json.dumps(graph)).play()

    assert "ship a" in simulation.started and needs(simulation, "work a") == ["ship"]


def test_a_prehook_on_output_that_is_yet_to_come_does_not_spoil_the_preview():
    steps = capturing("count", "n", safe=True), step("many", when="n > 3"), step("last", safe=True)
    simulation = Resumable(*steps, paths="a").finish("count", 1, "0").play()
    said = simulation.preview("count a", "retry_item")

    assert (said["steps_to_run"], said["notes"]) == (["count", "many", "last"], [])


def test_protected_files_are_taken_to_be_as_they_were():
    invariant = {"id": "i", "protected_files": ["*"], "checkpoint_filter": {"steps": ["work"]}}
    simulation = Resumable(work(), work("more"), paths="a", safety={"invariants": [invariant]})
    simulation.task.values["invariant:i"] = simulation.task.values["invariant:i"]._replace(
        text='{"f": "1"}'
    )
    simulation.world.digests = {"f": "1"}

    assert simulation.play(work=1).preview("work a", "retry_item")["steps_to_run"] == [
        "work",
        "more",
    ]


def test_the_one_item_that_ran_a_step_is_found_among_many():
    paths = [f"{number:04}" for number in range(3 * sampling.FIRST_ITEMS)]
    mail = step("mail", scope="item", when=f"qa_file_path == '{paths[-7]}'")
    said = Resumable(work(), mail, paths=paths).play().preview("work", "restart_from_boundary")

    assert said["steps_to_run"] == ["work", "mail"]
    assert "already run" in said["elevation_reasons"][0] and "sample" in said["notes"][0]


def test_a_walk_that_is_cut_short_takes_every_step_to_be_repeated(monkeypatch):
    simulation = Resumable(step("mail"), work(), work("more"), paths="a").play(work=1)
    monkeypatch.setattr(preview, "MOST_STARTS", 1)

    assert needs(simulation, "work a") == ["mail"]
