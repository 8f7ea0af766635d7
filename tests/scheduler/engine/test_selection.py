import pytest

from orchestrator_bus.operations.workers import Findings, Result
from orchestrator_core.manifests.agent import HealthPolicy
from orchestrator_core.manifests.workspace import Workspace
from orchestrator_scheduler.engine import inputs
from orchestrator_scheduler.engine.health import AgentRecord, Health, Tally, policy_for
from orchestrator_scheduler.engine.selection import choose, score
from support.simulation import Simulation, agent, step

WORK = step("work", command=None, scope="item")


def chosen(*agents, preference="balance"):
    return choose(agents, ("work", None), preference, Workspace(), 0).name


def with_health(candidate, **health):
    return candidate._replace(record=AgentRecord(health=Health(**health)))


@pytest.mark.parametrize(
    ("strategy", "expected"),
    [
        ("cost_based", 80),
        ("success_rate_weighted", 16 + 60),
        ("PerformanceFirst", 16 + 15 + 30),
        ("load_balanced", 16 + 22.5 + 40),
        ("capability_aware", 12 + 26.25 + 10 - 15),
        ("adaptive", 16 + 22.5 + 12.5 - 5 - 15),
    ],
)
def test_scores(strategy, expected):
    candidate = agent(metadata={"cost": 20}, selection={"strategy": strategy})._replace(in_flight=2)
    candidate = with_health(candidate, overall=Tally(4, 3), total_ms=4800, consecutive_errors=1)

    assert score(candidate, "balance", 0) == pytest.approx(expected)


def test_a_step_s_preference_overrides_the_strategy():
    slow = with_health(agent("slow"), overall=Tally(1, 1), total_ms=60_000)
    sloppy = with_health(agent("sloppy"), overall=Tally(2, 1), total_ms=100)

    assert chosen(slow, sloppy, preference="quality") == "slow"
    assert chosen(slow, sloppy, preference="performance") == "sloppy"


def test_equals_take_turns():
    a, b = agent("a"), agent("b")

    assert chosen(a._replace(in_flight=1), b._replace(last_chosen=9)) == "b"
    assert chosen(a._replace(last_chosen=2), b._replace(last_chosen=1)) == "b"
    assert chosen(b, a) == "a"


def test_only_infrastructure_failures_in_a_row_quarantine():
    health, invalid = Health(), Findings(invalid="no JSON")
    for exit_code in (-4, 1, -1):
        health.note("work", Result("", "exited", exit_code), HealthPolicy(), 0)
    assert not health.is_quarantined(0)

    health.note("work", Result("", "exited", 1, findings=invalid), HealthPolicy(), 0)

    assert (health.diseased_until, health.consecutive_errors) == (5 * 3600, 2)


def test_a_quarantined_agent_keeps_the_capabilities_that_it_is_good_at():
    health = Health(by_capability={"qa": Tally(4, 2), "fix": Tally(4, 1)}, diseased_until=10)

    assert [health.is_fit_for(c, HealthPolicy(), 0) for c in ("qa", "fix", "new")] == [
        True,
        False,
        False,
    ]
    assert health.is_fit_for("fix", HealthPolicy(), 10)


def test_each_policy_field_is_the_agent_s_or_else_the_workspace_s():
    shared = HealthPolicy(disease_threshold=9, disease_duration_hours=0)
    policy = policy_for(
        agent(health_policy={"disease_threshold": 3}).agent, Workspace(health_policy=shared)
    )

    assert (policy.disease_threshold, policy.disease_duration_hours) == (3, 0)


def test_a_step_waits_out_a_quarantine_and_says_so():
    simulation = Simulation(WORK, agents=[with_health(agent(), diseased_until=100)])
    assert "agent is quarantined until" in simulation.task.waiting_for

    assert (simulation.wait().now, simulation.running) == (100, ["work"])


def test_max_concurrent_holds_and_the_waiting_items_keep_their_order():
    simulation = Simulation(WORK, paths="abcd", max_parallel=4, agents=[agent(max_concurrent=2)])
    assert simulation.running == ["work a", "work b"]

    simulation.finish("work a").feed(inputs.Tick())

    assert simulation.running == ["work b", "work c"]


def test_a_step_that_waits_for_an_agent_holds_up_no_other():
    cordoned = agent()._replace(record=AgentRecord(lifecycle="cordoned"))
    steps = step("work", command=None), step("other", depends_on=[])

    assert Simulation(*steps, max_parallel=2, agents=[cordoned]).running == ["other"]
