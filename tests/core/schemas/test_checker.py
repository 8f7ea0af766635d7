import asyncio
import json
import socket

import pytest

from orchestrator_core.schemas.checker import Checker


@pytest.fixture(scope="module")
def ask():
    checker = Checker()
    return lambda check, *args: [e.located() for e in asyncio.run(getattr(checker, check)(*args))]


@pytest.mark.parametrize(
    ("schema", "said"),
    [
        ({"type": "text"}, "$.type: 'text' is not"),
        ({"properties": {"a": {"minimum": "1"}}}, "$.properties.a.minimum: '1' is not of type"),
        ({"properties": {"a": 5}}, "$.properties.a: 5 is not of type"),
        ({"pattern": "("}, "is not a 'regex'"),
        ({"patternProperties": {"[": {}}}, "is not a 'regex'"),
        ({"items": {"$ref": "#/$defs/absent"}}, "is not in this schema"),
        ({"required": ["a"], "$ref": "#/required/0"}, "is not in this schema"),
        ({"$ref": "#"}, "leads back to itself"),
        (
            {
                "$defs": {
                    "a": {"not": {"$ref": "#/$defs/b"}},
                    "b": {"anyOf": [{"$ref": "#/$defs/a"}]},
                }
            },
            "leads back to itself",
        ),
    ],
)
def test_a_bad_schema_has_one_problem(ask, schema, said):
    (problem,) = ask("check_schema", schema)
    assert said in problem


def test_a_reference_is_never_fetched(ask, tmp_path):
    (tmp_path / "other.json").write_text("{}")
    with socket.create_server(("127.0.0.1", 0)) as server:
        for place in (
            f"http://127.0.0.1:{server.getsockname()[1]}/a",
            f"file://{tmp_path}/other.json",
        ):
            assert "is never fetched" in ask("check_schema", {"$ref": place})[0]
            assert "could not be checked" in ask("check_value", {"$ref": place}, "1")[0]
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


TREE = {"properties": {"size": {"type": "integer"}, "parts": {"items": {"$ref": "#"}}}}
OLDER = {"$schema": "http://json-schema.org/draft-07/schema#", "items": [{"type": "integer"}]}
ANCHORED = {"$id": "urn:a", "$defs": {"n": {"$anchor": "n", "type": "integer"}}, "$ref": "#n"}
LONG = "a" * 5000


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        (TREE, {"parts": [{"size": 1}]}, {"parts": [{"parts": [{"size": "big"}]}]}),
        (OLDER, [1, "a"], ["a"]),
        (ANCHORED, 1, 1.5),
        ({"prefixItems": [{"const": None}], "unevaluatedItems": False}, [None], [None, 1]),
        ({"pattern": "^(a+)+$"}, LONG, LONG + "!"),
        (
            {"patternProperties": {"^(a+)+$": {}}, "additionalProperties": False},
            {LONG: 1},
            {LONG + "!": 1},
        ),
        ({"pattern": "^(?!draft)"}, "final", "draft"),
        ({"pattern": r"^\p{Han}+$"}, "提示", "hint"),
        ({"pattern": r"^\d+$"}, "12", "12\n"),
        ({"uniqueItems": True}, [1, True, {"a": 0}, {"a": False}], [{"a": [1]}, {"a": [1.0]}]),
        (
            {"uniqueItems": True},
            [{"n": n} for n in range(30_000)],
            [{"n": n % 9} for n in range(99)],
        ),
    ],
    ids=lambda _: "",
)
def test_schemas_tell_good_from_bad(ask, schema, good, bad):
    assert ask("check_schema", schema) == []
    assert ask("check_value", schema, json.dumps(good)) == []
    (problem,) = ask("check_value", schema, json.dumps(bad))
    assert "could not be checked" not in problem and len(problem) <= 300


def test_endless_work_is_given_up_and_the_next_check_is_served(ask):
    layers = {f"n{n}": {"allOf": [{"$ref": f"#/$defs/n{n + 1}"}] * 2} for n in range(40)}
    fanning_out = {"$ref": "#/$defs/n0", "$defs": {**layers, "n40": {}}}

    assert ask("check_value", fanning_out, "1") == [
        "could not be checked within 3 s of processor time"
    ]
    assert ask("check_value", TREE, "[" * 100_000) == ["is nested too deeply to be checked"]
    assert ask("check_value", {"type": "integer"}, "1") == []


@pytest.mark.parametrize(
    ("value", "passes"),
    [("plain", True), ("NaN", True), ('"a"', True), ('{"other": 1}', True), ("12", False)],
)
def test_a_value_that_is_no_object_is_checked_under_the_name_value(ask, value, passes):
    schema = {"type": "object", "properties": {"value": {"type": "string"}}}

    assert (ask("check_value", schema, value) == []) == passes


def test_a_rule_that_is_false_or_fails_gives_its_message(ask):
    rules = [("self.low < self.high", "low comes first"), ("self.absent", None), ("true", "never")]

    false, failed = ask("check_spec", {}, {"low": 2, "high": 1.5}, rules)

    assert false == "breaks a rule: low comes first"
    assert failed.startswith("breaks a rule: self.absent (the rule gave an error: ")
