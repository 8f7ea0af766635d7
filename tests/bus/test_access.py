"""Who may call what. Operations are found from their declarations, so a new one is covered."""

import json
import sqlite3
from contextlib import closing
from fnmatch import fnmatch

from orchestrator_bus import Client, Code, operations
from orchestrator_bus.access import ROLES, Access
from orchestrator_bus.local_role import LocalRole
from orchestrator_bus.operations.audit import GetAudit
from orchestrator_bus.operations.debug import Inspect
from orchestrator_bus.operations.resources import ApplyManifest, DeleteResource
from orchestrator_bus.operations.secrets import SetSecret
from orchestrator_bus.operations.stores import PutEntry
from orchestrator_bus.operations.tasks import ListTasks, RetryItem, StartTask
from support.examples import example
from support.install import Project, resource, until, wait_for
from support.resources import refusal

DECLARED = operations.load_all()
FOR_CLIENTS = {n: o.declaration for n, o in DECLARED.items() if o.declaration.access in ROLES}

# Any other mutation needs `operator`, and any other read `read_only`.
EXCEPTIONS = {
    Access.ADMIN: ["secret_key.rotate", "secret_key.revoke", "secret_key.bootstrap"],
    Access.OPERATOR: ["daemon.debug", "event.preview_cleanup", "session.heartbeat", "task.bundle"],
    Access.READ_ONLY: ["session.reader_*"],
}
TARGETS = {
    "attention_item": ["attention.*"],
    "task": ["task.*", "handoff.generate", "resume.plan"],
    "resume_plan": ["resume.execute"],
    "session": ["session.*"],
    "resource_manifest": ["resource.apply"],
    "resource": ["resource.delete"],
    "secret_store": ["secret_store.set"],
    "agent": ["agent.*"],
    "store": ["store.*"],
    "secret_key": ["secret_key.*"],
    "daemon": ["daemon.*", "db.*", "event.cleanup", "metrics.*"],
}


def row_of(table, name):
    return next((key for key, names in table.items() if any(fnmatch(name, n) for n in names)), None)


def test_each_operation_asks_for_its_documented_role_and_has_its_target_type():
    for name, declared in FOR_CLIENTS.items():
        usual = Access.OPERATOR if declared.target else Access.READ_ONLY
        assert declared.access == (row_of(EXCEPTIONS, name) or usual), name
        assert declared.target in (None, row_of(TARGETS, name)), name


def test_a_step_never_changes_resources_or_decides_for_a_person():
    mutations = {name for name, each in FOR_CLIENTS.items() if each.for_runs and each.target}

    assert mutations - {"attention.ask"} == {
        *("store.put", "store.delete", "store.prune", "task.create", "task.start")
    }


def stored(install, apart_from):
    """Every row of every service but the audit log's, and those of a task that is running."""
    rows = set()
    for file in install.data.databases.glob("*.db"):
        with closing(sqlite3.connect(file)) as database:
            for (table,) in database.execute("SELECT name FROM sqlite_master WHERE type = 'table'"):
                if not table.endswith(("_outbox", "audit_chain")):
                    found = database.execute(f"SELECT '{table}', * FROM {table}")
                    rows |= {row for row in found if apart_from not in row}
    return rows


def test_every_operation_refuses_each_lower_role_and_records_that(own_project, monkeypatch):
    project = own_project()
    install = project.install
    project.agent("true", name="a")  # Examples name everything `a`.
    project.apply(resource("SecretStore", "a", data={"a": "old"}))
    project.call(PutEntry(store="a", key="a", value="old"))
    project.workflow({"id": "a", "command": f"env > e; mv e env; {until('never')}"})
    task = project.create()
    for line in wait_for(lambda: project.lines("env")):
        if line.startswith("ORCHESTRATOR_"):
            monkeypatch.setenv(*line.split("=", 1))
    before = stored(install, task)

    with Client() as step:
        for rank, role in enumerate(ROLES):
            LocalRole(install.data.control_plane).set(role)
            for name, operation in DECLARED.items():
                declared = operation.declaration
                is_too_low = declared.access not in ROLES[: rank + 1]
                callers = {"uid": install.client} if is_too_low else {}
                if is_too_low or not declared.for_runs:
                    callers["run"] = step
                for actor, client in callers.items():
                    denial = refusal(client.call, example(operation))

                    assert denial.code == Code.AUTHORIZATION_DENIED and denial.remedy, (name, role)
                    record = project.call(GetAudit(request_id=denial.request_id))
                    assert (record["status"], record["error_code"]) == ("denied", denial.code)
                    assert record["actor"].startswith(actor)
                    assert declared.target or record["action"] == name

        # This one is refused by its handler, and not for its declaration.
        stray = refusal(step.call, ListTasks(project="other"))
        assert project.call(GetAudit(request_id=stray.request_id))["status"] == "denied"

    assert stored(install, task) == before
    assert project.info(task)["task"]["status"] == "running"


def test_a_denial_is_filed_as_its_success_would_be(install, tmp_path):
    project = Project(install.start(), "p", tmp_path / "work")
    done = project.run("false")
    task, item = done["task"]["id"], done["items"][0]["id"]
    store = resource("EnvStore", "e", data={"A": "b"})
    store["metadata"]["project"] = "q"
    LocalRole(install.data.control_plane).set(Access.READ_ONLY)

    def filed(request):
        record = project.call(GetAudit(request_id=refusal(project.call, request).request_id))
        return [record[key] for key in ("project_id", "action", "target_type", "target_id")]

    assert filed(RetryItem(item=item[:8])) == ["p", "task.retry", "task", task]
    assert filed(StartTask()) == ["p", "task.start", "task", task]
    assert filed(Inspect(project="p")) == ["p", "daemon.debug", "daemon", None]
    assert filed(ApplyManifest(manifest=json.dumps(store).encode())) == [
        *("q", "resource.env_store.apply", "env_store", "e")
    ]
    assert filed(DeleteResource(resource="ws/default", project="p")) == [
        *("p", "resource.workspace.delete", "workspace", "default")
    ]
    assert filed(SetSecret(secret_store="s", key="K", value="v", project="p")) == [
        *("p", "resource.secret_store.apply", "secret_store", "s")
    ]
