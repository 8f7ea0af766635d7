import pytest

from orchestrator_core.redaction import redact
from orchestrator_scheduler.engine import inputs
from orchestrator_scheduler.history import categories
from support.past import Recording
from support.simulation import step


def rows(task, *wanted):
    found = (each for each in task.timeline() if each["category"] in wanted)
    return [(each["category"], each["title"], each["status"], each["summary"]) for each in found]


@pytest.mark.parametrize(
    ("category", "types"),
    {
        None: "step_heartbeat step_spawned execution_profile_applied",
        "cycle": "cycle_started",
        "completion": "task_completed",
        "failure": "task_failed step_timeout step_stall_killed invariant_violated session_failed"
        " degenerate_cycle_detected checkpoint_failed sandbox_denied worker_lost",
        "tool": "driver_tool_use",
        "artifact": "artifacts_parsed ticket_created",
        "recovery": "resume_executed retry_exhausted auto_rollback checkpoint_created"
        " orphaned_items_recovered scheduler_restarted",
        "session": "session_opened session_lease_expired",
        "source": "source_routed trigger_fired",
        "human_action": "approval_requested approval_decided approval_timed_out agent_question"
        " attention_claimed attention_action_executed",
        "lifecycle": "task_created task_paused ticket_closed something_new",
    }.items(),
)
def test_the_category_of_each_type(category, types):
    assert {categories.of_type(each) for each in types.split()} == {category}


def test_a_step_is_one_entry_and_its_failure_another():
    task = Recording(
        step("latest"), step("unit-Tests"), step("b", type="lint"), step("c", when="false")
    )
    task.play(secs=1, b=3)

    assert rows(task, "step", "test", "failure")[:5] == [
        ("step", "latest", "completed", "took 0.00 s"),
        ("test", "unit-Tests", "completed", "took 0.00 s"),
        ("test", "b", "failed", "exit code 3"),
        ("failure", "b failed", "failed", "exit code 3"),
        ("step", "c", "skipped", "prehook_false"),
    ]


def test_a_step_keeps_its_id_when_it_finishes():
    task = Recording(step("work", command=None))
    [running] = (each for each in task.timeline() if each["category"] == "step")
    task.finish("work", notes={"artifacts": ['{"kind":"analysis"}']})
    [finished] = (each for each in task.timeline() if each["id"] == running["id"])

    assert (running["status"], finished["status"]) == ("running", "completed")
    assert running["actor"] == finished["actor"] == {"type": "agent", "id": "agent"}
    assert len(finished["raw_event_ids"]) == 2
    run = f"orchestrator://runs/{finished['command_run_id']}"
    assert [(each["kind"], each["uri"]) for each in finished["evidence"]] == [
        ("command_run", run),
        ("log", f"{run}/stdout"),
        ("log", f"{run}/stderr"),
        ("artifact", f"{run}/artifacts/0"),
    ]


def test_a_pause_is_no_failure_and_a_retried_failure_says_so():
    task = Recording(step("a", retry={"max_attempts": 2}))
    task.feed(inputs.Pause())
    task.finish("a", -5).feed(inputs.Start())
    task.play(a=[1])

    assert [row[2:] for row in rows(task, "step", "failure")] == [
        (None, "interrupted"),
        ("failed", "exit code 1, to be retried"),
        ("failed", "exit code 1, to be retried"),
        ("completed", "took 0.00 s"),
    ]


def test_who_asked_decides_whether_a_pause_is_a_human_action():
    task = Recording(step("a")).add("task_paused", actor="uid:7").add("task_paused", actor="run:1")

    assert [(each["category"], each["actor"]["type"]) for each in task.timeline()[-2:]] == [
        ("human_action", "human"),
        ("lifecycle", "agent"),
    ]


def test_a_summary_is_redacted_before_it_is_cut():
    task = Recording(step("a"))
    task.add("session_failed", session_id="s1", error="x" * 310 + " hunter2-hunter2-hunter2")

    entry = task.timeline(lambda text: redact(text, [], ["hunter2-hunter2-hunter2"]))[-1]

    assert entry["summary"] == "x" * 310 + " [REDACTE…"
    assert [each["uri"] for each in entry["evidence"]] == ["orchestrator://sessions/s1"]
