"""`run_tests` under an execution profile."""

import psutil
import pytest

from orchestrator_bus.operations.tasks import CancelTask
from support.agents import PROVIDERS, Scripted
from support.install import resource, statuses, wait_for
from support.sandboxes import able, require_bubblewrap, writable
from support.tools import answers, hosting, set_targets, tool


@pytest.fixture
def step(project):
    require_bubblewrap()
    network = {"network_mode": "allowlist", "network_allowlist": ["model.invalid:443"]}
    profile = {"mode": "sandbox", **network, **writable("out")}
    project.apply(resource("ExecutionProfile", "caged", **profile))
    return hosting(execution_profile="caged")


@pytest.mark.parametrize("provider", PROVIDERS)
def test_the_tools_work_from_a_sandbox_and_tests_have_its_profile(project, daemon, step, provider):
    probes = able("touch out/a", "touch b", f"test -e {daemon.data.client_socket}")
    set_targets(project, unit=f"{probes}; touch b")
    do = [tool("run_tests"), tool("mark_done")]
    Scripted(project, {"do": do}, provider=provider, logs=False)
    done = project.run(step, goal="go")
    got, _ = answers(done)
    assert (got["exit_code"], got["stdout_tail"].split()) == (1, ["yes", "no", "no"])
    assert "[file_write_denied]" in got["stderr_tail"]
    assert statuses(done) == ("completed", ["verified"])


def test_sandboxed_tests_end_with_their_run(project, daemon, step):
    def sleepers():
        family = psutil.Process(daemon.daemon.pid).children(recursive=True)
        return [e for e in family if project.name in (e.as_dict(["cmdline"])["cmdline"] or ())]

    set_targets(project, unit=f"setsid sh -c 'touch out/begun; sleep 600; :' {project.name} & wait")
    Scripted(project, {"do": [tool("run_tests")]}, logs=False)
    project.workflow(step)
    task = project.create(goal="go")
    wait_for((project.path / "out/begun").exists)
    [sleeper] = sleepers()
    project.call(CancelTask(task=task))
    project.wait(task)
    assert not sleeper.is_running()
