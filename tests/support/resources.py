"""Custom resources, and the ways that a request is refused."""

import json

import pytest

from orchestrator_bus import OrchestratorError
from support.install import resource


def definition(kind, schema=None, rules=(), **spec):
    plural = f"{kind.lower()}s"
    version = {"name": "v1", "schema": schema, "cel_rules": rules}
    spec = {"kind": kind, "plural": plural, "group": "test.example", "versions": [version], **spec}
    return resource("CustomResourceDefinition", f"{plural}.test.example", **spec)


def instance(kind, name, /, version="v1", **spec):
    return resource(kind, name, **spec) | {"apiVersion": f"test.example/{version}"}


def apply(project, *documents, flags=()):
    return project.cli("apply", "-f", "-", *flags, stdin=json.dumps(documents))


def refusal(function, *args, **options):
    with pytest.raises(OrchestratorError) as caught:
        function(*args, **options)
    return caught.value


def problems(project, *documents):
    found = refusal(project.apply, *documents).diagnostics
    return [(each["code"], each["field"]) for each in found if each["level"] == "error"]
