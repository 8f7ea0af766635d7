"""An operator's day, command by command. Taking over a session is in tests/sessiond."""

import json
import subprocess

import yaml

from support.install import ROOT, wait_for

SAFE = {"side_effect_class": "workspace_only"}


def test_recovering_a_failed_task(own_project, database_flags):
    project = own_project(*database_flags)
    ok, as_json = project.install.ok, project.install.json
    project.workflow(
        {"id": "plan", "command": "echo plan >> ledger; printf the-plan"},
        {"id": "unit_test", "command": "cat fixed", "behavior": SAFE},
        {"id": "publish", "command": "echo publish {plan_output} >> ledger"},
    )
    follower = project.install.spawn("orchestrator", "attention", "follow", stdout=subprocess.PIPE)
    task = project.create(goal="Ship it")
    item = json.loads(follower.stdout.readline())["item"]["id"]
    project.wait(task)

    assert item in ok("attention", "list", "--project", "default")
    assert "unit_test" in ok("attention", "get", item)
    ok("attention", "claim", item, "--expected-version", "1")
    assert item in ok("attention", "list", "--assignee", "me")

    assert yaml.safe_load(ok("task", "info", task, "-o", "yaml"))["task"]["status"] == "failed"
    assert "unit_test failed" in ok("task", "timeline", task, "--category", "failure", "--follow")
    entries = as_json("task", "timeline", task)["entries"]
    failure = next(each for each in entries if each["category"] == "failure")
    assert "No such file" in ok("task", "evidence", failure["evidence"][0]["uri"])
    assert "the-plan" in ok("task", "logs", task, "--timestamps")

    briefing = yaml.safe_load(ok("handoff", "generate", task, "-o", "yaml"))["briefing"]
    steps = [briefing[key]["summary"]["step_id"] for key in ("last_success", "failure")]
    assert steps == ["plan", "unit_test"]

    project.write("fixed", "")
    boundary = as_json("resume", "boundaries", task)[0]
    assert (boundary["step_id"], boundary["replay_safe"]) == ("unit_test", True)
    assert boundary["id"] in ok("resume", "boundaries", task)
    plan = as_json(
        *("resume", "plan", task, "--boundary", boundary["id"]),
        *("--mode", "restart_from_boundary", "--attention-item", item),
    )
    assert plan["consequence"]["steps_to_run"] == ["unit_test", "publish"]
    done = as_json(
        *("resume", "execute", plan["id"]),
        *("--expected-state-version", plan["expected_state_version"]),
        *("--reason", "The missing file is back", "--idempotency-key", "resume-1"),
    )

    assert project.wait(done["child_task_id"])["status"] == "completed"
    assert project.lines("ledger") == ["plan", "publish the-plan"]
    assert as_json("attention", "list")["items"] == []
    assert as_json("attention", "get", item)["resolution"]["reason"] == "condition_cleared"
    record = as_json("audit", "get", done["request_id"], "--project", "default")
    assert (record["action"], record["status"]) == ("resume.execute", "succeeded")
    report = as_json(
        "metrics", "process", "--project", "default", "--window", "24h", "--bucket", "1h"
    )
    counts = {each["name"]: each["sample_count"] for each in report["metrics"]}
    for name in ("attention_time_to_claim_seconds", "handoff_generation_seconds"):
        assert counts[name] == 1
    assert counts["resume_attempt_total"] == 1
    follower.stdout.close()


def test_deciding_an_approval(own_project):
    project = own_project()
    install = project.install
    project.workflow(
        {"id": "plan", "command": "echo drop the old table"},
        {"id": "review", "builtin": "approval", "approval": {"question": "May I {plan_output}"}},
        {"id": "apply", "command": "echo {review_output} > applied"},
    )
    run = install.spawn("orchestrator", "run")
    (item,) = wait_for(lambda: install.json("attention", "list")["items"])

    assert "May I drop the old table" in install.ok("attention", "get", item["id"])
    assert "May I drop" in install.ok("task", "timeline", item["task_id"])
    assert "has no action" in install.fails(
        "attention", "action", item["id"], "resume_task", "--expected-version", "1"
    )
    done = install.json(
        *("attention", "action", item["id"], "approve_decision", "--expected-version", "1"),
        *("--input", '{"answer": "after the backup"}'),
    )

    assert (run.wait(60), project.lines("applied")) == (0, ["after the backup"])
    assert f"orchestrator attention get {item['id']}" in install.log
    record = install.json("audit", "get", done["request_id"], "--project", "default")
    assert record["action"] == "attention.execute.approve_decision"
    (refused,) = install.json("audit", "list", "--project", "default", "--status", "failed")
    assert refused["action"] == "attention.execute.resume_task"
    resolved = install.json("attention", "list", "--state", "resolved")["items"]
    assert [each["resolution"]["reason"] for each in resolved] == ["action:approve_decision"]


def test_a_failed_session_leads_from_its_item_to_its_transcript(project):
    install = project.install
    task = project.run({"id": "repl", "tty": True, "command": "echo last words; exit 3"})["task"]

    session = project.next_item()["session_id"]
    entries = install.json("task", "timeline", task["id"], "--category", "failure")["entries"]

    uri = f"orchestrator://sessions/{session}"
    assert uri in [each["uri"] for each in entries[0]["evidence"]]
    assert "last words" in install.ok("task", "evidence", uri)


def test_the_example_with_a_question_and_an_approval(install):
    example = ROOT / "examples/approval.yaml"
    run = install.start().spawn("orchestrator", "run", "-f", example, "--goal", "it's notes")
    asked = []

    for answer in ("users", "Well done"):
        (item,) = wait_for(lambda: install.json("attention", "list")["items"])
        asked.append(item["requested_decision"])
        decide = ("approve_decision", "--expected-version=1", "--answer", answer)
        install.ok("attention", "action", item["id"], *decide)

    assert asked == ["Who will read it's notes?", "Publish this? it's notes, for users"]
    assert run.wait(60) == 0 and "Published it's notes, for users. Well done" in install.log
