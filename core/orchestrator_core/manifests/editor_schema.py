"""The JSON Schema of manifests, for editors. Running this module prints it."""

import json
from typing import Any

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue, models_json_schema
from pydantic_core import core_schema

from orchestrator_core.manifests.documents import Metadata
from orchestrator_core.manifests.kinds import API_VERSION, KINDS, Project
from orchestrator_core.manifests.model import Model
from orchestrator_core.manifests.support import NO_EFFECT, UNSUPPORTED

_AS_WRITTEN = ["string", "number", "boolean", "null"]


class _Generator(GenerateJsonSchema):
    """Adds what our models accept on top of their annotations."""

    def model_schema(self, schema: core_schema.ModelSchema) -> JsonSchemaValue:
        described, model = super().model_schema(schema), schema["cls"]
        properties, required = described["properties"], described.pop("required", [])
        for name in properties.keys() - required:  # `null` means that a field is absent.
            if {"type": "null"} not in properties[name].get("anyOf", ()):
                properties[name] = {"anyOf": [properties[name], {"type": "null"}]}
        for other, name in model.spellings.items():
            properties[other] = properties[model.model_fields[name].alias or name]
        for name in required:
            names = [name, *(other for other, same in model.spellings.items() if same == name)]
            either = {"anyOf": [{"required": [each]} for each in names]}
            described.setdefault("allOf", []).append(either if names[1:] else {"required": names})
        for name in (*NO_EFFECT.get(model.__name__, ()), *UNSUPPORTED.get(model.__name__, ())):
            properties.setdefault(name, {"deprecated": True})
        if model.closed:
            described["additionalProperties"] = False
        described.pop("description", None)  # Docstrings are written for the code's readers.
        return described

    def function_before_schema(
        self, schema: core_schema.BeforeValidatorFunctionSchema
    ) -> JsonSchemaValue:
        described = super().function_before_schema(schema)
        if schema["function"]["function"].__name__ != "_as_written":
            return described
        if described.get("type") == "object":
            return {"type": "object", "additionalProperties": {"type": _AS_WRITTEN}}
        return {"type": _AS_WRITTEN}

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def manifest_schema() -> dict[str, Any]:
    models: list[type[Model]] = [Metadata, *(kind.model for kind in KINDS.values())]
    references, shared = models_json_schema(
        [(model, "validation") for model in models], schema_generator=_Generator
    )
    rules = [_when("apiVersion", API_VERSION, {"properties": {"kind": {"enum": [*KINDS]}}})]
    for kind in KINDS.values():
        spec, is_optional = references[kind.model, "validation"], kind.model is Project
        fields = {
            "apiVersion": {"const": API_VERSION},
            "spec": {"anyOf": [spec, {"type": "null"}]} if is_optional else spec,
        }
        required = [] if is_optional else ["spec"]
        rules.append(_when("kind", kind.name, {"properties": fields, "required": required}))
    document = {
        "type": "object",
        "required": ["apiVersion", "kind", "metadata"],
        "properties": {
            "apiVersion": {"type": "string", "examples": [API_VERSION]},
            "kind": {"type": "string", "examples": [*KINDS]},
            "metadata": references[Metadata, "validation"],
        },
        "allOf": rules,
    }
    return {
        "$schema": _Generator.schema_dialect,
        "title": "Agent Orchestrator manifest",
        "if": {"type": "array"},
        "then": {"items": {"$ref": "#/$defs/Document"}},
        "else": {"$ref": "#/$defs/Document"},
        "$defs": {"Document": document, **shared["$defs"]},
    }


def _when(field: str, value: str, then: dict[str, Any]) -> dict[str, Any]:
    return {"if": {"properties": {field: {"const": value}}, "required": [field]}, "then": then}


if __name__ == "__main__":
    print(json.dumps(manifest_schema()))
