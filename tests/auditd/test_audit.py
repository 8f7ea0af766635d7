import json
import sqlite3

import pytest

from orchestrator_bus.operations.stores import PutEntry
from support.install import Project, resource, wait_for


def test_mutations_are_recorded_with_their_outcome(project, daemon):
    project.workflow({"id": "a", "command": "echo hunter2"})
    created = daemon.json("task", "create", "-p", project.name, "--no-start", "--reason", "为什么")
    refusal = daemon.fails("task", "pause", created["task_id"][:8])
    project.cli("apply", "-f", "-", stdin="not: [yaml")
    project.cli(
        "apply", "--dry-run", "-f", "-", stdin=json.dumps(resource("StepTemplate", "t", prompt="x"))
    )

    records = daemon.json("audit", "list", "-p", project.name)

    assert [
        (r["action"], r["target_type"], r["target_id"], r["status"], r["error_code"])
        for r in records
    ] == [
        ("resource.apply", "resource_manifest", None, "failed", "invalid_argument"),
        ("task.pause", "task", created["task_id"], "failed", "stale_state"),
        ("task.create", "task", created["task_id"], "succeeded", None),
        ("resource.workflow.apply", "workflow", "default", "succeeded", None),
        ("resource.workspace.apply", "workspace", "default", "succeeded", None),
    ]
    assert f"request_id: {records[1]['request_id']}" in refusal
    assert daemon.json("audit", "get", created["request_id"], "-p", project.name) == records[2]
    assert (records[2]["operator_reason"], records[2]["reason_code"]) == (
        "为什么",
        "operator_create",
    )
    assert "hunter2" not in json.dumps(records)


def test_filters(project, daemon):
    project.workflow({"id": "a", "command": "true"})
    project.cli("task", "create", "--step", "none")
    failed, workflow, workspace = daemon.json("audit", "list", "-p", project.name)

    def found(*filters):
        return daemon.json("audit", "list", "-p", project.name, *filters)

    assert (
        found("--status", "failed")
        == found("--from", failed["created_at"])
        == found("-l", 1)
        == [failed]
    )
    assert found("--to", failed["created_at"]) == [workflow, workspace]
    assert found("--target-type", "workflow", "--actor", workflow["actor"]) == [workflow]
    assert "is not a time" in daemon.fails(
        "audit", "list", "-p", project.name, "--from", "yesterday"
    )


@pytest.mark.parametrize(
    ("tampering", "first_bad"),
    [
        ("UPDATE audit_chain SET record = replace(record, 'uid', 'gid') WHERE sequence = 2", 2),
        ("UPDATE audit_chain SET project_id = 'hidden' WHERE sequence = 1", 1),
        ("DELETE FROM audit_chain WHERE sequence = 2", 3),
    ],
)
def test_verify_names_the_first_bad_record(install, tampering, first_bad):
    install.start()
    for _ in range(3):
        install.ok("init")
    assert "intact: 3 record(s)" in install.ok("audit", "verify")

    with sqlite3.connect(install.data.databases / "auditd.db") as database:
        database.execute(tampering)
    done = install.cli("audit", "verify")

    assert done.returncode == 1
    assert f"broken at record {first_bad} (req-" in done.stdout


def test_mutations_go_on_without_auditd_and_it_catches_up(install, tmp_path):
    for service in ("broker", "scheduler"):
        install.spawn("orchestratord", service)
    wait_for(lambda: install.pid("scheduler"))
    Project(install, "p", tmp_path / "work")

    install.spawn("orchestratord", "auditd")
    wait_for(lambda: install.pid("auditd"))

    assert [each["action"] for each in install.json("audit", "list", "-p", "p")] == [
        "resource.workspace.apply"
    ]


def test_each_page_says_how_to_get_the_next(own_project, database_flags):
    project = own_project(*database_flags)
    for number in range(6):
        project.call(PutEntry(store="s", key=str(number), value="v"))
    filters = ("audit", "list", "--action", "store.put", "--status", "succeeded")
    everything = project.install.json(*filters, "-p", "default")

    seen, more = [], []
    for _ in range(3):
        done = project.cli(*filters, "-l", 2, "-o", "json", *more)
        seen, more = seen + json.loads(done.stdout), done.stderr.split()[-2:]
        project.call(PutEntry(store="s", key="later", value="v"))

    assert (len(seen), seen, more) == (6, everything, [])
    assert "is not a cursor" in project.cli(*filters, "--cursor", 999).stderr


def test_a_record_of_another_project_is_pointed_to(project, daemon):
    request = project.call(PutEntry(project=project.name, store="s", key="k", value="v"))

    missed = daemon.fails("audit", "get", request["request_id"], "-p", "default")

    assert f"filed under project {project.name}" in missed
