import json

from support.install import resource


def check(project, *args):
    done = project.cli("check", "-o", "json", *args)
    result = json.loads(done.stdout)
    assert result["summary"]["total"] == len(result["checks"]) > result["summary"]["warnings"]
    return done.returncode, {
        each["rule"]: each["severity"] for each in result["checks"] if not each["passed"]
    }


def test_a_sound_project_passes(project):
    project.items(1)
    project.agent("agent {prompt}")
    project.apply(resource("StepTemplate", "t", prompt='{goal} {diff_path} {work_output} {"a": 1}'))
    project.workflow({"id": "work", "template": "t"}, safety={"side_effect_class": "none"})

    assert check(project) == (0, {})
    assert project.cli("ck").stdout.endswith("passed, 0 error(s), 0 warning(s)\n")


def test_warnings(project):
    project.agent("sh -c 'agent {prompt}'", promptDelivery="file", capabilities=["qa"])
    project.apply(
        resource("StepTemplate", "t", prompt="{typo}"),
        resource("Workspace", "own", work_dir=".", self_referential=True),
    )
    step = {"id": "look", "type": "qa", "template": "t"}
    project.workflow(step | {"prehook": {"when": "unset"}})

    status, failed = check(project)

    assert (status, set(failed.values())) == (0, {"warning"})
    assert sorted(failed) == [
        "cel_unknown_variable",
        *("prompt_delivery_missing_placeholder", "prompt_delivery_placeholder_ignored"),
        *("qa_targets_missing", "self_ref.auto_rollback_required"),
        *("self_ref.checkpoint_strategy_required", "self_ref.self_test_required"),
        *("side_effect_class_undeclared", "step_scope_defaulted", "template_unknown_var"),
        "value_reaches_second_shell",
    ]


def test_errors_block_and_one_workflow_can_be_checked_alone(project):
    project.agent("true")
    project.workflow({"id": "work", "template": "absent"})
    project.apply(resource("Workflow", "fine", steps=[{"id": "a", "command": "true"}]))
    project.cli("delete", "agent/agent", "--force")
    status, failed = check(project)
    assert (status, failed["capability_no_agent"], failed["template_not_found"]) == (
        1,
        "error",
        "error",
    )
    assert check(project, "--workflow", "fine")[0] == 0

    (project.path / "gone").mkdir()
    project.apply(resource("Workspace", "other", work_dir="gone"))
    (project.path / "gone").rmdir()

    assert check(project, "--workflow", "fine")[1]["workspace_root_missing"] == "error"


def test_an_agent_program_that_is_missing_or_too_old(project):
    project.items(1)
    program = project.path / "codex"
    project.apply(resource("Agent", "a", driver={"provider": "codex", "binary": str(program)}))
    assert check(project) == (1, {"agent_program_missing": "error"})
    for version, failed in (("0.99.0", {"agent_program_too_old": "warning"}), ("1.0.0", {})):
        program.write_text(f"#!/bin/sh\necho codex-cli {version}")
        program.chmod(0o755)
        assert check(project) == (0, failed)
