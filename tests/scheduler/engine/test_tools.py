import pytest

from orchestrator_bus.operations.drivers import DriverEvent, ProviderSession
from orchestrator_core.coordination import TOOLS
from orchestrator_scheduler.engine import inputs
from support.agents import work
from support.simulation import Simulation, agent, step

EACH = step("each", scope="item")


def claude(**options):
    capabilities = ("work", "qa", "fix")
    driver = {"provider": "claude", "options": options}
    return agent(command=None, capabilities=capabilities, driver=driver)


def hosting(id="work", scope="item", **fields):
    return work(id, {"toolHosting": "stdio"}, scope=scope, **fields)


def simulate(*steps, paths=("a",), **spec):
    return Simulation(*steps, agents=[claude()], paths=paths, **spec)


def box(task, which):
    return task.assignments[which].agent.driver.tools


def says(task, which, status, summary=""):
    return task.receipt(which, mark=[status, summary])


def generates(task, which, *ids, replace=False):
    return task.receipt(which, items={each: ["", {"v": each}] for each in ids}, replace=replace)


@pytest.mark.parametrize(
    ("options", "names"),
    [
        ({}, [*TOOLS]),
        ({"allowedTools": ["Bash"]}, [*TOOLS]),
        ({"allowedTools": ["mcp__orch__ask_human", "mcp__orch"]}, [*TOOLS]),
        ({"allowedTools": ["mcp__orch__ask_human"]}, ["ask_human"]),
        ({"permissionMode": "deny"}, [e for e in TOOLS if e not in ("run_tests", "create_ticket")]),
        ({"permissionMode": "deny", "allowedTools": ["mcp__orch__run_tests"]}, ["run_tests"]),
    ],
)
def test_which_tools_are_offered(options, names):
    assert box(Simulation(hosting(), agents=[claude(**options)]), "work").names == names


def test_a_run_hosts_tools_only_if_its_step_or_its_agent_asks():
    assert box(Simulation(work(), agents=[claude()]), "work") is None
    assert box(Simulation(work(), agents=[claude(allowedTools=["mcp__orch"])]), "work")


@pytest.mark.parametrize("status", ["verified", "skipped", "eliminated", "qa_failed", "unresolved"])
def test_a_status_is_the_items_own(status):
    task = says(simulate(hosting(), paths="ab"), "work a", status, "why").play()
    assert [item.status for item in task.task.items] == [status, "qa_passed"]
    is_failing = status in ("qa_failed", "unresolved")
    error = f"set_by_agent: step 'work' marked it {status}: why"
    assert task.task.items[0].last_error == (error if is_failing else None)
    assert "effect" not in task.payloads("coordination_tool_completed")[0]


@pytest.mark.parametrize("status", ["verified", "eliminated"])
@pytest.mark.parametrize("failing", ["before", "work", "after"])
def test_no_status_excuses_a_failure(status, failing):
    steps = [step("before", scope="item"), hosting(), step("after", scope="item")]
    task = simulate(*steps, step("ship", scope="task"), paths="ab")
    task.finish("before a", int(failing == "before"))
    says(task, "work a", status).finish("work a", int(failing == "work"))
    if failing != "after":
        task.play()
    else:
        task.play(after=[1])
    assert task.outcome[0] == "failed" and task.outcome[1][0] == "unresolved"
    assert "ship" not in task.started


def test_no_status_excuses_an_active_ticket():
    task = simulate(step("qa"), hosting()).finish("qa a", artifact_kinds=["ticket"])
    assert says(task, "work a", "verified").play().outcome == ("failed", ["unresolved"])


def test_no_status_excuses_a_failed_guard_or_rules_that_are_not_met():
    task = simulate(hosting(), step("guard", is_guard=True))
    assert says(task, "work a", "eliminated").play(guard=1).outcome[0] == "failed"
    rules = [{"id": "done", "when": "item_status == 'fixed'", "status": "verified"}]
    for said, status in (("verified", "unresolved"), ("fixed", "verified")):
        task = simulate(hosting(), finalize={"rules": rules})
        assert says(task, "work a", said).play().outcome[1] == [status]


def test_a_tolerated_failure_of_its_own_run_drops_a_good_status():
    task = simulate(hosting(behavior={"on_failure": {"action": "continue"}}))
    assert says(task, "work a", "eliminated").play(work=1).outcome == ("completed", ["qa_passed"])


@pytest.mark.parametrize(
    ("action", "set_", "said", "status"),
    [
        ("on_success", "fixed", "verified", "fixed"),
        ("on_success", "verified", "unresolved", "unresolved"),
        ("on_failure", "eliminated", "unresolved", "eliminated"),
    ],
)
def test_against_the_steps_own_status(action, set_, said, status):
    task = simulate(hosting(behavior={action: {"action": "set_status", "status": set_}}))
    says(task, "work a", said).play(work=int(action == "on_failure"))
    assert task.outcome[1] == [status]


