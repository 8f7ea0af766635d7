import pytest

from orchestrator_scheduler.engine import inputs
from support.simulation import TASK_ID, Simulation, World, step

SETUP = "worktree:setup"


def isolated(*steps, errors=None, setup=None, **options):
    world = World()
    world.errors = errors or {}
    workspace = {"isolation": "git_worktree", "setup": setup}
    return Simulation(*steps, world=world, workspace=workspace, **options)


def errands(simulation):
    return [type(each).__name__ for each in simulation.world.errands]


def test_all_that_uses_the_workspace_follows_the_task_into_its_worktree():
    safety = {
        "checkpoint_strategy": "git_tag",
        "invariants": [{"id": "i", "protected_files": ["/work/tests/*"]}],
    }
    qa = step("qa", command="{workspace_root} {task_branch} {base_commit} {item_branch}")

    simulation = isolated(qa, setup="make", safety=safety, paths="a").play()

    opening, *inside, closing = simulation.world.errands
    assert (opening.work_dir, closing.work_dir) == ("/work", "/work")
    assert {getattr(each, "work_dir", None) or each.worktree.path for each in inside} == {
        "/trees/task"
    }
    assert {"TakeCheckpoint", "ReadTickets", "DigestFiles"} <= {*errands(simulation)}
    assert simulation.world.asked("DigestFiles")[0].patterns == ["tests/*"]
    assert (simulation.started, simulation.task.status) == ([SETUP, "qa a"], "completed")
    assert simulation.assignments["qa a"].variables == {
        "workspace_root": "/trees/task",
        "task_branch": f"orchestrator/{TASK_ID}",
        "base_commit": "abc",
    }


@pytest.mark.parametrize(
    "reader",
    [
        step("push", command="git push origin {task_branch}", when="true"),
        step("split", then=[{"type": "spawn_task", "goal": "more"}]),
    ],
)
def test_the_work_is_committed_for_whatever_reads_the_branch(reader):
    simulation = isolated(step("edit"), reader)
    assert "CommitWorktree" not in errands(simulation)

    simulation.play()

    assert errands(simulation)[1] == "CommitWorktree"
    assert errands(simulation).count("CommitWorktree") == 2
    assert len(simulation.payloads("step_prehook_evaluated")) <= 1


def test_nothing_is_pushed_after_a_commit_that_failed():
    push = step("push", command="git push origin {task_branch}")

    simulation = isolated(step("edit"), push, errors={"CommitWorktree": "no"}).play()

    assert (simulation.task.status, simulation.started) == ("failed", ["edit"])


def test_after_a_failed_commit_a_resume_only_commits():
    simulation = isolated(step("edit"), errors={"CommitWorktree": "disk full"}).play()
    assert (simulation.task.status, simulation.concerns) == ("failed", [("task_failed", None)])
    assert "CloseTaskWorktree" not in errands(simulation)

    simulation.world.errors = {}
    simulation.feed(inputs.Start())

    assert (simulation.task.status, simulation.started) == ("completed", ["edit"])
    assert (errands(simulation)[-1], simulation.concerns) == ("CloseTaskWorktree", [])


def test_setup_runs_until_it_has_succeeded_once():
    simulation = isolated(step("edit"), setup="make").play(worktree_setup=3)
    assert "setup failed: exit code 3" in simulation.task.reason

    for code in (1, 0):
        simulation.feed(inputs.Start())
        simulation.play(edit=code)

    assert (simulation.started, simulation.task.status) == (
        [SETUP, SETUP, "edit", "edit"],
        "completed",
    )


def test_a_task_does_not_go_on_as_if_a_worktree_that_was_removed_had_its_work():
    simulation = isolated(step("edit"), step("test")).finish("edit")
    simulation.feed(inputs.Pause())
    simulation.finish("test", -5).world.set_up.clear()

    simulation.feed(inputs.Start())

    assert "was removed while the task was stopped" in simulation.task.reason


def test_items_branch_off_the_work_so_far_and_are_set_up_too():
    options = {"item_isolation": {"strategy": "git_worktree"}, "paths": "a", "setup": "make"}

    simulation = isolated(step("plan", scope="task"), step("x", scope="item"), **options).play()

    assert simulation.started == [SETUP, "plan", f"{SETUP} a", "x a"]
    assert errands(simulation) == [
        *("OpenTaskWorktree", "NoteSetup", "CommitWorktree", "PrepareWorktree", "NoteSetup"),
        *("CommitWorktree", "CommitWorktree", "RemoveWorktrees", "CloseTaskWorktree"),
    ]
