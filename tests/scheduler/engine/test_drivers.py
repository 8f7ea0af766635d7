import pytest

from orchestrator_bus.operations.drivers import DriverEnd, DriverEvent, ProviderSession, Usage
from orchestrator_bus.operations.workers import Result
from orchestrator_scheduler.engine import inputs
from orchestrator_scheduler.engine.health import Health
from support.agents import work
from support.simulation import Simulation, agent, step

CLAUDE = agent(command=None, driver={"provider": "claude"})


def end(task, which, session):
    report = DriverEnd(session=ProviderSession(session))
    task.feed(inputs.RunEnded(Result(task.run_id(which), "exited", 0, driver=report)))


def continued(task, which):
    session = task.assignments[which].agent.driver.session
    return session and session.id


def test_events_that_come_again_are_stored_once():
    task = Simulation(work(), agents=[CLAUDE])
    said = [DriverEvent("driver_assistant_text", {"text": text}) for text in "abc"]
    for first, last in ((0, 2), (0, 2), (1, 3), (0, 1)):
        task.feed(inputs.Narrated(task.run_id("work"), first, said[first:last], None))
    assert task.each("driver_assistant_text", "text") == ["a", "b", "c"]


def test_a_withdrawn_request_closes_its_item():
    task = Simulation(work(), agents=[CLAUDE])
    about = {"request_id": "r", "permission_kind": "Bash", "scope": {}, "question": "Allow?"}
    told = [DriverEvent("approval_requested", about), DriverEvent("approval_withdrawn", about)]
    task.feed(inputs.Narrated(task.run_id("work"), 0, told[:1], None))
    assert task.concerns == [("approval_required", "work")]
    task.feed(inputs.Narrated(task.run_id("work"), 1, told[1:], None))
    assert (task.concerns, task.task.awaited) == ([], None)


def test_each_item_continues_only_its_own_session():
    steps = work("a", scope="item"), work("b", {"sessionResume": True}, scope="item")
    task = Simulation(*steps, agents=[CLAUDE], paths=["x", "y"], max_parallel=2)
    for path in "xy":
        end(task, f"a {path}", f"of {path}")
    assert [continued(task, f"b {path}") for path in "xy"] == ["of x", "of y"]


def test_steps_side_by_side_do_not_share_a_session():
    branches = (work(name, {"sessionResume": True}, depends_on=["a"]) for name in "bc")
    task = Simulation(work("a"), *branches, agents=[CLAUDE], max_parallel=2)
    end(task, "a", "first")
    assert [continued(task, name) for name in "bc"] == ["first", None]


def test_rests_double_unless_the_provider_names_a_time():
    health, rests, now = Health(), [], 0
    for _ in range(9):
        for _ in range(2):  # Two runs that were under way together.
            health.note_limit(DriverEnd("rate_limited"), now)
        rests.append(health.limited_until - now)
        now = health.limited_until
    assert rests == [30, 60, 120, 240, 480, 960, 1920, 3600, 3600]
    health.note_limit(DriverEnd("usage_limit", retry_at=now + 7), now)
    assert health.limited_until == now + 7


@pytest.mark.parametrize("is_silent", [False, True])
@pytest.mark.parametrize("login_fails_first", [False, True])
def test_a_repaired_login_does_not_repeat_a_step_that_is_in_doubt(is_silent, login_fails_first):
    task = Simulation(work(), step("mail", depends_on=[]), agents=[CLAUDE], max_parallel=2)
    mail = task.run_id("mail")
    if login_fails_first:
        task.cut_short("work", "auth")
    task.feed(inputs.RunSilent(mail) if is_silent else inputs.RunLost(mail, False, True))
    if not login_fails_first:
        task.cut_short("work", "auth")

    task.feed(inputs.LoggedIn())

    assert (task.task.status, task.concerns) == ("paused", [("worker_lost", None)])
    assert task.started == ["work", "mail"] and "'mail'" in task.task.reason
    task.feed(inputs.Start())
    assert task.play().task.status == "completed"


@pytest.mark.parametrize(("given", "status"), [(inputs.Tick, "running"), (inputs.Pause, "paused")])
def test_a_repaired_login_resumes_a_task_unless_a_person_paused_it_too(given, status):
    task = Simulation(work(), agents=[CLAUDE]).cut_short("work", "auth")
    task.feed(given())
    task.feed(inputs.LoggedIn())
    assert task.task.status == status


def test_what_an_evicted_run_reports_is_not_counted_again_by_the_next():
    task, used = Simulation(work(), agents=[CLAUDE]), Usage(70, 7)
    report, run = DriverEnd(session=ProviderSession("s", used), usage=used), task.run_id("work")
    task.feed(inputs.Evict(run))
    task.feed(inputs.RunLost(run, True, True, report))

    assert task.each("driver_finished", "outcome") == ["cancelled"]
    assert task.assignments["work"].agent.driver.session.totals == used


def test_a_step_that_a_rollback_cut_short_begins_a_new_session():
    invariant = {"id": "i", "command": "c", "on_violation": "rollback"}
    task = Simulation(
        work("implement", scope="item"),
        agents=[CLAUDE],
        paths="ab",
        max_parallel=2,
        loop={"mode": "fixed", "max_cycles": 2},
        safety={"invariants": [invariant]},
    )
    task.open_session("implement b", "undone").finish("implement a").finish("invariant:i a", 1)
    task.cut_short("implement b")

    assert task.running == ["implement a", "implement b"]
    assert continued(task, "implement b") is None


@pytest.mark.parametrize(
    ("event", "must_change"), [("driver_started", True), ("driver_tool_use", False)]
)
def test_a_run_need_change_nothing_if_the_one_that_it_continues_may_have(event, must_change):
    task = Simulation(work("implement"), agents=[CLAUDE])
    task.feed(inputs.Narrated(task.run_id("implement"), 0, [DriverEvent(event, {})], None))
    task.cut_short("implement")

    assert (task.assignments["implement"].watches_all_but is not None) == must_change


def test_a_shell_agent_has_a_start_and_a_finish():
    task = Simulation(work()).play(work=3)
    assert task.each("driver_started", "session_available") == [False]
    assert task.each("driver_finished", "outcome") == ["failed"]
