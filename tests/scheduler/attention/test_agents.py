from types import SimpleNamespace

from orchestrator_bus.operations.drivers import DriverEnd
from orchestrator_core.manifests.policy import RuntimePolicy
from orchestrator_core.manifests.workspace import Workspace
from orchestrator_scheduler.attention.agents import AgentWatch
from orchestrator_scheduler.engine.health import AgentRecord, Health
from orchestrator_scheduler.engine.selection import choose
from support.simulation import agent


def test_limits_that_go_on_open_one_item_until_the_agent_is_back():
    items, record, now = {}, AgentRecord(), 1.0

    def change(item, how, now):
        item.undergo(how, now)
        items[item.id] = item

    feed = SimpleNamespace(
        find=lambda _, key: items.get(key),
        change=change,
        resolve=lambda item, _, now: change(item, "resolved", now),
    )
    catalog = SimpleNamespace(policy=lambda _: RuntimePolicy())
    watch, counts = AgentWatch(feed, catalog, SimpleNamespace(record=lambda *_: record)), []
    for _ in range(8):
        record.health.note_limit(DriverEnd("overloaded"), now)
        candidates = [agent()._replace(record=record)]
        watch.note_missed("p", choose(candidates, ("work", None), "", Workspace(), now).ailing)
        now = record.health.limited_until
        watch.save(None, now)
        counts.append(sum(each.occurrence_count for each in items.values()))
    assert counts == [0, 0, 0, 0, 0, 1, 1, 1]
    record.health = Health()
    watch.save(None, now)
    assert [each.state for each in items.values()] == ["resolved"]
