from types import SimpleNamespace

import pytest

from orchestrator_bus.operations.workers import Orders
from orchestrator_core.manifests.policy import RuntimePolicy
from orchestrator_scheduler.workers.reports import _assign_again
from support.agents import work
from support.simulation import Simulation, agent, model_agent


@pytest.mark.parametrize("was", [agent, model_agent])
@pytest.mark.parametrize("now", [agent, model_agent])
def test_a_lost_order_is_given_again_unless_its_agent_has_changed_its_kind(was, now):
    simulation, applied, orders = Simulation(work(), agents=[was()]), now(), Orders(incarnation="")
    scheduler = SimpleNamespace(
        catalog=SimpleNamespace(
            specs=lambda *_: {applied.name: applied.agent}, policy=lambda _: RuntimePolicy()
        ),
        dispatcher=SimpleNamespace(roster=SimpleNamespace(candidate=lambda *_: applied)),
    )
    [run] = simulation.task.runs.values()

    _assign_again(scheduler, simulation.task, run, orders)

    again = [simulation.assignments["work"]], []
    assert (orders.start, orders.kill) == (again if was is now else ([], [run.id]))
