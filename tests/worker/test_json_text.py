import pytest

from orchestrator_worker.json_text import extract


@pytest.mark.parametrize(
    ("text", "path", "value"),
    [
        ('{"a": {"b-c": "x"}}', "$.a.b-c", "x"),
        ('{"a": [1, {"b": "中"}]}', "a", '[1,{"b":"中"}]'),
        ('{"a.b": [{"id": 1}, {"id": 2}]}', "$['a.b'][*].id", "[1,2]"),
        ('{"a": [1, 2]}', "$.a[1]", "2"),
        ('Here:\n```json\n{"a": 1}\n```', "$.a", "1"),
        ('[INFO] first {"b": 1} then {"a": "' + "y" * 5000 + '"} end', "$.a", "y" * 5000),
        ("{id: docs/a.md, ok: true}", "$", '{"id":"docs/a.md","ok":true}'),
        ('{"a": 1}', "$.b", None),
        ("plain words", "$", None),
        ('"{\\"a\\": 1}"', "$.a", None),
    ],
    ids=lambda value: str(value)[:20],
)
def test_extract(text, path, value):
    assert extract(text, path) == value


@pytest.mark.parametrize("piece", ["[", '{"a":', '["', "[1, x\n"])
def test_a_megabyte_of_near_json_is_got_through(piece):
    assert extract(piece * (10**6 // len(piece)), "$.missing") is None
