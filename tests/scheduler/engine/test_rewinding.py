import pytest

from orchestrator_scheduler.engine import inputs
from support.resumes import Resumable
from support.simulation import capturing, step

BOTH = pytest.mark.parametrize("mode", ["retry_item", "restart_from_boundary"])


def per_item(id, **fields):
    return step(id, scope="item", **fields)


@BOTH
def test_only_that_item_runs_and_only_from_its_step_with_the_variables_of_those_before(mode):
    steps = (
        capturing("plan", "shared"),
        capturing("one", "own", scope="item"),
        per_item("two", command="use {shared} {own} {prev_stdout}"),
        step("report", safe=True),
    )
    simulation = Resumable(*steps, paths="ab").finish("plan", stdout="P")
    simulation.finish("one a", stdout="A").finish("two a").finish("one b", stdout="B")
    then = simulation.finish("two b", 1, "its own failure").play().resume("two b", mode).play()

    assert (then.started, then.task.status) == (["two b", "report"], "completed")
    given = {name: spill.value for name, spill in then.assignments["two b"].spills.items()}
    assert given == {"shared": "P", "own": "B", "prev_stdout": "B"}


def test_a_child_has_every_item_and_the_ids_of_its_resume():
    last = per_item("two", command="{resume_plan_id} {resume_boundary_id} {who}")
    parent = Resumable(per_item("one"), last, paths="ab", variables={"who": "me"}).play(two=[0, 1])
    child = parent.resume("two", "restart_from_boundary").play()

    assert (child.started, child.outcome) == (["two a", "two b"], ("completed", ["qa_passed"] * 2))
    given = child.assignments["two a"].variables
    assert (given["resume_plan_id"], given["resume_boundary_id"][:4], given["who"]) == (
        "plan",
        "bnd-",
        "me",
    )


def test_a_failure_before_the_boundary_still_fails_its_item_and_holds_back_shipping():
    steps = per_item("check"), per_item("tidy", safe=True), per_item("ship")
    parent = Resumable(*steps, paths="ab").play(check=[0, 1])
    child = parent.resume("tidy", "restart_from_boundary").play()

    assert child.started == ["tidy a", "ship a", "tidy b"]
    assert child.outcome == ("failed", ["qa_passed", "unresolved"])


def test_a_fix_sees_the_failure_before_it_and_repairs_it():
    steps = per_item("t", type="test"), per_item("f", type="fix", when="test_exit_code == 1")
    child = Resumable(*steps, paths="a").play(t=1, f=1).resume("f", "restart_from_boundary")

    assert (child.play().started, child.task.status) == (["f a"], "completed")


@BOTH
def test_the_result_of_a_task_scoped_step_is_still_known(mode):
    steps = step("b", type="build"), per_item("x", when="build_exit_code == 0")

    assert Resumable(*steps, paths="a").play(x=1).resume("x a", mode).play().started == ["x a"]


@BOTH
def test_it_goes_on_from_the_middle_of_a_chain(mode):
    chain = per_item("chain", chain_steps=[step("one"), step("two"), step("three")])
    then = Resumable(chain, paths="a").play(two=1).resume("two a", mode).play()

    assert (then.started, then.task.status) == (["two a", "three a"], "completed")


def test_in_a_graph_it_runs_what_depends_on_the_step_wherever_that_is_written():
    steps = (
        step("pack", depends_on=["test"]),
        step("docs", depends_on=[]),
        step("test", depends_on=["build"]),
        step("build", depends_on=[]),
    )
    then = Resumable(*steps, paths="a").play(test=1).resume("test a", "retry_item").play()

    assert (then.started, then.task.status) == (["test", "pack"], "completed")


def test_a_child_has_the_generated_items_and_spawns_nothing_twice():
    generate = {"type": "generate_items", "from_var": "list_output"}
    generate["mapping"] = {"vars": {"size": "$.size"}}
    steps = (
        step("first"),
        step("list", then=[generate]),
        step("more", then=[{"type": "spawn_task", "goal": "more"}]),
        per_item("x", command="{size}"),
    )
    parent = Resumable(*steps, paths="a").finish("first")
    parent.finish("list", stdout=[{"id": "g", "size": 3}]).play(x=1)
    child = parent.resume("first", "restart_from_boundary").play()

    assert child.started == ["first", "x g"] and len(child.world.asked("Spawn")) == 1
    assert child.assignments["x g"].spills["size"].value == "3"


def test_the_losers_of_a_contest_return_only_if_it_is_held_again():
    pick = step("pick", builtin="item_select", item_select_config={"strategy": "max"})
    pick["item_select_config"]["metric_key"] = "m"
    parent = Resumable(per_item("x"), pick, per_item("y"), paths="ab")
    parent.finish("x a", metrics={"m": 1}).finish("x b", metrics={"m": 2}).play(y=1)

    def paths(where):
        child = parent.resume(where, "restart_from_boundary").play()
        assert child.started == ["y b"]
        return [item.path for item in child.task.items]

    assert (paths("y"), paths("pick")) == (["b"], ["a", "b"])


@BOTH
def test_an_invariant_that_follows_a_step_left_out_is_checked_again(mode):
    invariant = {"id": "i", "command": "c", "checkpoint_filter": {"steps": ["one"]}}
    steps = step("chain", chain_steps=[step("one")]), per_item("two")
    parent = Resumable(*steps, paths="a", safety={"invariants": [invariant]}).play(two=1)

    assert parent.resume("two a", mode).play(invariant_i=1).started == ["invariant:i"]


def test_while_paused_the_item_rejoins_at_its_step_and_the_others_keep_their_place():
    simulation = Resumable(per_item("one"), per_item("two"), paths="ab")
    simulation.finish("one a").finish("two a", 1).finish("one b").feed(inputs.Pause())
    then = simulation.finish("two b", -5).resume("two a", "retry_item").play()

    assert (then.started, then.task.status) == (["two a", "two b"], "completed")
