import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator_core.redaction import Redactor, redact

PATTERNS = ["token", "password", "api_key", "authorization"]
EXAMPLES = {
    "GITHUB_TOKEN=abc123 next": "GITHUB_TOKEN=[REDACTED] next",
    "Password: hunter2\nok": "Password: [REDACTED]\nok",
    '{"api_key": "a \\" b", "n": 1}': '{"api_key": "[REDACTED]", "n": 1}',
    '{"text": "{\\"token\\": \\"abc\\"}"}': '{"text": "{\\"token\\": \\"[REDACTED]\\"}"}',
    '{"tokens":5,"n":1}': '{"tokens":[REDACTED],"n":1}',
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
