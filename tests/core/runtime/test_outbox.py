"""The audit modes, and what is recorded of a request that is not valid."""

import json

import msgpack
import pytest

from orchestrator_bus.operations.audit import GetAudit, ListAudit
from orchestrator_bus.operations.stores import GetEntry, ListEntries, PutEntry
from support.install import Project, resource
from support.resources import refusal
from support.wire import exchange, head

ENFORCED = resource("RuntimePolicy", "audit", action_audit_mode="enforced")


def send(project, op, body, **header):
    """The error's code or None, and the request's record."""
    kind, reply = exchange(
        project.install.data.client_socket, head(op, **header), msgpack.packb(body)
    )
    record = project.call(GetAudit(request_id=reply["request_id"]))
    return reply["code"] if kind == "error" else None, record


def put(project, **header):
    entry = {"project": project.name, "store": "s", "key": "k", "value": "v"}
    return send(project, "store.put", entry, **header)


def test_a_request_without_an_envelope_is_recorded_as_a_legacy_client_s(project):
    code, record = put(project, id=project.name)

    assert (code, record["reason_code"]) == (None, "legacy_client")
    assert record["idempotency_key"] == f"legacy:{project.name}"


def test_the_enforced_mode_needs_a_key_and_a_reason_code(project):
    project.apply(ENFORCED)

    for lacking in (
        {},
        {"key": "k"},
        {"reason_code": "deploy"},
        {"reason_code": "lease_heartbeat"},
        {"key": "k", "reason_code": "legacy_client"},
    ):
        code, record = put(project, **lacking)
        assert (code, record["status"], record["error_code"]) == (
            *("invalid_argument", "failed", "invalid_argument"),
        )
    assert project.call(ListEntries(store="s", project=project.name))["entries"] == []

    assert put(project, key="k", reason_code="deploy")[1]["status"] == "succeeded"
    assert project.cli("store", "put", "s", "k", "w").returncode == 0


def test_the_mode_is_that_of_the_project_that_is_written_to(project):
    project.workflow({"id": "a", "command": "true"})
    task = project.create(start=False)
    project.apply(ENFORCED)
    ours, other = (resource("EnvStore", "e", data={"A": "b"}) for _ in range(2))
    ours["metadata"]["project"], other["metadata"]["project"] = project.name, f"{project.name}-2"

    def apply(*documents):
        return send(project, "resource.apply", {"manifest": json.dumps(documents).encode()})[0]

    assert apply(ours) == apply(other, ours) == "invalid_argument"
    assert apply(other) is None
    assert send(project, "task.start", {"task": task})[0] == "invalid_argument"
    doomed = {"resource": f"project/{project.name}"}
    assert send(project, "resource.delete", doomed)[0] == "invalid_argument"


def test_a_project_cannot_loosen_what_the_system_enforces(own_project, database_flags, tmp_path):
    project = own_project("--uds-max-role=admin", *database_flags)
    project.install.ok("apply", "-p", "_system", "-f", "-", stdin=json.dumps(ENFORCED))
    project.apply(resource("RuntimePolicy", "loose", action_audit_mode="compatibility"))

    assert put(project)[0] == put(Project(project.install, "p", tmp_path / "p"))[0]
    assert put(project)[0] == "invalid_argument"
    assert put(project, key="a\0", reason_code="b\0")[1]["status"] == "failed"


def test_invalid_arguments_are_recorded_and_the_role_comes_first(project):
    entry = {"project": project.name, "store": "s", "key": 1, "value": "hunter2"}

    code, record = send(project, "store.put", entry)

    assert (code, record["status"]) == ("invalid_argument", "failed")
    assert (record["project_id"], record["target_id"]) == (project.name, "s")
    assert "hunter2" not in json.dumps(record)
    for body in ([], {"task": 1}, {"task": "a", "more": {b"x": [1.5]}}):
        assert send(project, "task.pause", body)[1]["error_code"] == "invalid_argument"
    code, record = send(project, "secret_key.revoke", {"force": "yes"})
    assert (code, record["status"]) == ("authorization_denied", "denied")


@pytest.mark.parametrize(
    ("reason", "status"), [("为" * 166 + "ab", "succeeded"), ("为" * 167, "failed")]
)
def test_a_reason_has_at_most_500_bytes(project, reason, status):
    _, record = put(project, reason=reason)

    assert record["status"] == status
    assert record["operator_reason"] == reason[: 168 if status == "succeeded" else 166]


def test_any_write_to_the_system_project_needs_admin(daemon):
    for command in ("store put s k v", "agent cordon a", "task create", "metrics rebuild"):
        assert "needs the role admin" in daemon.fails(*command.split(), "-p", "_system")


def test_a_program_may_give_its_own_reason_code(project):
    project.call(PutEntry(project=project.name, store="s", key="k", value="v"), reason_code="ci")

    assert project.call(ListAudit(project=project.name))["records"][0]["reason_code"] == "ci"


def test_an_error_has_a_request_id_only_if_it_can_be_looked_up(project):
    assert refusal(project.call, GetEntry(store="s", key="no")).request_id is None
    assert "request_id" not in project.install.fails("task", "info", "nothing")
    assert "request_id: req-" in project.install.fails("task", "pause", "nothing")
