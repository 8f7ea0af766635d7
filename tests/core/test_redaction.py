import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator_core.redaction import Redactor, hide, redact

PATTERNS = ["token", "password", "api_key", "authorization"]
EXAMPLES = {
    "GITHUB_TOKEN=abc123 next": "GITHUB_TOKEN=[REDACTED] next",
    "Password: hunter2\nok": "Password: [REDACTED]\nok",
    '{"api_key": "a \\" b", "n": 1}': '{"api_key": "[REDACTED]", "n": 1}',
    '{"text": "{\\"token\\": \\"abc\\"}"}': '{"text": "{\\"token\\": \\"[REDACTED]\\"}"}',
    '{"tokens":5,"n":1}': '{"tokens":[REDACTED],"n":1}',
    '{"input_tokens":5} output_token=x': '{"input_tokens":5} output_token=[REDACTED]',
    "token.py:12: at test_token.py::a": "token.py:12: at test_token.py::a",
    "X-Api-Key: abc db.password.old=x": "X-Api-Key: [REDACTED] db.password.old=[REDACTED]",
    "password='a b' x": "password='[REDACTED]' x",
    "Authorization: Bearer abc.def end": "Authorization: [REDACTED] end",
    "token_id=1 token=2": "token_id=[REDACTED] token=[REDACTED]",
    "password=pa\\ss'w\"d end": "password=[REDACTED] end",
    f"token={'x' * 3000} end": "token=[REDACTED] end",
    f'token="{"x y" * 1000}" end': 'token="[REDACTED]" end',
    "the token is fine, and so is password:\nnext": "the token is fine, and so is password:\nnext",
}


@pytest.mark.parametrize("text", EXAMPLES, ids=lambda text: text[:30])
def test_the_value_after_a_secret_name_is_masked(text):
    assert redact(text, PATTERNS) == EXAMPLES[text]


@pytest.mark.parametrize("text", EXAMPLES, ids=lambda text: text[:30])
@given(cuts=st.lists(st.integers(1, 9) | st.just(700), min_size=1, max_size=5))
def test_how_a_stream_is_split_makes_no_difference(text, cuts):
    redactor, rest, masked = Redactor(PATTERNS), text.encode(), b""
    while rest:
        cuts = cuts[1:] + cuts[:1]
        masked += redactor.feed(rest[: cuts[0]])
        rest = rest[cuts[0] :]
    assert masked.decode() == EXAMPLES[text]


def test_no_patterns_mask_nothing():
    assert redact("token=abc", []) == "token=abc"


PEM = '-----BEGIN-----\n"密钥"\\\n-----END-----\n'


@pytest.mark.parametrize(
    ("text", "secrets", "masked"),
    [
        ("a s3cr3t b s3cr3t", ["s3cr3t"], "a # b #"),
        ("abc 密钥密 密钥密钥", ["abc", "密钥密", "", "密钥密钥"], "abc 密钥密 #"),
        ("<abcdef>", ["abcd", "cdef"], "<#>"),
        ("<abcdefg>", ["abcdefg", "bcde"], "<#>"),
        ("<abababab>", ["abab"], "<#>"),
        ("abcdabcd", ["abcd"], "##"),
        ("REDA x", ["REDA", "DACT"], "# x"),
        (f"<{PEM}> <{PEM.strip()}>", [PEM], "<#> <#>"),
        (json.dumps(PEM) + json.dumps(PEM, ensure_ascii=False), [PEM], '"#""#"'),
        (json.dumps(json.dumps(PEM)), [PEM], '"\\"#\\""'),
    ],
)
def test_secrets_are_masked_in_each_spelling(text, secrets, masked):
    masked = masked.replace("#", "[REDACTED]")

    assert redact(text, PATTERNS, secrets) == masked
    assert hide(text, secrets) == masked
    assert hide(text.encode(), secrets) == masked.encode()


@pytest.mark.parametrize(
    ("text", "secret", "masked"),
    [
        ("token=s3cr3t end", "s3cr3t", "token=# end"),
        ("token=ab-s3cr3t-cd end", "s3cr3t", "token=# end"),
        ("token=two words end", "two words", "token=# end"),
        ("password=hunter2 end", "password", "#=# end"),
    ],
)
def test_neither_kind_of_masking_defeats_the_other(text, secret, masked):
    assert redact(text, PATTERNS, [secret]) == masked.replace("#", "[REDACTED]")


def test_hiding_leaves_named_values_alone():
    assert hide("token=abc s3cr3t", ["s3cr3t"]) == "token=abc [REDACTED]"


def test_only_what_might_begin_a_secret_is_held_back():
    redactor = Redactor(PATTERNS, ["s3cr3t"])

    assert redactor.feed(b"plain\n") == b"plain\n"
    assert redactor.feed(b"yes s3c") == b"yes "
    assert redactor.feed(b"x s3cr3t") == b"s3cx [REDACTED]"
    assert redactor.feed(b" s3") == b" "
    assert (redactor.flush(), redactor.flush()) == (b"s3", b"")


def test_a_secret_that_overlaps_itself_without_end_is_not_hoarded():
    redactor = Redactor([], ["aaaa"])

    assert [redactor.feed(b"a" * 100) for _ in range(3)] == [b"[REDACTED]", b"", b""]
    assert redactor.flush() == b""


def in_pieces(redactor, data, cuts):
    masked = b""
    while data:
        cuts = cuts[1:] + cuts[:1]
        masked += redactor.feed(data[: cuts[0]])
        data = data[cuts[0] :]
    return masked + redactor.flush()


SECRETS = st.lists(st.text("ab密", min_size=4, max_size=7), min_size=1, max_size=3)
CUTS = st.lists(st.integers(1, 12), min_size=1, max_size=6)


@given(secrets=SECRETS, cuts=CUTS, data=st.data())
def test_any_split_shows_exactly_what_no_secret_covers(secrets, cuts, data):
    part = st.sampled_from(secrets) | st.text("ab密 ", max_size=4)
    text = "".join(data.draw(st.lists(part, max_size=12)))
    covered = {
        start + offset
        for secret in secrets
        for start in range(len(text))
        if text.startswith(secret, start)
        for offset in range(len(secret))
    }

    masked = in_pieces(Redactor([], secrets), text.encode(), cuts).decode()

    assert masked == hide(text, secrets)
    assert masked.replace("[REDACTED]", "") == "".join(
        each for position, each in enumerate(text) if position not in covered
    )


@given(secrets=SECRETS, cuts=CUTS, data=st.data())
def test_any_split_masks_secrets_and_named_values_as_one_read_does(secrets, cuts, data):
    part = st.sampled_from([*secrets, "token=", 'token: "', '"', " ", "\n", "a", "x"])
    text = "".join(data.draw(st.lists(part, max_size=12)))

    masked = in_pieces(Redactor(PATTERNS, secrets), text.encode(), cuts).decode()

    assert masked == redact(text, PATTERNS, secrets)
    assert not any(secret in masked for secret in secrets)
