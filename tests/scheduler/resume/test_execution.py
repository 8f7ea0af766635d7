import json
import re
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from orchestrator_bus import Client, OrchestratorError
from orchestrator_bus.operations.audit import GetAudit
from orchestrator_bus.operations.resume import ExecuteResume, ListBoundaries, PlanResume
from orchestrator_bus.operations.tasks import DeleteTask, ListTasks, PauseTask, ResumeTask
from support.history import History
from support.install import Project, events, resource, statuses, until, wait_for

RESTART = "restart_from_boundary"
SAFE = {"side_effect_class": "workspace_only"}
REASON = "Reviewed failure evidence and selected a replay-safe boundary"


def failed_task(project, **behavior):
    """Its second step fails until `mend`. It logs outside the workspace, for `ran`."""
    capture = {"captures": [{"var": "made", "source": "stdout"}]}
    details = project.run(
        {"id": "build", "command": "echo build >>../ran; echo v1", "behavior": capture},
        {
            "id": "test",
            "command": "echo test {made} >>../ran; [ -e ../mended ]",
            "behavior": behavior,
        },
        name="nightly",
    )
    assert details["status"] == "failed"
    return details["task"]["id"]


def mend(project):
    (project.path / "../mended").touch()


def ran(project):
    return project.lines("../ran")


def plan(project, task, mode=RESTART, at=0, **fields):
    boundary = project.call(ListBoundaries(task=task))["boundaries"][at]
    return project.call(PlanResume(task=task, boundary=boundary["id"], mode=mode, **fields))


def execute(call, made, key=None, **fields):
    fields = {"expected_version": made["expected_state_version"], **fields}
    request = ExecuteResume(resume_plan=made["id"], **fields)
    return call(request, reason="Reviewed", idempotency_key=key)


def refused(project, made, **fields):
    """The refusal's text. It must have changed nothing, and be on record in the project."""

    def everything():
        return project.info(made["task_id"]), project.call(ListTasks(project=project.name))

    before = everything()
    with pytest.raises(OrchestratorError) as caught:
        execute(project.call, made, **fields)
    error = caught.value
    record = project.call(GetAudit(request_id=error.request_id, project=project.name))
    assert (record["action"], record["target_id"]) == ("resume.execute", made["id"])
    assert error.remedy and everything() == before
    return f"{record['status']} {record['error_code']}: {error.message}\n{error.remedy}"


def policy(project, **flags):
    project.apply(resource("RuntimePolicy", "flags", **flags))


def test_from_the_boundaries_to_a_child_that_succeeds(project):
    daemon, task = project.install, failed_task(project, **SAFE)
    mend(project)

    header, first, *_ = daemon.ok("resume", "boundaries", task).splitlines()
    boundary = first.split()[0]
    made = daemon.json("resume", "plan", task, "--boundary", boundary, "--mode", RESTART)
    line = (
        *("resume", "execute", made["id"]),
        *("--expected-state-version", made["expected_state_version"]),
        *("--reason", REASON, "--idempotency-key", "resume-1"),
    )
    done = daemon.json(*line)
    child = project.wait(done["child_task_id"])

    assert header.split()[:2] == ["BOUNDARY", "STEP"] and first.split()[1] == "test"
    assert made["consequence"]["steps_to_run"] == ["test"]
    assert (child["status"], ran(project)) == ("completed", ["build", "test v1", "test v1"])
    assert [child["task"][key] for key in ("name", "parent_task_id", "spawn_reason")] == [
        *("nightly (resume)", task, f"resume_boundary:{boundary}")
    ]
    parent = project.info(task)
    [event] = (each for each in parent["events"] if each["event_type"] == "resume_executed")
    assert parent["task"]["status"] == "failed"
    assert event["task_item_id"] == parent["items"][0]["id"]
    said = {"plan_id": made["id"], "operator_reason": REASON, "request_id": done["request_id"]}
    assert said.items() <= event["payload"].items() and event["payload"]["actor"]

    assert done["accepted"] and daemon.json(*line) == done | {"accepted": False}
    assert "not executable" in daemon.fails(*line[:-1], "another-key")
    assert "[idempotency_conflict]" in daemon.fails(*line, "--elevated-confirmation")
    assert daemon.cli(*line[:-2]).returncode == daemon.cli(*line[:-4], *line[-2:]).returncode == 2
    planned, executed = (project.call(GetAudit(request_id=e["request_id"])) for e in (made, done))
    keys = "project_id", "target_type", "reason_code", "result_id", "expected_version"
    assert [[record[key] for key in keys] for record in (planned, executed)] == [
        [project.name, "task", "operator_resume_plan", made["id"], None],
        [project.name, "resume_plan", "operator_resume_execute", child["task"]["id"], line[4]],
    ]


