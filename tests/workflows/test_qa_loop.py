"""QA, tickets and loops, with real steps and files."""

from support.install import events, resource, statuses

LOOP = {"loop": {"mode": "infinite", "max_cycles": 5}, "safety": {"min_cycle_interval_secs": 0}}


def tickets(project):
    return {path.name: path.read_text() for path in (project.path / "docs/ticket").glob("*.md")}


def test_a_loop_raises_a_ticket_fixes_it_and_closes_it(project):
    project.write("items/good.md", "fine\n")
    project.write("items/登录 page.md", "")
    details = project.run(
        {"id": "qa", "command": "echo password=hunter2; grep -q fine {rel_path}"},
        {
            "id": "fix",
            "prehook": {"when": "active_ticket_count > 0"},
            "command": "test -f {ticket_paths} && { [ {cycle} = 1 ] || echo fine >{rel_path}; }",
        },
        {"id": "retest", "prehook": {"when": "fix_success"}, "command": "grep -q fine {rel_path}"},
        spec=LOOP,
    )

    assert statuses(details) == ("completed", ["qa_passed", "verified"])
    [text] = tickets(project).values()
    assert "**Status**: CLOSED" in text and "items/登录 page.md" in text
    assert "password=[REDACTED]" in text and "hunter2" not in text
    assert [each["reason"] for each in events(details, "loop_guard_decision")] == [
        "continue",
        "no_unresolved_items",
    ]


def test_with_no_qa_step_the_items_are_the_documents_that_tickets_name(project):
    project.items(3)
    project.write("docs/ticket/a b.md", "**Status**: OPEN\n**QA Document**: `items/0001.md`\n")
    project.write("docs/ticket/done.md", "**Status**: CLOSED\n**QA Document**: `items/0002.md`\n")
    project.write("docs/ticket/stray.md", "Something is wrong somewhere.\n")

    details = project.run(
        {"id": "fix", "command": "printf '%s\\n' {ticket_paths}; rm {ticket_paths}"}
    )

    assert [item["qa_file_path"] for item in details["items"]] == [
        "items/0001.md",
        "__UNASSIGNED__",
    ]
    assert details["stdout"] == b"docs/ticket/a b.md\ndocs/ticket/stray.md\n"
    assert statuses(details) == ("completed", ["fixed", "fixed"])


def test_a_reported_ticket_is_written_and_shown_on_its_item(project):
    project.items(1)
    details = project.run({"id": "qa", "command": "echo '[TICKET: severity=high] It is slow'"})

    [(name, text)] = tickets(project).items()
    assert details["items"][0]["ticket_files"] == [f"docs/ticket/{name}"]
    assert statuses(details) == ("failed", ["unresolved"]) and "It is slow" in text


def test_a_ticket_that_cannot_be_written_still_fails_its_item(project):
    project.items(1)
    project.write("docs", "a file, where the directory should be")

    details = project.run({"id": "qa", "command": "echo '[TICKET: severity=high]'"})

    assert details["status"] == "failed" and "ticket" in details["task"]["reason"]


def test_an_agent_guard_ends_the_loop(project):
    project.agent(
        """[ {cycle} = 2 ] && echo '{"should_stop": true, "reason": "good"}' || echo {}"""
    )
    guard = {"id": "judge", "is_guard": True, "required_capability": "work"}

    details = project.run(guard, "true", spec={"loop": {"mode": "fixed", "max_cycles": 9}})

    assert events(details, "workflow_terminated") == [
        {"cycle": 2, "guard_step": "judge", "reason": "good"}
    ]


def test_self_test_finds_the_project_s_own_command(project):
    missing = project.run({"id": "self_test"})
    project.write("Makefile", "test: ; @echo 1 failed; exit 1\n")
    project.commit_all()
    red = project.run(
        {"id": "implement", "command": "true"},
        {"id": "self_test"},
        {
            "id": "tell",
            "prehook": {"when": "!self_test_passed"},
            "command": "echo {self_test_errors} >said",
        },
    )

    assert "[self_test_command_missing]" in missing["task"]["reason"]
    assert (red["runs"][1]["command"], project.lines("said")[0]) == ("make test", "1 failed")
    assert len(events(red, "empty_change_check")) == 1


def test_an_adaptive_plan_is_followed_and_kept_for_debugging(project):
    plan = '{"entry": "a", "nodes": {"a": {"step_type": "work", "template": "For {goal}"}}}'
    project.agent("echo {prompt} >asked; cat plan", "planner", capabilities=["adaptive_plan"])
    project.write("plan", plan)
    project.agent("echo {prompt} >done")
    adaptive = {"enabled": True, "planner_agent": "planner"}

    details = project.run("true", spec={"adaptive": adaptive}, goal="{cycle}")

    assert (details["status"], project.lines("done")) == ("completed", ["For {cycle}"])
    assert '"goal": "{cycle}"' in project.lines("asked")[-1]
    assert details["graph_debug"][0]["plan"]["entry"] == "a"


def test_a_self_referential_workspace_demands_its_safeguards_and_skips_unsafe_documents(project):
    spec = {"work_dir": ".", "qa_targets": ["items"], "self_referential": True}
    project.apply(resource("Workspace", "default", **spec))
    project.write("items/a.md", "---\r\nself_referential_safe: false\r\n---\r\nKill the daemon.")
    project.write("items/b.md", "---\ntitle: Safe\n---\n")
    project.commit_all()
    steps = {"id": "qa", "command": "true"}, {"id": "self_test", "command": "true"}
    project.workflow(*steps)
    assert "[self_ref.checkpoint_strategy_required]" in project.cli("run").stderr

    safety = {"checkpoint_strategy": "git_stash", "auto_rollback": True}

    assert statuses(project.run(*steps, spec={"safety": safety})) == (
        "completed",
        ["skipped", "qa_passed"],
    )


def test_tickets_that_cannot_be_read_fail_the_task(project):
    project.items(1)
    (project.path / "docs").symlink_to("docs")

    assert (
        "tickets could not be read"
        in project.run({"id": "qa", "command": "true"})["task"]["reason"]
    )
