from hypothesis import given
from hypothesis import strategies as st

from orchestrator_core.live_redaction import LiveRedactor
from orchestrator_core.redaction import redact

SECRETS = ["sk-live-0123456789s", "abab"]


def typed(text, patterns=()):
    redactor = LiveRedactor(patterns, SECRETS)
    return [redactor.show(key.encode(), is_awaited=True).decode() for key in text]


def test_keys_show_at_once_until_they_would_give_a_secret_away():
    assert typed("ssk-x") == list("ssk-x")
    assert typed("sk-lix") == ["s", "k", "-", "", "", "lix"]
    assert "".join(typed(f"{SECRETS[0]} abab ")) == "sk-[REDACTED] a[REDACTED] "
    assert "".join(typed("token=sk x", ["token"])) == "token=[REDACTED] x"


PIECES = st.sampled_from([*SECRETS, "s", "sk-", "sk-live", "ab", "a", " ", "é", "\n"])


@given(st.lists(PIECES), st.integers(1, 9), st.booleans())
def test_made_anew_for_each_write_it_loses_and_repeats_nothing(pieces, size, is_awaited):
    data, shown, place, taken = "".join(pieces).encode(), b"", (0, b""), 0
    for end in range(size, len(data) + size, size):
        redactor = LiveRedactor((), SECRETS, place)
        shown += redactor.show(data[taken:end], is_awaited=is_awaited, is_last=end >= len(data))
        place, taken = redactor.place, end - redactor.held

    whole = redact(data.decode(), (), SECRETS)
    if is_awaited and "[" in whole:
        assert not any(secret in shown.decode() for secret in SECRETS)
        assert shown.count(b"\n") == whole.count("\n") and shown.count(b"[") == whole.count("[")
    else:
        assert shown.decode() == whole
