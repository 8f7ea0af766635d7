import pytest

from orchestrator_core.expressions import MISSING, Expression, ExpressionError

VALUES = {
    "none": None,
    "many": list(range(1500)),
    "half_a_pair": "\ud800",
    "huge": "a" * 2**23,
    "page": "a" * 4096,
    "half": 0.5,
    "one": 1,
    "yes": True,
    "text": "a",
    "ids": ["a", 1],
    "pairs": {"k": "v"},
}


def holds(text):
    return Expression(text).holds(lambda name: VALUES.get(name, MISSING))


@pytest.mark.parametrize(
    "text",
    [
        "half != null && half < 0.8",
        "!(none != null && none < 0.8)",
        "one == 1.0 && half < one && one >= half",
        "one != 'a' && text != 1 && yes != 1 && yes != 'true'",
        "text in ids && 1.0 in ids && !('b' in ids) && 'k' in pairs",
        "ids.exists(x, x == 'a') && size(ids.filter(x, x == 1)) == 1",
        "has(pairs.k) && !has(pairs.other) && text.startsWith('a')",
        "ids == ['a', 1] && text < 'b'",
        "huge.contains('a') && size(huge + text) > 1 && type(ids) == list",
        "(one > 0 ? -one : one) * 2 + 3 == 1 && {'k': [one]}['k'][0] == 1",
        "yes || unset > 1",
        "many.all(x, x >= 0) && many.exists(x, x == 1499)",
    ],
)
def test_true_expressions(text):
    assert holds(text)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("unset > 1", "^unset is not set$"),
        ("one + 1", "neither true nor false"),
        ("none > 0.5 && text != ''", r"these types \(none is null, text is a string\)"),
        ("many.all(x, many.exists_one(y, y == x))", "take too long"),
        ("many.map(x, many.map(y, y)).size() > 0 || true", "take too long"),
        ("many.all(x, many.all(y, 1 / 0 == 1))", "take too long"),
        ("['a']" + ".map(x, x + x)" * 60 + ".size() > 0", "take too long"),
        ("[1]" + ".map(x, [x, x])" * 60 + " < 1", "take too long"),
        ("[" + "huge, " * 2000 + "huge].foo", "take too long"),
        ("[huge].all(h, many.all(x, !h.matches('b$')))", "take too long"),
        ("size(" + "page + " * 2000 + "page) > 0", "take too long|recursion"),
        ("one / 0 == 1", "zero"),
        ("half_a_pair", "it gives \\?,"),
        ("one >", "syntax error"),
        ("", "syntax error"),
        ("true || " * 3000 + "true", "16 KiB"),
    ],
    ids=lambda text: text[:20],
)
def test_errors_say_what_is_wrong(text, message):
    with pytest.raises(ExpressionError, match=message):
        holds(text)


def test_names_leave_out_functions_fields_and_macro_variables():
    assert Expression("size(a.b) > 0 && c.all(x, x > d) && x").names == {"a", "c", "d", "x"}
    assert Expression("c.all(x, x > size)").names == {"c", "size"}


def test_equal_values_of_other_types_are_not_taken_for_each_other():
    expression = Expression("x == 1")

    assert [expression.holds({"x": x}.get) for x in (1, True, 1.0, "1")] == [
        True,
        False,
        True,
        False,
    ]
