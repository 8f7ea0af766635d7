from orchestrator_bus.operations.drivers import DriverEnd, DriverEvent, ProviderSession
from orchestrator_bus.operations.workers import Result
from orchestrator_scheduler.engine import inputs
from orchestrator_scheduler.engine.health import Health
from support.agents import work
from support.simulation import Simulation, agent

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