def test_each_table_gives_the_next_command_and_one_item_is_retried_in_place(project):
    daemon, _ = project.install, project.items(2)
    details = project.run(
        {"id": "mail", "scope": "item", "command": "echo mail {rel_path} >>../ran"},
        {"id": "x", "scope": "item", "command": "[ -e ../mended ]", "behavior": SAFE},
    )
    task = details["task"]["id"]
    mend(project)

    listed = daemon.cli("resume", "boundaries", task)
    shown = daemon.run("bash", "-c", listed.stderr.splitlines()[-1])
    done = daemon.run("bash", "-c", shown.stdout.splitlines()[-1])

    assert "Workspace rollback: never" in shown.stdout and "1 other item(s) stay" in shown.stdout
    assert done.stdout.startswith(f"Task enqueued: {task}\n")
    details = project.wait(task)
    assert statuses(details) == ("failed", ["qa_passed", "unresolved"]) and len(ran(project)) == 2
    kinds = [e["event_type"] for e in sorted(details["events"], key=lambda e: e["id"])]
    assert kinds[kinds.index("resume_executed") + 1] == "task_resumed"

    cut = daemon.cli("resume", "boundaries", task, "--limit=1", "-o", "json")
    assert len(json.loads(cut.stdout)) == 1 and re.search("first 1 .*\n.*--steps-only", cut.stderr)
    steps = daemon.json("resume", "boundaries", task, "--steps-only")
    pages = daemon.client.stream(ListBoundaries(task=task, limit=1))
    assert [each for page in pages for each in page["boundaries"]][1:] == steps


def test_a_repeat_that_may_do_harm_needs_the_policy_and_a_confirmation(project):
    task = failed_task(project)
    made = plan(project, task)
    assert made["elevated_confirmation_required"] and not made["boundary"]["replay_safe"]

    said = refused(project, made, elevated_confirmation=True)
    assert said.startswith("denied policy_denied: non-idempotent replay denied (step 'test'")
    assert "side_effect_class" in said and "elevated_resume_enabled: true" in said
    policy(project, elevated_resume_enabled=True)
    assert "not confirmed" in refused(project, made)
    policy(project, elevated_resume_enabled=True, mutating_resume_enabled=False)
    assert "mutating_resume_enabled is off" in refused(project, plan(project, task))
    policy(project, elevated_resume_enabled=True)

    assert execute(project.call, made, elevated_confirmation=True)["accepted"]


def test_declaring_the_class_afterwards_needs_a_new_plan_and_no_elevation(project):
    task = failed_task(project)
    made = plan(project, task)
    failed_task(project, **SAFE)

    assert "stale resume plan" in refused(project, made)
    assert execute(project.call, plan(project, task))["accepted"]


def test_what_an_earlier_child_ran_counts_as_run(project):
    task = project.run(
        {"id": "test", "command": "[ -e ../mended ]", "behavior": SAFE},
        {"id": "ship", "command": until("../go")},
    )["task"]["id"]
    mend(project)
    child = execute(project.call, plan(project, task))["child_task_id"]

    with pytest.raises(OrchestratorError, match=f"task {child}.* is still"):
        plan(project, task)
    (project.path / "../go").touch()
    project.wait(child)
    assert "'ship'" in plan(project, task)["consequence"]["elevation_reasons"][0]


