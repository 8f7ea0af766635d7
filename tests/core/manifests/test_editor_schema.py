import pytest
from jsonschema import Draft202012Validator

from orchestrator_core.manifests.reader import read_documents
from support.install import ROOT, Install, resource
from support.resources import definition, instance


@pytest.fixture(scope="module")
def validator(tmp_path_factory):
    schema = Install(tmp_path_factory.mktemp("no-daemon")).json("manifest", "schema")
    Draft202012Validator.check_schema(schema)
    return Draft202012Validator(schema)


def test_the_examples_pass(validator):
    files = sorted((ROOT / "examples").rglob("*.yaml"))
    assert files
    for file in files:
        validator.validate([document for document, _ in read_documents(file.read_bytes())])


@pytest.mark.parametrize(
    "document",
    [
        resource("Workspace", "a", root_path=".", qa_targets=None),
        resource(
            "Agent", "a", command="a", prompt_delivery="stdin", env=[{"name": "A", "value": 1}]
        ),
        resource("WorkflowStore", "a", backend="file", schema={"type": "string"}),
        resource("SecretStore", "a", data={"PIN": 42}),
        resource("Project", "a") | {"spec": None},
        definition("Rubric", {"type": "object"}, rules=[]),
        instance("Rubric", "a", anything=1),
    ],
)
def test_what_apply_accepts_passes(validator, document):
    validator.validate(document)


@pytest.mark.parametrize(
    "document",
    [
        resource("Workflow", "a"),
        resource("Workflow", "a", steps=[{"id": "a", "timeout_secs": "soon"}]),
        resource("Workflow", "a", steps=[{"id": "a"}], safty={}),
        resource("Agent", "a", command="a", prompt_delivery="mail"),
        resource("EnvStore", "a", data={"A": ["b"]}),
        resource("Workflw", "a"),
        resource("Project", "a") | {"apiVersion": "orchestrator.dev/v1"},
        resource("Project", "a") | {"metadata": {}},
    ],
)
def test_a_wrong_manifest_fails(validator, document):
    assert not validator.is_valid(document)
    assert not validator.is_valid([document])
