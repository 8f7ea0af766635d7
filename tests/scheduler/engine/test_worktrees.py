import pytest

from orchestrator_scheduler.engine import inputs
from support.simulation import Simulation, World, capturing, step

PICK = step(
    "pick", builtin="item_select", item_select_config={"strategy": "max", "metric_key": "n"}
)


def isolated(*steps, errors=None, **isolation):
    world = World()
    world.errors = errors or {}
    isolation = {"strategy": "git_worktree", **isolation}
    return Simulation(*steps, paths="ab", world=world, item_isolation=isolation)


def errands(simulation):
    return [type(each).__name__ for each in simulation.world.errands]


def test_each_item_works_apart_and_the_winner_is_brought_in():
    x = capturing("x", "n", scope="item", command="{workspace_root} {item_branch} {ticket_dir}")
    simulation = isolated(x, PICK).finish("x a", stdout="1").finish("x b", stdout="2")
    a, b = (item.worktree for item in simulation.task.items)

    assert errands(simulation) == [
        *("RequireClean", "PrepareWorktree", "CommitWorktree", "PrepareWorktree", "CommitWorktree"),
        *("FastForward", "RemoveWorktrees"),
    ]
    assert simulation.assignments["x a"].variables == {
        "workspace_root": a.path,
        "item_branch": a.branch,
        "ticket_dir": "/work/docs/ticket",
    }
    assert simulation.world.asked("FastForward")[0].branch == b.branch
    assert simulation.world.asked("RemoveWorktrees")[0].unwanted == [a.branch]


@pytest.mark.parametrize(
    ("errand", "started"), [("RequireClean", 0), ("PrepareWorktree", 0), ("CommitWorktree", 2)]
)
def test_a_failure_of_git_fails_the_task_and_no_step_runs_in_the_workspace(errand, started):
    simulation = isolated(step("x", scope="item"), errors={errand: "git said no"}).play()

    assert (len(simulation.started), "git said no" in simulation.task.reason) == (started, True)


@pytest.mark.parametrize(
    ("ending", "cleanup", "is_removed"),
    [
        (inputs.Pause(), "after_workflow", False),
        (inputs.Cancel(), "after_workflow", True),
        (inputs.Cancel(), "never", False),
    ],
)
def test_worktrees_go_when_the_task_has_ended_and_its_steps_are_dead(ending, cleanup, is_removed):
    simulation = isolated(step("x", scope="item"), cleanup=cleanup)
    simulation.feed(ending)
    assert "RemoveWorktrees" not in errands(simulation)

    assert ("RemoveWorktrees" in errands(simulation.finish("x a", -5))) == is_removed
