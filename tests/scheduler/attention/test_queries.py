import json
import subprocess

import pytest

from orchestrator_bus.operations.attention import ClaimAttention, FollowAttention, ListAttention
from support.history import History
from support.install import resource, wait_for

UNSURE = {"id": "guess", "command": """echo '{"confidence": 0.1}'"""}


def deltas(project, cursor, **filters):
    request = FollowAttention(project=project.name, cursor=cursor, wait_secs=0, **filters)
    return project.call(request)["deltas"]


def test_the_order_the_filters_and_the_pages(own_project, database_flags):
    project = own_project(*database_flags)
    tasks = [project.run(each)["task"]["id"] for each in ("false", "false", UNSURE, "false")]
    mine = project.next_item(tasks[0])
    project.call(ClaimAttention(attention_item=mine["id"], expected_version=1))

    def listed(**filters):
        return [tasks.index(each["task_id"]) for each in project.attention(**filters)]

    assert listed() == [0, 3, 1, 2]
    assert listed(severity="attention") == listed(kind="low_confidence") == [2]
    assert listed(state="open", limit=2) == listed(cursor=1, limit=2) == [3, 1]
    assert listed(task=tasks[1][:8]) == [1]
    done = project.cli("attention", "list", "--limit=3", "-o", "json")
    assert "--cursor 3" in done.stderr and [*json.loads(done.stdout)] == [
        "items",
        "latest_change_id",
    ]
    assert project.cli("attention", "list", "--cursor=3").stderr == ""


def test_past_ten_items_of_a_step_the_rest_are_counted(project):
    project.items(25)

    project.run({"id": "a", "scope": "item", "command": "false"}, spec={"max_parallel": 4})

    found = sorted((bool(e["task_item_id"]), e["occurrence_count"]) for e in project.attention())
    assert found == [(False, 15)] + [(True, 1)] * 10


def test_following_from_a_list_misses_nothing_across_restarts(own_project, database_flags):
    project = own_project(*database_flags)
    install = project.install
    project.run("false")
    latest = install.json("attention", "list")["latest_change_id"]
    task = project.run("false")["task"]["id"]
    argv = ("orchestrator", "attention", "follow", "--after", str(latest))
    follower = install.spawn(*argv, stdout=subprocess.PIPE)

    opened = json.loads(follower.stdout.readline())
    for victim in ("scheduler", "broker"):
        install.kill(victim)
    project.act(opened["item"], "acknowledge")
    removed = json.loads(follower.stdout.readline())

    item_id = opened["item"]["id"]
    assert (opened["kind"], opened["change_id"]) == ("upsert", latest + 1)
    assert opened["notification"] == {
        "dedupe_key": f"{item_id}:1",
        "title": "A step failed",
        "severity": "intervention",
        "process_id": task,
        "deep_link": f"#/attention/{item_id}",
    }
    assert (removed["kind"], removed["change_id"]) == ("remove", latest + 2)
    assert removed["notification"] is None
    follower.stdout.close()


def test_a_delta_has_the_item_as_it_is_now(project):
    start = project.call(ListAttention())["latest_change_id"]
    project.run(UNSURE)
    project.act(project.next_item(), "acknowledge")

    assert [each["kind"] for each in deltas(project, start)] == ["remove", "remove"]
    both = deltas(project, start, state="all")
    assert [(e["kind"], e["item"]["version"], e["notification"]) for e in both] == [
        ("upsert", 2, None)
    ] * 2
    assert deltas(project, 10**12)[0]["kind"] == "reset_required"


def test_retention_spares_what_is_unresolved_and_resets_old_cursors(install, database_url):
    history = History(install, database_url).start()
    troubled, settled = (history.task("false", days_ago=9) for _ in range(2))
    history.project.act(history.project.next_item(settled), "acknowledge")
    history.sql("UPDATE attention_items SET resolved_at = resolved_at - :n", None, 91 * 86_400)

    history.restart("--task-retention-days=1")
    wait_for(history.swept)

    assert [each["id"] for each in install.json("task", "list")] == [troubled]
    assert [each["task_id"] for each in history.project.attention(state="all")] == [troubled]
    assert [(e["kind"], e["change_id"]) for e in deltas(history.project, 1)] == [
        ("reset_required", 3)
    ]
    history.task("false")
    assert [each["change_id"] for each in deltas(history.project, 3)] == [4]


def switch(project, is_on):
    project.apply(resource("RuntimePolicy", "inbox", attention_inbox_enabled=is_on))


def test_a_closed_inbox_opens_nothing_and_then_says_what_it_missed(project):
    project.run("false")
    kept = project.next_item()
    switch(project, False)
    missed = project.run("false")
    project.workflow({"id": "gate", "builtin": "approval"})
    waiting = project.create()
    wait_for(lambda: "person" in str(project.info(waiting)["task"]["waiting_for"]))

    assert project.attention(state="all") == deltas(project, 0) == []
    assert "attention_inbox_enabled is off" in project.cli("attention", "list").stderr
    for verb in (["get"], ["claim", "--expected-version=1"]):
        assert "[policy_denied]" in project.install.fails("attention", *verb, kept["id"])
    switch(project, True)

    found = {each["kind"]: each for each in project.attention()}
    assert [*found] == ["approval_required", "step_failed", "inbox_projection_gap"]
    assert found["step_failed"] == kept
    assert found["inbox_projection_gap"]["summary"].endswith(str(missed["events"][-1]["id"]))


@pytest.mark.parametrize("cure", ["uncordon", "apply"])
def test_a_quarantined_agent_that_steps_wait_for_is_one_item(project, cure):
    project.allow_tasks(3)
    project.agent("[ -e fixed ] || kill -9 $$", health_policy={"disease_threshold": 1})
    project.run({"id": "work"})
    assert project.attention(kind="agent_unavailable") == []
    tasks = [project.create() for _ in range(2)]
    for task in tasks:
        wait_for(lambda task=task: "quarantined" in str(project.info(task)["task"]["waiting_for"]))

    (item,) = project.attention(kind="agent_unavailable")
    assert (item["task_id"], item["occurrence_count"]) == (None, 1)
    project.write("fixed", "")
    project.agent("true") if cure == "apply" else project.cli("agent", "uncordon", "agent")

    assert [project.wait(task)["status"] for task in tasks] == ["completed"] * 2
    assert project.attention(kind="agent_unavailable") == []


def test_the_item_that_many_share_goes_when_their_step_no_longer_fails(project):
    project.items(12)
    first = {"id": "a", "scope": "item", "command": "test -e fixed"}
    task = project.run(first, {"id": "b", "command": "false"})["task"]["id"]
    project.write("fixed", "")

    project.install.ok("task", "resume", task)
    project.wait(task)

    assert [each["step_id"] for each in project.attention()] == ["b"]
