"""A resume hides no failure, goes round no decision and runs with no lost variable."""

import pytest

from orchestrator_bus import OrchestratorError
from orchestrator_scheduler.engine import inputs
from orchestrator_scheduler.resume import boundaries
from orchestrator_scheduler.resume.past import Ran
from support.resumes import Resumable, name_of
from support.simulation import World, agent, approval, capturing, step

RESTART = "restart_from_boundary"


def per_item(id, **fields):
    return step(id, scope="item", **fields)


def refusal(simulation, where, mode=RESTART, instead=None):
    with pytest.raises(OrchestratorError) as caught:
        simulation.preview(where, mode)
    if instead:
        assert boundaries.id_of(simulation.task, simulation.place(instead)) in caught.value.remedy
        simulation.preview(instead, RESTART)
    return caught.value.message


def notes(simulation, where, mode=RESTART):
    return "\n".join(simulation.preview(where, mode)["notes"])


def test_failed_items_come_first_each_at_its_first_failure():
    chain = per_item("chain", chain_steps=[step("one", safe=True), step("two", safe=True)])
    simulation = Resumable(chain, per_item("last", safe=True), paths="abc")
    simulation.play(one=[0, 0, 1], two=[1, 0], last=[1, 0, 0])

    assert [*map(name_of, simulation.places)] == ["two a", "one c", "chain", "one", "two", "last"]


def test_a_boundary_s_class_is_the_strongest_that_has_run_from_there_on():
    steps = per_item("x", safe=True), per_item("mail", when="qa_file_path == 'a'"), step("ship")
    simulation = Resumable(*steps, step("loop_guard"), paths="ab").play(x=1)

    def deciding(where):
        return boundaries.deciding_step(simulation.situation, simulation.place(where)).id

    assert [*map(deciding, ["x a", "x b", "x", "ship", "loop_guard"])] == [
        *("mail", "x", "mail", "ship", "loop_guard")
    ]


def test_each_mode_needs_its_own_kind_of_task_and_boundary():
    simulation = Resumable(step("x"), paths="a").play(x=1)

    assert "only a paused task" in refusal(simulation, "x", "continue_task")
    assert "with an item" in refusal(simulation, "x", "retry_item")
    assert "no provider session" in refusal(simulation, "x", "resume_provider_session")


def test_a_failed_task_scoped_step_cannot_be_left_out():
    simulation = Resumable(step("check"), step("ship"), paths="a").play(check=1)

    assert "'check' failed" in refusal(simulation, "ship", instead="check")


def test_nor_can_one_that_was_held_back():
    steps = per_item("check"), step("push"), per_item("announce")
    simulation = Resumable(*steps, paths="ab").play(check=[0, 1])

    assert [*map(name_of, simulation.places[:2])] == ["push a", "check b"]
    assert "held back" in refusal(simulation, "announce", instead="push")


def test_a_child_with_one_item_cannot_ship_for_the_others():
    simulation = Resumable(per_item("check"), step("ship"), paths="ab").play(check=1)

    assert "1 other item(s) have failed" in refusal(simulation, "check a", instead="check")
    assert "1 other item(s) stay failed" in notes(simulation, "check a", "retry_item")
    assert "Held back by a failure that stands: ship" in notes(simulation, "check a", "retry_item")


def test_what_is_left_out_or_left_failed_is_said():
    steps = per_item("check"), per_item("test", safe=True), per_item("last", safe=True)
    simulation = Resumable(*steps, paths="a").finish("check a", 1)
    simulation.feed(inputs.Pause())
    said = notes(simulation.finish("test a", -5), "last")

    assert "still counted as failed: check." in said and "or failed: test." in said
    assert "expected to end as failed" in said


def test_a_failure_that_a_prehook_would_drop_is_said():
    world, fix = World(), per_item("x", when="active_ticket_count > 0", type="fix")
    world.tickets = {"a": ["ticket.md"]}
    simulation = Resumable(fix, paths="a", world=world).play(x=1)
    world.tickets = {}

    assert "their failure is dropped: x." in notes(simulation, "x a", "retry_item")


def test_work_that_was_rolled_back_cannot_be_taken_as_done():
    safety = {"checkpoint_strategy": "git_tag", "auto_rollback": True}
    safety["max_consecutive_failures"] = 1
    simulation = Resumable(step("edit"), per_item("check"), paths="a", safety=safety).play(check=1)

    assert name_of(simulation.places[0]) == "edit a"
    assert "rolled back" in refusal(simulation, "check", instead="edit")


