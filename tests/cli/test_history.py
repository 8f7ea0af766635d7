"""`task timeline`, `task evidence`, `task trace` and `handoff`, as a user runs them."""

import json
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
import yaml

from orchestrator_bus import Client, OrchestratorError
from orchestrator_bus.operations.history import (
    GenerateHandoff,
    GetHandoff,
    GetTimeline,
    OpenEvidence,
)
from orchestrator_core.runtime.records import canonical_hash
from support.history import History
from support.install import resource, until, wait_for

REPORT = {
    "artifacts": [{"kind": "code_change", "files": ["login.py"]}],
    "decisions": ["Use sessions; password=abc123"],
}
STEPS = (
    {"id": "implement", "required_capability": "work"},
    {"id": "unit_test", "command": r"echo ran; printf '\033[31mboom\n' >&2; exit 3"},
)


def failed_task(project):
    project.write("report.json", json.dumps(REPORT))
    project.agent("cat report.json")
    return project.run(*STEPS, goal="Add a login page")["task"]["id"]


def refusal(project, request):
    with pytest.raises(OrchestratorError) as raised:
        project.call(request)
    return raised.value.code


def test_from_a_failure_to_its_evidence_and_a_handoff(install, database_url):
    history = History(install, database_url).start()
    task = failed_task(history.project)

    table = install.ok("task", "timeline", task)
    assert re.search(r"^Last success: +implement by agent: took", table, re.M)
    assert re.search(r"^First failure: +unit_test failed: exit code 3$", table, re.M)
    command = re.search(r"^Evidence: +orchestrator (.*)", table, re.M)[1].split()
    opened = install.ok(*command)
    assert "exit_code:      3\n" in opened and "\nran\n" in opened and "\x1b" not in opened
    assert install.ok(*command[:-1], f"{command[-1]}/stderr") == "boom\n"
    [done] = install.json("task", "timeline", task, "--category", "step")["entries"]
    artifact = install.ok("task", "evidence", done["evidence"][-1]["uri"])
    assert json.loads(artifact) == REPORT["artifacts"][0]

    made = yaml.safe_load(install.ok("handoff", "generate", task, "-o", "yaml"))
    briefing, request = made["briefing"], made.pop("request_id")
    assert briefing["changed_files"] == ["login.py"]
    assert briefing["decisions"] == ["Use sessions; password=[REDACTED]"]
    assert briefing["failure"]["summary"]["step_id"] == "unit_test"
    hashed = {"task_id": task, "cursor": made["source_event_cursor"], "projection_version": 1}
    assert made["content_hash"] == canonical_hash(hashed | {"briefing": briefing})
    assert install.json("handoff", "get", made["id"]) == made
    record = install.json("audit", "get", request)
    assert [record[key] for key in ("action", "reason_code", "result_type", "result_id")] == [
        *("handoff.generate", "operator_handoff", "handoff", made["id"])
    ]

    trace = json.loads(install.ok("task", "trace", task, "--json"))
    assert trace == install.json("task", "trace", task, "--verbose")
    assert [each["exit_code"] for each in trace["cycles"][0]["steps"]] == [0, 3]
    assert [each["rule"] for each in trace["anomalies"]] == ["nonzero_exit"]
    assert re.search(r"^1 +unit_test +1 +1 +0 +builtin", install.ok("task", "trace", task), re.M)
    assert "--json" not in install.ok("task", "trace", "--help")

    install.ok("event", "cleanup", "--older-than", "0")
    install.ok("db", "cleanup", "--older-than", "0")
    pruned = install.json("task", "timeline", task)
    assert pruned["history_pruned"] and [e["category"] for e in pruned["entries"]] == ["goal"]
    trace = install.json("task", "trace", task)
    assert trace["history_pruned"] and [e["rule"] for e in trace["anomalies"]] == ["nonzero_exit"]
    assert "The log has expired" in install.cli(*command).stderr
    assert "were removed" in install.fails("handoff", "generate", task)
    assert "Add a login page" in install.ok("handoff", "get", made["id"])

    install.ok("task", "delete", task, "--force")
    assert history.count("handoffs", task) == 0
    history.engine.dispose()


def test_a_restart_under_a_running_task_is_traced(own_project):
    project = own_project()
    install, earlier = project.install, project.run("true")["task"]["id"]
    project.workflow({"id": "a", "command": until("go")})
    task = project.create()
    wait_for(lambda: project.info(task)["runs"])
    assert [e["id"] for e in install.json("task", "list", "--status", "running")] == [task]
    assert [e["id"] for e in install.json("task", "list", "--status", "completed")] == [earlier]

    install.kill("scheduler")
    project.write("go", "")
    project.wait(task)

    [anomaly] = install.json("task", "trace", task)["anomalies"]
    assert anomaly["rule"] == "incarnation_boundary"
    assert "No anomalies" in install.ok("task", "trace", earlier)


