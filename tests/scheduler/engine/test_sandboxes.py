import pytest

from orchestrator_bus.operations.sandbox import Denial, TaskHome
from orchestrator_bus.operations.workers import Findings, Result
from orchestrator_core.manifests.agent import HealthPolicy
from orchestrator_scheduler.engine import inputs
from orchestrator_scheduler.engine.health import Health
from support.simulation import Simulation, step

OFFLINE = {"fs_mode": "workspace_rw_scoped", "network_mode": "deny"}
PRIVATE = TaskHome(is_private=True, shareable_roots=[], skills=[])


def simulate(*steps, profile=OFFLINE, **options):
    return Simulation(*steps, sandboxes={"caged": profile}, **options)


def caged(id, *args, **fields):
    return step(id, *args, execution_profile="caged", **fields)


def test_conditions_see_the_denials_of_the_task_and_of_their_own_item():
    just_denied = "last_sandbox_denied && last_sandbox_denial_reason == 'file_write_denied'"
    simulation = simulate(
        step("before", when="sandbox_denied_count == 0 && last_sandbox_denial_reason == null"),
        caged("shared", "continue"),
        caged("own", "continue", when=just_denied, scope="item"),
        step("twice", when=f"sandbox_denied_count == 2 && {just_denied}", scope="item"),
        step("after", when="sandbox_denied_count > 0 && !last_sandbox_denied", scope="item"),
        paths="ab",
        loop={"mode": "fixed", "max_cycles": 2, "stop_when_no_unresolved": False},
    ).play(secs=100, shared=1, own=[1, 0, 1, 0])

    cycle = ["before", "shared", "own a", "twice a", "after a", "own b", "after b"]
    assert simulation.started == cycle * 2


def test_each_attempt_is_an_event_and_only_the_last_a_concern():
    simulation = simulate(caged("x", retry={"max_attempts": 2})).play(x=1)

    assert simulation.each("sandbox_denied", "reason_code") == ["file_write_denied"] * 2
    assert simulation.concerns == [("sandbox_denied", "x")]
    assert simulate(caged("x", retry={"max_attempts": 2})).play(x=[1]).raised == []


def test_a_denial_counts_against_an_agent_s_health():
    health, findings = Health(), Findings(denial=Denial("network_blocked"))
    health.note("work", Result("run", "exited", 1, findings=findings), HealthPolicy(), 0)

    assert health.consecutive_errors == 1


@pytest.mark.parametrize(
    ("fields", "kind"),
    [
        ({"writable_paths": [".", "a..b"]}, "workspace_only"),
        ({"fs_mode": "workspace_readonly"}, "workspace_only"),
        *(
            ({"writable_paths": [e]}, "non_idempotent_external")
            for e in ("/a", "~", "$A", "a/../..")
        ),
        ({"fs_mode": "inherit"}, "non_idempotent_external"),
        ({"network_mode": "inherit"}, "non_idempotent_external"),
    ],
)
def test_the_class_of_a_step_that_declares_none(fields, kind):
    plan = simulate(caged("all", chain_steps=[step("x")]), profile=OFFLINE | fields).task.plan

    assert plan.side_effects(plan.step_by_id["x"]) == (kind, False)


def test_a_private_directory_is_removed_once_and_only_when_nothing_can_follow():
    simulation = simulate(caged("x"), home=PRIVATE).play(x=1)
    assert simulation.world.asked("RemoveTaskHome") == []

    simulation.feed(inputs.Start())
    simulation.play().feed(inputs.Tick())

    assert [each.work_dir for each in simulation.world.asked("RemoveTaskHome")] == ["/work"]


def test_in_a_task_workspace_a_ticket_is_a_failure_and_no_file():
    simulation = simulate(caged("qa", command=None), home=PRIVATE)
    simulation.finish("qa", artifact_kinds=["ticket"])

    assert (simulation.task.status, simulation.assignments["qa"].tickets) == ("failed", None)