def test_a_failing_status_that_the_workflow_set_stays():
    found = {"on_success": {"action": "set_status", "status": "qa_failed"}}
    task = simulate(step("grep", scope="item", behavior=found), hosting()).finish("grep a")
    assert says(task, "work a", "verified").play().outcome[1] == ["qa_failed"]


@pytest.mark.parametrize(("role", "status"), [("work", "qa_failed"), ("fix", "fixed")])
def test_only_a_fix_or_a_check_lifts_a_reviewers_status(role, status):
    when = {"when": "item_status == 'qa_failed'"}
    task = simulate(hosting("review"), hosting("next", required_capability=role, prehook=when))
    says(task, "review a", "qa_failed").finish("review a")
    assert says(task, "next a", "fixed").play().outcome[1] == [status]


def test_a_status_lasts_for_its_cycle():
    task = simulate(hosting(), loop={"mode": "fixed", "max_cycles": 2})
    says(task, "work a", "unresolved").play(secs=100)
    assert task.each("item_finalize_evaluated", "status") == ["unresolved", "qa_passed"]


@pytest.mark.parametrize(("at", "status"), [("work", "qa_passed"), ("after", "unresolved")])
def test_a_resume_keeps_the_status_of_a_step_that_it_does_not_repeat(at, status):
    task = says(simulate(hosting(), step("after", scope="item")), "work a", "unresolved").play()
    task.feed(inputs.RetryFrom(1, at))
    assert task.play().outcome[1] == [status]


def test_generated_items_join_once_with_their_variables():
    task = simulate(hosting(scope="task"), step("each", scope="item", command="{v}"), paths=())
    generates(task, "work", "old")
    generates(task, "work", "x", "y", replace=True)
    generates(task, "work", "y", "z").play()
    assert task.started == ["work", "each x", "each y", "each z"]
    assert task.assignments["each y"].spills["v"].value == "y"


def test_an_attempt_that_is_retried_leaves_nothing():
    task = simulate(hosting(scope="task", retry={"max_attempts": 2}), EACH)
    generates(says(task, "work", "unresolved"), "work", "x").finish("work", 1).wait()
    assert generates(task, "work", "y").play().started[2:] == ["each y"]


@pytest.mark.parametrize("continues", [True, False])
def test_a_run_that_is_cut_short_hands_its_effects_to_its_conversation(continues):
    task = simulate(hosting(scope="task"), EACH)
    if continues:
        began = [DriverEvent("driver_started", {})]
        task.feed(inputs.Narrated(task.run_id("work"), 0, began, ProviderSession("s")))
    generates(task, "work", "x").feed(inputs.Pause())
    task.finish("work", -5).feed(inputs.Start())
    assert box(task, "work").generated == ["x"] * continues
    assert task.play().started[-1] == ("each x" if continues else "each a")


def test_tools_that_make_no_sense_for_a_step_are_refused():
    steps = hosting("plan", "task"), hosting(), hosting("sum", "task")
    task = simulate(*steps, hosting("guard", "task", is_guard=True), paths="ab").play()
    of_an_item = {"mark_item", "mark_done", "create_ticket", "scan_tickets"}
    assert {*box(task, "plan").refusals} == of_an_item
    assert {*box(task, "work a").refusals} == {"generate_items"}
    assert {*box(task, "sum").refusals} == {*of_an_item, "generate_items"}
    task = simulate(hosting(scope="task"), hosting("guard", "task", is_guard=True)).play()
    assert {*box(task, "work").refusals} == {"generate_items"}
    assert {*box(task, "guard").refusals} == {"mark_item", "mark_done", "generate_items"}


def test_new_items_cannot_replace_one_that_has_failed():
    steps = hosting("plan", "task"), step("check", scope="item"), hosting(scope="task"), EACH
    assert "failure" in box(simulate(*steps).play(check=1), "work").refusals["generate_items"]
    task = generates(simulate(*steps), "plan", "x").play(check=1)
    assert (box(task, "plan").may_replace, box(task, "work").may_replace) == (True, False)


def test_a_ticket_from_the_tool_counts_as_reported():
    task = simulate(hosting("qa", required_capability="qa"), step("fix", when="qa_failed"))
    task.receipt("qa a", ticketed=["unit"], ticket_written="auto_a.md").play()
    assert (task.each("ticket_created", "path"), task.started[-1]) == (["auto_a.md"], "fix a")


@pytest.mark.parametrize("is_guard", [False, True])
@pytest.mark.parametrize(("exit_code", "status"), [(0, "completed"), (1, "failed")])
def test_a_resume_repeats_a_step_that_failed_after_the_last_item_went(is_guard, exit_code, status):
    coder = agent(command=None, driver={"provider": "claude"})
    steps = work("a", {"toolHosting": "stdio"}, scope="item"), step("check", is_guard=is_guard)
    task = Simulation(*steps, agents=[coder], paths="x").receipt("a x", mark=["eliminated", ""])
    assert task.play(check=1).task.status == "failed"

    task.feed(inputs.Start())

    assert (task.play(check=exit_code).task.status, task.started.count("check")) == (status, 2)
