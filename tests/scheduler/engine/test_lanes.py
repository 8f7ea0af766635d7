from orchestrator_scheduler.engine import inputs
from support.simulation import Simulation, step

ABC = ["a", "b", "c"]


def test_each_segment_ends_before_the_next_begins():
    steps = step("plan"), step("x", scope="item"), step("y", scope="item"), step("ship")
    simulation = Simulation(*steps, paths=["a", "b"]).play()

    assert simulation.started == ["plan", "x a", "y a", "x b", "y b", "ship"]
    assert simulation.outcome == ("completed", ["qa_passed", "qa_passed"])


def test_a_task_s_events_tell_its_story_in_order():
    assert [event.type for event in Simulation(step("one")).play().events] == [
        *("task_created", "task_started", "cycle_started", "step_started", "step_finished"),
        *("item_finalize_evaluated", "loop_guard_decision", "task_completed"),
    ]


def test_max_parallel_items_are_active_and_each_is_finalized_as_it_ends():
    simulation = Simulation(step("x", scope="item"), paths=ABC, max_parallel=2)
    assert simulation.running == ["x a", "x b"]

    simulation.finish("x b")

    assert simulation.running == ["x a", "x c"]
    assert simulation.outcome == ("running", ["running", "qa_passed", "running"])


def test_an_item_is_not_running_while_it_waits_for_a_slot():
    simulation = Simulation(step("x", scope="item"), paths=ABC, max_parallel=3, slots=1)

    assert simulation.outcome == ("running", ["running", "pending", "pending"])


def test_a_later_step_s_own_limit_holds_items_back():
    steps = step("x", scope="item", max_parallel=3), step("y", scope="item", max_parallel=1)
    simulation = Simulation(*steps, paths=ABC)
    for path in ABC:
        simulation.finish(f"x {path}")
    assert simulation.running == ["y a"]

    simulation.finish("y a")

    assert simulation.running == ["y b"]


def test_starts_are_staggered_unless_items_go_one_by_one():
    simulation = Simulation(
        step("x", scope="item"), paths=ABC, max_parallel=3, stagger_delay_ms=500
    )
    assert (simulation.running, simulation.wake_at) == (["x a"], 0.5)

    simulation.now = 0.5
    simulation.feed(inputs.Tick())

    assert (simulation.running, simulation.wake_at) == (["x a", "x b"], 1.0)
    one_by_one = Simulation(step("x", scope="item"), paths=ABC, stagger_delay_ms=500).play()
    assert one_by_one.task.status == "completed"


def test_a_prehook_decides_for_each_item():
    simulation = Simulation(step("qa", when="qa_file_path != 'b'"), paths=ABC).play()

    assert simulation.started == ["qa a", "qa c"]
    assert simulation.outcome == ("completed", ["qa_passed", "skipped", "qa_passed"])


def test_skipping_thousands_of_items_yields_between_turns():
    paths = [f"p{number}" for number in range(1000)]
    simulation = Simulation(step("x", scope="item", when="false"), paths=paths, slots=0)

    assert (simulation.task.status, simulation.task.finished_items) == ("completed", 1000)


def test_a_prehook_error_is_a_hard_failure():
    simulation = Simulation(step("one", when="unset > 1"), step("two")).play()

    assert simulation.task.reason == "step 'one' failed: [prehook_error] unset is not set"
    assert simulation.payloads("step_finished")[0]["exit_code"] == -3
    assert simulation.skipped == {"two": "item_terminated"}


def test_one_red_item_holds_back_a_task_scoped_step_that_ships():
    steps = (
        step("x", scope="item"),
        step("deploy"),
        step("git_ops", safe=True),
        step("report", safe=True),
    )
    simulation = Simulation(*steps, paths=["a", "b"])
    simulation.finish("x a")
    simulation.finish("x b", 1)

    assert simulation.play().skipped == {"deploy": "failure_stands", "git_ops": "failure_stands"}
    assert simulation.outcome == ("failed", ["qa_passed", "unresolved"])


def test_a_task_whose_conditions_run_away_rests_between_them():
    runaway = step("x", scope="item", when="['a']" + ".map(x, x + x)" * 60 + " == []")
    simulation = Simulation(runaway, paths=ABC)

    assert (len(simulation.payloads("cel_error")), simulation.wake_at > 1) == (1, True)
    assert simulation.play().outcome == ("failed", ["unresolved"] * 3)


def test_no_item_ships_or_passes_after_a_shared_step_was_held_back():
    steps = step("check", scope="item"), step("bundle"), step("upload", scope="item")
    simulation = Simulation(*steps, paths="ab").play(check=[1, 0])
    assert simulation.started == ["check a", "check b"]

    simulation.feed(inputs.Start())

    assert simulation.play().started[4:] == ["bundle", "upload a", "upload b"]
