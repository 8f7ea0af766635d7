import pytest

from orchestrator_core.manifests.documents import parse_manifest

HEAD = "apiVersion: orchestrator.dev/v2\nkind: {}\nmetadata: {{name: a}}\n"


def parse(kind, rest, encoding="utf-8"):
    return parse_manifest((HEAD.format(kind) + rest).encode(encoding), None)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize("kind", ["SecretStore", "secretstore"])
@pytest.mark.parametrize(
    "rest",
    [
        "spec: hunter2",
        "spec: {data: hunter2}",
        "spec: {data: [hunter2]}",
        "spec: {data: {A: [hunter2]}}",
        "spec: {data: {A: {hunter2: b}}}",
        "spec: {data: {A:hunter2}}",
        "spec: {data: {A=hunter2: b}}",
        "spec: {data: {A: first,hunter2}}",
        "spec: {data: {A: a,hunter2,hunter2}}",
        'spec: {data: {A: "hunter2\\0"}}',
        'spec: {data: {A: "hunter2\\q"}}',
        "spec: {data: {}, hunter2: b}",
        "spec:\n  data:\n    A: *hunter2",
        "spec:\n  data:\n    A: !hunter2",
        "spec:\n  data:\n    A: !!hunter2",
        "spec:\n  data:\n    A: !a!hunter2",
        "spec:\n  data:\n    A: &hunter2",
        "spec:\n  data:\n    A: @hunter2",
        "spec:\n  data:\n    A: |hunter2",
        "spec:\n  data:\n    A: 'hunter2",
        "spec:\n  data:\n    A: hunter2: b",
        "spec:\n  data:\n    A: |\n      first\nhunter2: second",
    ],
)
def test_a_badly_written_secret_is_located_and_never_quoted(kind, rest, encoding):
    documents, found = parse(kind, rest, encoding)

    assert found and all(each["line"] for each in found)
    assert "hunter2" not in repr(found) + repr([each.spec for each in documents])


@pytest.mark.parametrize("kind", ["EnvStore", "SecretStore"])
def test_values_are_the_text_that_was_written(kind):
    (store,), found = parse(kind, "spec: {data: {PIN: 0042, ON: True, RATE: 1.10, NONE: ''}}")

    assert (store.spec.data, found) == (
        {"PIN": "0042", "ON": "True", "RATE": "1.10", "NONE": ""},
        [],
    )


@pytest.mark.parametrize(
    ("kind", "spec", "code", "field"),
    [
        ("EnvStore", "{}", "missing_field", "spec.data"),
        ("EnvStore", "{data: {9A: b}}", "invalid_value", "spec.data.9A"),
        ("EnvStore", "{data: {}, date: {}}", "unknown_field", "spec.date"),
        (
            "SecretStore",
            "{data: {A: '[ENCRYPTED]'}}",
            "secret_value_placeholder_rejected",
            "spec.data.A",
        ),
        ("WorkflowStore", "{provider: file, backend: local}", "invalid_value", "spec.backend"),
        ("WorkflowStore", "{schema: {maximum: 1e999}}", "invalid_value", "spec.schema"),
        (
            "WorkflowStore",
            "{retention: {ttl_days: 1, ttl_seconds: 60}}",
            "invalid_value",
            "spec.retention.ttl_seconds",
        ),
        ("StoreBackendProvider", "{}", "missing_field", "spec.commands"),
        (
            "StoreBackendProvider",
            "{commands: {get: a, put: a, delete: a}}",
            "missing_field",
            "spec.commands.list",
        ),
    ],
)
def test_one_mistake_gives_one_error(kind, spec, code, field):
    found = parse(kind, f"spec: {spec}")[1]

    assert [(e["level"], e["code"], e["field"]) for e in found] == [("error", code, field)]
