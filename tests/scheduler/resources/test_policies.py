import json

import pytest

from orchestrator_bus import Code
from orchestrator_bus.operations.resources import ExportResources
from orchestrator_core import flags
from orchestrator_core.manifests.policy import RuntimePolicy, combine
from support.install import resource


def policy(name, **spec):
    return resource("RuntimePolicy", name, **spec)


def in_force(install, project):
    """What the export of these policies would put in force."""
    exported = install.client.call(ExportResources(project=project))
    specs = (each["spec"] for each in exported if each["kind"] == "RuntimePolicy")
    return combine(map(RuntimePolicy.model_validate, specs), [])


def test_apply_warns_of_each_field_that_does_not_count(own_project):
    project = own_project("--uds-max-role=admin")
    strict = policy("s", action_audit_mode="enforced", elevated_resume_enabled=False)
    done = project.install.cli("apply", "-p", "_system", "-f", "-", stdin=json.dumps(strict))
    assert (done.returncode, done.stderr) == (0, "")

    applied = project.apply(
        policy(
            "own",
            action_audit_mode="enforced",
            elevated_resume_enabled=True,
            handoff_enabled=False,
            session_control_enabled=True,
            observability={"process_metrics": {"retention_days": 3, "enabled": False}},
        )
    )

    alone = "is ignored: it is read from project _system alone"
    assert {each["field"]: each["message"] for each in applied["warnings"]} == {
        "spec.elevated_resume_enabled": "is ignored: project _system sets it to false for all",
        "spec.session_control_enabled": alone,
        "spec.observability.process_metrics.retention_days": alone,
    }


@pytest.mark.parametrize(
    ("flag", "owner"), [("handoff_enabled", "default"), ("session_control_enabled", "_system")]
)
def test_the_commands_in_a_denial_turn_the_flag_on_each_time(install, flag, owner):
    install.start()
    denial = flags.denial("refused", flag, owner)
    _, command, *advice = denial.remedy.splitlines()
    off = json.dumps(policy("default", resume={"auto": False}, **{flag: False}))
    for line in advice:
        assert "needs the role admin" in install.run("sh", "-c", command).stderr
        assert install.run("sh", "-c", line.partition(": ")[2]).returncode == 0

    for _ in range(2):
        install.ok("apply", "-p", owner, "-f", "-", stdin=off)
        assert not getattr(in_force(install, owner), flag)
        done = install.run("sh", "-c", command)

        assert (denial.code, done.returncode, done.stderr) == (Code.POLICY_DENIED, 0, "")
        assert getattr(in_force(install, owner), flag) and not in_force(install, owner).resume.auto


def test_applying_policies_again_changes_nothing_unless_another_has_overruled_them(project):
    pair = policy("b", handoff_enabled=False), policy("a", handoff_enabled=True)

    def actions(*documents):
        return {each["action"] for each in project.apply(*documents)["changes"]}

    project.apply(*pair)
    project.apply(policy("c", mutating_resume_enabled=False))
    assert actions(*pair) == {"unchanged"}

    project.apply(policy("c", handoff_enabled=False))
    assert actions(*project.call(ExportResources(project=project.name))) == {"unchanged"}
    assert actions(*pair) == {"updated"}
    assert in_force(project.install, project.name).handoff_enabled
