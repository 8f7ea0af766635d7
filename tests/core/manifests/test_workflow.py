from pathlib import Path

import pytest
import yaml

from orchestrator_core.manifests.workflow import Workflow

UNSAFE = "non_idempotent_external"


def declaring(kind, **fields):
    return {"behavior": {"side_effect_class": kind}, **fields}


@pytest.mark.parametrize(
    ("step", "default", "kind", "is_declared"),
    [
        ({"command": "x"}, None, UNSAFE, False),
        ({"command": "x"}, "workspace_only", "workspace_only", True),
        (declaring(UNSAFE, command="x"), "none", UNSAFE, True),
        ({"builtin": "loop_guard"}, UNSAFE, "none", False),
        ({"builtin": "self_restart"}, None, "none", False),
        ({"builtin": "self_restart", "command": "x"}, None, UNSAFE, False),
        ({"builtin": "self_test"}, None, UNSAFE, False),
        ({"builtin": "init_once"}, None, UNSAFE, False),
        (declaring(UNSAFE, chain_steps=[{"id": "inner", "command": "x"}]), "none", UNSAFE, True),
    ],
)
def test_a_step_s_side_effect_class(step, default, kind, is_declared):
    spec = {"steps": [{"id": "a", **step}], "safety": {"side_effect_class": default}}
    workflow = Workflow.model_validate(spec)
    *_, (_, last) = workflow.enabled_steps()

    assert workflow.side_effects(last) == (kind, is_declared)


def test_every_example_declares_its_classes():
    files = (Path(__file__).parents[3] / "examples").rglob("*.yaml")
    documents = [each for file in files for each in yaml.safe_load_all(file.read_text())]
    workflows = [Workflow.model_validate(e["spec"]) for e in documents if e["kind"] == "Workflow"]
    effects = [each.side_effects(step) for each in workflows for _, step in each.enabled_steps()]

    assert effects and all(each.is_declared or each.kind == "none" for each in effects)
