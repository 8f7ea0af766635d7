"""The smallest valid value of a type, such as a request of any operation."""

from pydantic import TypeAdapter


def example(annotation):
    adapter = TypeAdapter(annotation)
    schema = adapter.json_schema()
    return adapter.validate_python(_smallest(schema, schema.get("$defs", {})))


def _smallest(schema, named):
    if "$ref" in schema:
        return _smallest(named[schema["$ref"].rpartition("/")[2]], named)
    if "const" in schema or "enum" in schema:
        return schema["enum"][0] if "enum" in schema else schema["const"]
    if "anyOf" in schema:
        return _smallest(schema["anyOf"][0], named)
    match schema.get("type"):
        case "object":
            fields = schema.get("required", ())
            return {name: _smallest(schema["properties"][name], named) for name in fields}
        case "array":
            items = schema.get("prefixItems") or [schema.get("items")] * schema.get("minItems", 0)
            return [_smallest(each, named) for each in items]
        case "string":
            return "a" * max(schema.get("minLength", 1), 1)
        case "integer" | "number":
            return schema.get("minimum", schema.get("exclusiveMinimum", 0) + 1)
        case "boolean":
            return True
    return None