def test_following_sends_a_step_as_running_and_then_as_finished(project):
    project.workflow({"id": "a", "command": until("go") + "; false"})
    task, install = project.create(), project.install
    follower = install.spawn(
        "orchestrator", "task", "timeline", task, "-f", "-o", "json", stdout=subprocess.PIPE
    )
    changes = map(json.loads, follower.stdout)
    running = next(each["entry"] for each in changes if each["entry"]["status"] == "running")

    project.write("go", "")

    later = [each["entry"] for each in changes]
    assert follower.wait() == 0
    assert [each["status"] for each in later if each["id"] == running["id"]] == ["failed"]
    assert later[-1]["title"] == "Task failed"
    failures = install.ok("task", "timeline", task, "--category", "failure", "--follow")
    assert re.findall(r"Z +(\w+)", failures) == ["failure", "failure"]


def test_the_hint_leads_to_the_next_page_and_a_cursor_fits_nothing_else(project):
    task, other = (project.run("true", "true")["task"]["id"] for _ in range(2))
    install = project.install
    first = install.cli("task", "timeline", task, "--category", "step", "-l", "1")
    hinted = first.stderr.partition("There is more: orchestrator ")[2].split()

    assert [each["title"] for each in install.json(*hinted)["entries"]] == ["s1"]
    for request in (
        GetTimeline(task=other, categories=["step"], cursor=hinted[-1]),
        GetTimeline(task=task, cursor=hinted[-1]),
        GetTimeline(task=task, cursor="42"),
        GetTimeline(task=task, categories=["nonsense"]),
        GetTimeline(task=task, limit=201),
    ):
        assert refusal(project, request) == "invalid_argument"


def test_evidence_is_the_last_64_kib_with_even_later_secrets_hidden(project):
    details = project.run("seq 100000; echo sesame-sesame")
    uri = f"orchestrator://runs/{details['runs'][0]['id']}"
    project.apply(resource("SecretStore", "keys", data={"KEY": "sesame-sesame"}))

    opened = project.call(OpenEvidence(uri=f"{uri}/stdout"))

    assert opened["truncated"] and len(opened["text"]) == 64 * 1024
    assert opened["text"].endswith("\n100000\n[REDACTED]\n")
    assert "sesame" not in json.dumps(opened)
    for missing in (f"{uri}/artifacts/0", uri[:-3] + "fff", uri[:-36] + "0" * 8 + uri[-28:]):
        assert refusal(project, OpenEvidence(uri=missing)) == "not_found"
    for malformed in (f"{uri}/../x", "notes.txt", ""):
        assert refusal(project, OpenEvidence(uri=malformed)) == "invalid_argument"


def test_a_checkpoint_is_evidence_too(project):
    project.write("file", "text")
    project.commit_all()
    task = project.run("true", spec={"safety": {"checkpoint_strategy": "git_tag"}})["task"]["id"]
    [entry] = project.call(GetTimeline(task=task, categories=["recovery"]))["entries"]

    opened = project.call(OpenEvidence(uri=entry["evidence"][0]["uri"]))

    assert opened["details"]["ref"] == entry["checkpoint_id"]
    assert project.git("rev-parse", "--verify", entry["checkpoint_id"])


def test_one_cursor_gives_one_handoff_whatever_happens_later(project):
    task, install = failed_task(project), project.install

    def generate(_):
        with Client(install.data.client_socket) as client:
            return client.call(GenerateHandoff(task=task))["id"]

    with ThreadPoolExecutor(5) as pool:
        [made] = set(pool.map(generate, range(5)))
    first = project.call(GetHandoff(id=made))
    cursor = first["source_event_cursor"]
    assert cursor == project.info(task)["events"][-1]["id"]
    install.ok("task", "resume", task)
    project.wait(task)

    again = install.json("handoff", "generate", task, "--cursor", str(cursor))
    assert again.popitem()[0] == "request_id" and again == first
    assert generate(None) != made
    at_first = install.json("handoff", "generate", task, "--cursor", "0")["briefing"]
    assert (at_first["current_state"]["status"], at_first["failure"]) == ("created", None)
    for wrong in (-1, 2**40, 2**63):
        assert refusal(project, GenerateHandoff(task=task, cursor=wrong)) == "invalid_argument"


def test_the_policy_can_forbid_new_handoffs(project):
    task, install = project.run("true")["task"]["id"], project.install
    made = project.call(GenerateHandoff(task=task))
    project.apply(resource("RuntimePolicy", "default", handoff_enabled=False))

    error = install.fails("handoff", "generate", task)

    assert f"handoff_enabled is off in project {project.name}" in error
    record = install.json("audit", "get", re.search(r"request_id: (\S+)", error)[1])
    assert (record["status"], record["project_id"]) == ("denied", project.name)
    assert install.json("handoff", "get", made["id"])["content_hash"] == made["content_hash"]
    assert "handoff not found" in install.fails("handoff", "get", "hnd-0")
