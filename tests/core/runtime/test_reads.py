from orchestrator_bus import Client
from orchestrator_bus.operations.audit import ListAudit
from orchestrator_bus.operations.tasks import FollowTask
from support.install import until, wait_for


def audit_all_reads(install, value):
    install.data.control_plane.mkdir(exist_ok=True)
    file = install.data.control_plane / "uds-policy.yaml"
    file.write_text(f"max_role: operator\naudit_all_reads: {value}")


def reads(project, name):
    records = project.call(ListAudit(project=name))["records"]
    found = (r for r in reversed(records) if r["reason_code"] == "read")
    return [(r["action"], r["target_id"], r["status"]) for r in found]


def test_reads_are_recorded_while_the_policy_file_says_so(own_project, database_flags):
    project = own_project(*database_flags)
    install, task = project.install, project.run("true")["task"]["id"]

    audit_all_reads(install, "true")
    install.ok("task", "info", task[:8])
    install.ok("task", "info", task[:8])
    install.fails("store", "get", "notes", "missing")
    install.ok("audit", "list", "-p", "default")
    install.ok("service", "list")
    audit_all_reads(install, "false")
    install.ok("task", "info", task)

    assert reads(project, "default") == [
        ("task.info", task, "succeeded"),
        ("task.info", task, "succeeded"),
        ("store.get", None, "failed"),
        ("audit.list", None, "succeeded"),
    ]
    assert wait_for(lambda: reads(project, "_system")) == [("service.list", None, "succeeded")]
    assert "intact" in install.ok("audit", "verify")


def test_a_stream_is_one_read_however_many_pages_it_has(own_project):
    project = own_project()
    project.workflow({"id": "a", "command": until("go")})
    task = project.create()
    audit_all_reads(project.install, "true")

    with Client(project.install.data.client_socket) as client:
        for number, _ in enumerate(client.stream(FollowTask(task=task, wait_secs=0.01))):
            if number == 10:
                project.write("go", "")

    assert number > 10
    assert reads(project, "default") == [("task.follow", task, "succeeded")]
