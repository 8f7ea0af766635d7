"""Tasks and items that a step's output brings about."""

import json

import pytest

from orchestrator_bus.operations.tasks import ListTasks
from support.install import events, resource, statuses, wait_for


def printing(value, var, *actions):
    behavior = {"captures": [{"var": var, "source": "stdout"}], "post_actions": actions}
    return {
        "id": "plan",
        "scope": "task",
        "command": f"echo '{json.dumps(value)}'",
        "behavior": behavior,
    }


def descendants(project):
    """Once they have all ended, oldest first."""

    def ended():
        tasks = project.call(ListTasks(project=project.name))["tasks"]
        return all(each["status"] in ("completed", "failed") for each in tasks) and tasks

    return wait_for(ended)[::-1][1:]


@pytest.fixture
def with_child(project):
    project.apply(
        resource("Workflow", "child", steps=[{"id": "a", "command": "echo {goal} >>goals"}])
    )
    return project


def test_spawn_task(with_child):
    spawn = {"type": "spawn_task", "goal": "verify {goal}", "workflow": "child"}
    parent = with_child.run(printing("", "unused", spawn), goal="it; $(rm x)")
    [child] = descendants(with_child)

    assert with_child.lines("goals") == ["verify it; $(rm x)"]
    assert (
        child["parent_task_id"],
        child["spawn_reason"],
        child["spawn_depth"],
        child["name"],
    ) == (
        parent["task"]["id"],
        "spawn_task",
        1,
        "spawn:verify it; $(rm x)",
    )


def test_spawn_tasks_within_its_limits(with_child):
    spawn = {
        "type": "spawn_tasks",
        "from_var": "task_list",
        "json_path": "$.goals",
        "mapping": {"goal": "$.description"},
        "workflow": "child",
    }
    goals = {"goals": [{"description": name} for name in "abc"]}
    safety = {"max_spawned_tasks": 2, "max_spawn_depth": 3, "spawn_cooldown_seconds": 1}
    parent = with_child.run(printing(goals, "task_list", spawn), spec={"safety": safety})
    first, second = descendants(with_child)

    assert with_child.lines("goals") == ["a", "b"]
    assert events(parent, "tasks_spawned") == [{"child_task_ids": [first["id"], second["id"]]}]
    assert events(parent, "spawn_rejected") == [{"reason": "max_spawned_tasks", "limit": 2}]
    assert first["created_at"][:19] < second["created_at"][:19]


def test_a_child_cannot_loosen_its_parent_s_limit_on_depth(project):
    again = printing("", "unused", {"type": "spawn_task", "goal": "again", "workflow": "endless"})
    project.apply(resource("Workflow", "endless", steps=[again], safety={"max_spawn_depth": 99}))
    project.run(again, spec={"safety": {"max_spawn_depth": 2}})

    assert [each["spawn_depth"] for each in descendants(project)] == [1, 2]


def test_a_child_that_cannot_be_created_fails_its_parent(project):
    details = project.run(
        printing("", "unused", {"type": "spawn_task", "goal": "x", "workflow": "typo"})
    )

    assert "workflow not found: typo" in details["task"]["reason"]


@pytest.mark.parametrize(
    ("strategy", "kept"), [("weighted", "bcd"), ("max", "bcd"), ("min", "abc"), ("threshold", "cd")]
)
def test_generated_items_compete(project, strategy, kept):
    scores = {"a": 0.1, "b": 0.5, "c": 0.7, "d": 0.9}
    for name, score in scores.items():
        project.write(name, json.dumps({"confidence": score, "quality_score": score}))
    config = {
        "strategy": strategy,
        "metric_key": "quality_score",
        "top_k": 3,
        "threshold": 0.7,
        "weights": {"confidence": 0.4, "quality_score": 0.6},
        "store_result": {"namespace": "contests", "key": "latest"},
    }
    details = project.run(
        printing([*scores], "candidates", {"type": "generate_items", "from_var": "candidates"}),
        {"id": "attempt", "scope": "item", "command": "cat {rel_path}"},
        {
            "id": "select_best",
            "scope": "task",
            "builtin": "item_select",
            "item_select_config": config,
        },
    )

    expected = ["qa_passed" if name in kept else "eliminated" for name in scores]
    assert statuses(details) == ("completed", ["replaced", *expected])
    stored = json.loads(project.cli("store", "get", "contests", "latest").stdout)
    assert stored["winner_id"] == events(details, "item_selected")[0]["winner"]