def test_a_child_cannot_go_on_from_work_that_is_in_its_parent_s_worktrees():
    isolation = {"strategy": "git_worktree"}
    simulation = Resumable(per_item("edit"), per_item("check"), paths="a", item_isolation=isolation)

    assert "new worktrees" in refusal(simulation.play(check=1), "check a", instead="edit")
    assert simulation.preview("check a", "retry_item")["steps_to_run"] == ["check"]


def test_generated_items_that_never_joined_are_not_dropped():
    listing = step("list", then=[{"type": "generate_items", "from_var": "list_output"}])
    simulation = Resumable(listing, step("more"), per_item("x"), paths="a")
    simulation.finish("list", stdout=["g"]).feed(inputs.Pause())

    assert "never joined" in refusal(simulation.finish("more", -5), "more", instead="list")


def test_unfinished_items_do_not_slip_past_a_task_scoped_step():
    invariant = {"id": "i", "command": "c", "checkpoint_filter": {"steps": ["y"]}}
    steps = per_item("x"), step("review"), per_item("y")
    simulation = Resumable(*steps, paths="ab", safety={"invariants": [invariant]})
    simulation.play(y=1, invariant_i=1).task.items[1].status = "pending"
    simulation.task.finished_items, simulation.task.items[1].failing = 1, False

    assert "miss step 'review'" in refusal(simulation, "y a", "retry_item", instead="y")


@pytest.mark.parametrize("scope", ["task", "item"])
@pytest.mark.parametrize(
    ("number", "exit_code", "is_approved"),
    [(100, 0, True), (100, 1, False), (100, -5, False), (None, None, False), (0, 0, False)],
)
def test_no_resume_starts_after_an_approval_that_does_not_hold(
    scope, number, exit_code, is_approved
):
    steps = step("build"), approval(scope=scope), per_item("ship")
    simulation = Resumable(*steps, paths="a").play().decide().play(ship=1)
    runs = simulation.past.latest["a" if scope == "item" else None]
    runs["gate"] = Ran(number, exit_code, simulation.task.id)
    if number is None:
        del runs["gate"]

    for mode in (RESTART, "retry_item"):
        if is_approved:
            assert simulation.preview("ship a", mode)["steps_to_run"] == ["ship"]
        else:
            assert "'gate' has not been approved" in refusal(simulation, "ship a", mode)


@pytest.mark.parametrize(
    ("reader", "name"),
    [
        ({"command": "use {v}"}, "v"),
        ({"command": "use {v_path}"}, "v"),
        ({"command": "use {one_output}"}, "one_output"),
        ({"command": "use {prev_stdout}"}, "prev_stdout"),
        ({"when": "v != 'x'"}, "v"),
        ({"then": [{"type": "spawn_task", "goal": "{v}"}], "when": "qa_file_path == 'b'"}, "v"),
        ({"command": None, "type": "work"}, "v"),
    ],
)
def test_a_variable_that_is_no_longer_kept_is_not_run_without(reader, name):
    steps = capturing("one", "v", scope="item"), per_item("two", **reader)
    options = {"paths": "ab", "agents": [agent(command="agent {v} {prompt}")]}
    failed = Resumable(*steps, **options).play(two=1 if "then" in reader else [0, 1])

    assert f"variable {name} " in refusal(failed, "two", instead="one")
    assert f"variable {name} " in refusal(Resumable(*steps, **options).play(), "two")
    assert failed.preview("two b", RESTART)["steps_to_run"] == ["two"]


def test_nor_is_one_that_a_later_step_wrote_over():
    steps = capturing("one", "v"), capturing("two", "v", command="use {v}")

    assert "variable v " in refusal(
        Resumable(*steps, paths="a").play(two=1), "two a", "retry_item", instead="one"
    )


def test_one_that_is_set_again_before_it_is_read_is_not_missed():
    steps = capturing("one", "v"), capturing("two", "v"), step("three", command="use {v}")

    assert Resumable(*steps).play().preview("two", RESTART)["steps_to_run"] == ["two", "three"]


def test_the_last_cycle_s_approval_does_not_stand_in_for_one_that_is_waiting():
    simulation = Resumable(approval(), step("ship"), loop={"mode": "fixed", "max_cycles": 2})

    simulation.decide().play().feed(inputs.Pause())

    assert "'gate' has not been approved" in refusal(simulation, "ship", RESTART)