def test_a_paused_task_is_continued_and_a_running_one_is_not(project):
    waiting = {"id": "wait", "command": f"echo wait >>../ran; {until('../go')}", "behavior": SAFE}
    project.workflow({"id": "mail", "command": "echo mail >>../ran"}, waiting)
    task = project.create()
    wait_for(lambda: len(ran(project)) == 2)
    assert not any(e["modes"] for e in project.call(ListBoundaries(task=task))["boundaries"])
    with pytest.raises(OrchestratorError, match="still queued or at work"):
        plan(project, task)

    project.call(PauseTask(task=task))
    project.wait(task)
    (project.path / "../go").touch()
    made = plan(project, task, "continue_task")

    assert made["consequence"]["steps_to_run"] == ["wait"]
    assert execute(project.call, made)["child_task_id"] is None
    assert (project.wait(task)["status"], ran(project)) == ("completed", ["mail", "wait", "wait"])


def test_a_plan_is_stale_once_its_task_has_run_again(project):
    task = failed_task(project, **SAFE)
    made = plan(project, task)
    assert "not the plan's" in refused(project, made, expected_version="3")

    project.call(ResumeTask(task=task))

    assert project.wait(task)["status"] == "failed"
    assert refused(project, made).startswith("failed stale_state: stale resume plan")


@pytest.mark.parametrize("is_git", [True, False])
def test_a_plan_is_stale_once_a_file_has_changed(project, is_git):
    project.write("code", "1")
    if is_git:
        project.commit_all()
    task = failed_task(project, **SAFE)

    for name in ("code", "new"):
        made = plan(project, task)
        project.write(name, "22")
        assert "stale resume plan" in refused(project, made)
    assert execute(project.call, plan(project, task))["accepted"]


def test_nothing_passes_on_a_workspace_that_cannot_be_looked_at(project):
    task = failed_task(project, **SAFE)
    made = plan(project, task)
    shutil.rmtree(project.path)

    assert "could not be verified" in refused(project, made)
    with pytest.raises(OrchestratorError, match="could not be verified"):
        plan(project, task)
    listed = project.call(ListBoundaries(task=task))["boundaries"]
    assert listed[0]["state_version"].startswith("unverified-")


def test_bad_requests_say_what_to_do(project):
    daemon, task = project.install, failed_task(project, **SAFE)
    made = plan(project, task)
    line = "resume", "plan", task, "--boundary", made["boundary"]["id"], "--mode"

    assert f"Use --mode {RESTART}" in daemon.fails(*line, "resume_provider_session")
    assert "resume boundaries" in daemon.fails(*line[:4], "bnd-0", "--mode", RESTART)
    with pytest.raises(OrchestratorError, match="resume plan not found"):
        execute(project.call, made | {"id": "plan-\0"})
    with pytest.raises(OrchestratorError, match="needs a reason"):
        project.call(ExecuteResume(resume_plan=made["id"], expected_version="1"))


def race(project, made):
    def attempt(each):
        with Client(project.install.data.client_socket) as client:
            try:
                return execute(client.call, each)["status"]
            except OrchestratorError as error:
                return error.code

    with ThreadPoolExecutor(len(made)) as pool:
        return list(pool.map(attempt, made))


@pytest.fixture
def history(install, database_url):
    history = History(install, database_url).start()
    yield history
    history.engine.dispose()
    assert "Traceback" not in install.log


