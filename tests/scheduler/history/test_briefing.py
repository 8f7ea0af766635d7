from orchestrator_scheduler.history.briefing import brief
from support.past import Recording
from support.simulation import step


def briefing(task, count=None):
    return brief(task.past[:count], task.outline, lambda text: text.replace("hunter2", "***"))


def test_a_failed_task():
    task = Recording(step("plan"), step("lint"), step("unit_test"))
    task.finish("plan", notes={"changed_files": ["b", "a"], "decisions": ["use hunter2"]})
    task.finish("lint", notes={"changed_files": ["a", "c"], "open_questions": ["Why?"]})
    before = len(task.past)
    run = task.run_id("unit_test")
    task.finish("unit_test", 2)

    found = briefing(task)

    assert found["current_state"] == {"status": "failed", "cycle": 1}
    assert found["last_success"]["summary"]["step_id"] == "lint"
    assert found["failure"]["summary"] == {
        "step_id": "unit_test",
        "task_item_id": task.task.items[0].id,
        "command_run_id": run,
        "exit_code": 2,
        "reason": "exit code 2",
    }
    assert [each["summary"]["step_id"] for each in found["test_evidence"]] == ["unit_test", "lint"]
    assert found["changed_files"] == ["a", "b", "c"]
    assert (found["decisions"], found["open_questions"]) == (["use ***"], ["Why?"])
    assert "Preview a resume at step 'unit_test'" in found["recommendations"][1]
    earlier = briefing(task, before)
    assert (earlier["current_state"]["status"], earlier["failure"]) == ("running", None)


def test_a_failure_that_has_since_passed_calls_for_no_resume():
    task = Recording(step("a", retry={"max_attempts": 2}), step("b"))
    task.finish("a", 1).wait().finish("a")

    assert briefing(task)["failure"]["summary"]["step_id"] == "a"
    assert briefing(task)["recommendations"] == ["Continue the task from its current state."]
    assert "Review the test evidence" in briefing(task.play())["recommendations"][0]


def test_with_no_failed_step_another_failure_is_given():
    task = Recording(step("a")).add("task_failed", error="no worker serves it")

    assert briefing(task)["failure"]["summary"]["reason"] == "no worker serves it"


def test_a_question_is_open_until_it_is_decided_or_its_step_ends():
    task = Recording(step("a"))
    about = task.past[-1].payload
    task.add("agent_question", **about, attention_id="1", question="Ship it?")
    task.add("agent_question", **about, attention_id="2", question="Tell them?")
    task.add("approval_decided", attention_id="1", decision="approved", answer="today")

    assert briefing(task)["open_questions"] == ["Tell them?"]
    assert briefing(task)["decisions"] == ["Ship it? - approved (today)"]
    assert briefing(task.play())["open_questions"] == []


def test_lists_and_texts_are_cut():
    task = Recording(step("check", scope="item"), paths=[f"{n:02}" for n in range(70)][::-1])
    while task.running:
        which = task.running[0]
        task.finish(which, notes={"constraints": [which + "x" * 3000]})

    found = briefing(task)

    assert [text[:8] for text in found["constraints"]] == [f"check {n:02}" for n in range(50)]
    assert {len(text) for text in found["constraints"]} == {2000}
    assert len(found["test_evidence"]) == 50
