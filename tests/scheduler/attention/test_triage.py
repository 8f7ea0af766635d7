import hashlib
import re
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from orchestrator_bus import Client, OrchestratorError
from orchestrator_bus.operations.attention import ClaimAttention, ExecuteAction, GetAttention
from orchestrator_bus.operations.tasks import DeleteTask, ResumeTask
from orchestrator_core.times import format_time
from support.install import events, resource, until, wait_for


def failed(project):
    task = project.run({"id": "build", "command": "echo hush >&2; test -e fixed"})["task"]["id"]
    (item,) = project.attention(task=task)
    return task, item


def read(project, item):
    return project.call(GetAttention(attention_item=item["id"]))


def change(project, verb, item, version, *more):
    return project.install.json("attention", verb, item["id"], "--expected-version", version, *more)


def test_a_failure_is_one_item_that_holds_none_of_the_step_s_text(project):
    task, item = failed(project)

    key = f"{project.name}:{task}:{item['task_item_id']}:build:step_failed"
    assert item["id"] == f"attn-{hashlib.sha256(key.encode()).hexdigest()[:20]}"
    assert (item["version"], item["state"], item["severity"]) == (1, "open", "intervention")
    assert item["summary"] == "Step 'build' failed (exit code 1)"
    assert [e["id"] for e in item["actions"]] == ["retry_failed_item", "resume_task", "acknowledge"]
    assert f"{item['id']} resume_task --expected-version 1" in project.install.ok(
        "attention", "get", item["id"][:14]
    )


def test_claim_snooze_wake_and_resolve(project):
    task, item = failed(project)

    claimed = change(project, "claim", item, 1)
    assert (claimed["state"], claimed["version"], [*claimed][-1]) == ("claimed", 2, "request_id")
    assert [each["id"] for each in project.attention(assignee="me")] == [item["id"]]
    assert project.attention(assignee="unassigned") == []
    far = change(project, "snooze", item, 2, "--until", "2099-07-13T09:00:00+02:00")
    assert (far["snoozed_until"], project.attention()) == ("2099-07-13T07:00:00.000Z", [])
    resolved = change(project, "resolve", item, 3, "--reason", "reviewed")
    assert resolved["resolution"] == {"reason": "reviewed", "actor": claimed["assignee"]}
    assert (resolved["assignee"], resolved["actions"]) == (None, [])

    kinds = [each["event_type"] for each in project.info(task)["events"]][-3:]
    assert kinds == ["attention_claimed", "attention_snoozed", "attention_resolved"]
    records = project.install.json("audit", "list", "-p", project.name, "--target-id", item["id"])
    assert [(r["action"], r["reason_code"], r["expected_version"]) for r in records] == [
        ("attention.resolve", "operator_resolve", "3"),
        ("attention.snooze", "operator_snooze", "2"),
        ("attention.claim", "operator_triage", "1"),
    ]


def test_a_snooze_ends_by_itself_even_across_a_restart(own_project, database_flags):
    project = own_project(*database_flags)
    _, item = failed(project)
    change(project, "claim", item, 1)
    change(project, "snooze", item, 2, "--until", format_time(time.time() + 5))

    project.install.kill("scheduler")

    woken = project.next_item()
    assert (woken["state"], woken["version"], woken["assignee"]) == ("open", 4, None)


@pytest.mark.parametrize(
    ("arguments", "code", "words"),
    [
        (["claim", "--expected-version=7"], "stale_state", "at version 1, not 7"),
        (["snooze", "--expected-version=1", "--until=2020-01-01"], "invalid_argument", "future"),
        (["action", "approve_decision", "--expected-version=1"], "invalid_argument", "Use: retry"),
        (
            ["action", "resume_task", "--expected-version=1", '--input={"x": 1}'],
            "invalid_argument",
            "Leave out --input",
        ),
    ],
)
def test_a_refusal_changes_nothing_and_is_in_the_audit_log(project, arguments, code, words):
    task, item = failed(project)

    error = project.install.fails("attention", arguments[0], item["id"], *arguments[1:])

    request_id = re.search(r"request_id: (\S+)", error)[1]
    record = project.install.json("audit", "get", request_id, "-p", project.name)
    assert words in error and (record["status"], record["error_code"]) == ("failed", code)
    assert (read(project, item), project.info(task)["task"]["status"]) == (item, "failed")