def test_one_of_ten_racing_executions_wins(history):
    project = history.project
    for modes, count in (([RESTART], 1), ([RESTART], 10), (["retry_item", RESTART], 5)):
        task = failed_task(project, **SAFE)
        made = [plan(project, task, mode) for mode in modes for _ in range(count)]

        outcomes = race(project, made * (10 // len(made)))

        assert sorted(outcomes) == ["stale_state"] * 9 + ["succeeded"]
        [event] = events(project.wait(task), "resume_executed")
        project.wait(event["child_task_id"] or task)
        assert history.count("resume_attempts", task) == 10
    assert len(ran(project)) == 3 * 3


def test_a_plan_outlasts_a_restart_and_onlookers_but_not_its_time_or_its_task(history):
    project, install = history.project, history.install
    task, other = failed_task(project, **SAFE), failed_task(project, **SAFE)
    ours, theirs = (project.next_item(each)["id"] for each in (task, other))
    with pytest.raises(OrchestratorError, match="has no Attention item"):
        plan(project, task, attention_item=theirs)
    old, made = plan(project, task), plan(project, task, attention_item=ours)
    history.sql(
        "UPDATE resume_plans SET expires_at = expires_at - :n WHERE id = :t", old["id"], 900
    )
    history.sql(
        "UPDATE resume_plans SET expires_at = expires_at - :n WHERE id = :t", made["id"], 700
    )
    install.ok("attention", "claim", ours, "--expected-version=1")
    install.ok("handoff", "generate", task)
    mend(project)

    install.kill("scheduler")
    install.ready()

    assert refused(project, old).startswith("failed stale_state: resume plan has expired")
    done = execute(project.call, made, "key")
    install.kill("scheduler")
    assert execute(project.call, made, "key") == done | {"accepted": False}
    assert project.wait(done["child_task_id"])["status"] == "completed"
    results = "SELECT count(*) FROM resume_attempts WHERE result = :t"
    assert [history.sql(results, each) for each in ("failed", "succeeded")] == [1, 1]
    project.call(DeleteTask(task=task))
    assert history.count("resume_plans", task) == history.count("resume_attempts", task) == 0


def test_a_refusal_for_the_role_is_filed_in_the_task_s_project(own_project):
    project = own_project()
    task = failed_task(project, **SAFE)
    made, item = plan(project, task), project.info(task)["items"][0]["id"]
    project.install.run("orchestratord", "control-plane", "set-local-role", "read_only")
    wait_for(lambda: "[authorization_denied]" in project.install.cli("task", "pause", task).stderr)

    assert refused(project, made).startswith("denied authorization_denied")
    request_id = project.install.fails("task", "retry", item, "--force").split()[-1]
    assert project.call(GetAudit(request_id=request_id, project="default"))["target_id"] == task


def test_items_beyond_the_sample_are_listed_retried_and_inherited(project):
    paths, capture = project.items(130), {"captures": [{"var": "v", "source": "stdout"}]}
    details = project.run(
        {"id": "one", "scope": "item", "command": "echo {rel_path}", "behavior": capture},
        {"id": "two", "scope": "item", "command": "[ -e ../mended ] && echo {v} >>../ran"},
        spec={"max_parallel": 8, "safety": SAFE},
    )
    task = details["task"]["id"]
    mend(project)
    pages = project.install.client.stream(ListBoundaries(task=task, limit=131))
    listed = [each for page in pages for each in page["boundaries"]]
    assert [each["item_path"] for each in listed] == [*paths, None, None]

    def resumed(boundary, mode):
        made = project.call(PlanResume(task=task, boundary=boundary["id"], mode=mode))
        return project.wait(execute(project.call, made)["child_task_id"] or task)

    assert resumed(listed[-1], RESTART)["status"] == "completed"
    assert sorted(ran(project)) == paths
    resumed(listed[120], RESTART)
    assert resumed(listed[125], "retry_item")["task"]["failed_items"] == 129
    assert ran(project)[130:] == [paths[120], paths[125]]


def test_nothing_passes_while_no_worker_is_there(install, tmp_path):
    project = Project(install.start(), "default", tmp_path / "work")
    made = plan(project, failed_task(project, **SAFE))
    install.ok("daemon", "stop")
    install.spawn("orchestratord", "--foreground", "--workers=0")
    wait_for(lambda: install.pid("scheduler") and install.pid("auditd"))

    assert "could not be verified: no worker" in refused(project, made)
