from urllib.parse import urlsplit

import pytest

from orchestrator_bus.operations.tasks import CancelTask
from support.agents import work
from support.install import events, resource, wait_for
from support.sandboxes import printed, writable

LIMITS = {"max_memory_mb": 2048, "max_processes": 128, "max_open_files": 256}


def confine(project, host):
    network = {"network_mode": "allowlist", "network_allowlist": [host]}
    profile = {"mode": "sandbox", **writable("out"), **network, **LIMITS}
    project.apply(resource("ExecutionProfile", "caged", **profile))
    return work(execution_profile="caged", timeout_secs=60)


@pytest.fixture
def step(project, model):
    return confine(project, urlsplit(model.url).netloc)


def test_it_reaches_its_model_through_the_allowlist_and_writes_where_it_may(project, agent, step):
    agent.apply(**({"allowedTools": ["Bash"]} if agent.provider == "claude" else {}))
    agent.will(agent.shell("touch beside; touch out/made"))

    log = printed(project.run(step, goal="Work"))

    assert [each.name for each in project.path.rglob("*")] == ["out", "made"], log


def test_claude_says_what_it_spent_when_it_is_stopped(project, claude, step):
    claude.apply(allowedTools=["Bash"])
    claude.will(claude.shell("touch out/ready; sleep 600"))
    project.workflow(step)
    task = project.create(goal="Work")
    wait_for((project.path / "out/ready").exists)

    project.call(CancelTask(task=task))

    assert events(project.wait(task), "driver_usage")[-1]["cost_usd"] > 0


def test_a_model_that_is_not_listed_is_named(project, agent, model):
    details = project.run(confine(project, "127.0.0.1:1") | {"timeout_secs": 15}, goal="Work")

    assert f"network_allowlist: {urlsplit(model.url).netloc}" in details["task"]["reason"]