@pytest.mark.parametrize("action", ["retry_failed_item", "resume_task"])
def test_an_action_runs_the_task_again_and_a_new_failure_reopens_the_item(project, action):
    task, item = failed(project)

    assert project.act(item, action)["resolution"]["reason"] == f"action:{action}"
    project.wait(task)
    again = read(project, item)
    assert (again["state"], again["occurrence_count"], again["reopen_count"]) == ("open", 2, 1)
    project.write("fixed", "")
    project.act(again, action)

    assert (project.wait(task)["status"], project.attention()) == ("completed", [])
    assert project.install.json(
        "audit", "list", "-p", project.name, "--action", f"attention.execute.{action}"
    )


def test_an_action_that_fails_leaves_the_item_as_it_was(project):
    project.items(2)
    command = f"[ {{rel_path}} != items/0000.md ] && {until('go')}"
    project.workflow({"id": "a", "scope": "item", "command": command})
    item = project.next_item(project.create())

    with pytest.raises(OrchestratorError, match="is running"):
        project.act(item, "retry_failed_item")

    assert read(project, item) == item
    project.write("go", "")


def test_a_recurrence_keeps_its_assignee_and_success_resolves_it(project):
    task, item = failed(project)
    change(project, "claim", item, 1)

    project.call(ResumeTask(task=task))
    project.wait(task)
    again = read(project, item)
    assert (again["state"], again["version"], again["occurrence_count"]) == ("claimed", 3, 2)
    project.write("fixed", "")
    project.call(ResumeTask(task=task))
    project.wait(task)

    assert read(project, item)["resolution"] == {"reason": "condition_cleared", "actor": "system"}


def test_deleting_a_task_resolves_its_items_and_opens_none(project):
    task, item = failed(project)
    project.workflow({"id": "a", "command": f"touch began; {until('never')}"})
    running = project.create()
    wait_for((project.path / "began").exists)

    for each in (task, running):
        project.call(DeleteTask(task=each))

    (kept,) = project.attention(state="all")
    assert (kept["id"], kept["resolution"]["reason"]) == (item["id"], "task_deleted")


@pytest.mark.parametrize("verb", ["claim", "resume"])
def test_one_of_ten_racers_wins(own_project, database_flags, verb):
    project = own_project(*database_flags)
    task, item = failed(project)
    seen = {"attention_item": item["id"], "expected_version": 1}
    request = (
        ClaimAttention(**seen) if verb == "claim" else ExecuteAction(**seen, action="resume_task")
    )

    def race(_):
        with Client(project.install.data.client_socket) as client:
            try:
                return client.call(request)["version"]
            except OrchestratorError as error:
                return error.code

    with ThreadPoolExecutor(10) as pool:
        outcomes = list(pool.map(race, range(10)))

    assert (outcomes.count(2), outcomes.count("stale_state")) == (1, 9)
    assert len(events(project.wait(task), "task_resumed")) == (verb == "resume")


def test_a_repeat_with_the_same_key_gives_the_first_result(project):
    _, item = failed(project)

    first, second = (change(project, "claim", item, 1, "--idempotency-key=k") for _ in range(2))

    assert first == second and read(project, item)["version"] == 2


def test_a_reason_is_masked_in_the_audit_log_too(project):
    project.apply(resource("SecretStore", "keys", data={"KEY": "s3cr3t-value"}))
    _, item = failed(project)

    done = change(project, "resolve", item, 1, "--reason", "leaked s3cr3t-value and token=abc123")

    record = project.install.json("audit", "get", done["request_id"])
    masked = "leaked [REDACTED] and token=[REDACTED]"
    assert (record["operator_reason"], done["resolution"]["reason"]) == (masked, masked)
