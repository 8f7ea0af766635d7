import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator_bus import Code, OrchestratorError
from orchestrator_sessiond import lifecycle
from orchestrator_sessiond.lifecycle import NEXT, Holder, Session

A, B = Holder("uid:1", "a"), Holder("uid:1", "b")
NAMES = ("id", "project", "task_id", "item_id", "run_id", "step", "agent", "worker")
OPENING = Session(**dict.fromkeys(NAMES, "x"), created_at=0, updated_at=0)
HELD = lifecycle.grant(lifecycle.confirm(OPENING, 7, 0).session, A, 0).session


def test_a_lease_lasts_30_s_from_its_last_use_and_then_goes_to_the_next():
    renewed = lifecycle.renew(HELD, A, 1, 20).session
    assert (renewed.version, lifecycle.expire(renewed, 49.9).event) == (HELD.version, None)

    lapsed, event, _ = lifecycle.expire(renewed, 50)
    taken = lifecycle.grant(lapsed, B, 50).session

    assert (lapsed.state, event) == ("detached", "session_lease_expired")
    assert (taken.writer, taken.token, taken.version) == (B, 2, HELD.version + 2)


@pytest.mark.parametrize(("holder", "token"), [(A, 0), (A, 2), (B, 1), (Holder("uid:2", "a"), 1)])
def test_the_fence_wants_the_actor_the_client_and_the_token(holder, token):
    with pytest.raises(OrchestratorError) as refusal:
        lifecycle.fence(HELD, holder, token)
    assert refusal.value.code == Code.FENCING_REJECTED


MOVES = [
    lambda s, now: lifecycle.confirm(s, 7, now),
    lambda s, now: lifecycle.grant(s, A, now),
    lambda s, now: lifecycle.grant(s, B, now),
    lambda s, now: lifecycle.renew(s, A, s.token, now),
    lambda s, now: lifecycle.release(s, B, s.token, now),
    lambda s, now: lifecycle.accept(s, A, 1, 5, now),
    lambda s, now: lifecycle.request_close(s, "r", None, now),
    lambda s, now: lifecycle.close(lifecycle.confirm(s, 7, now).session, 0, now),
    lambda s, now: lifecycle.fail(s, "lost", now),
    lifecycle.drain,
]


@given(st.lists(st.tuples(st.sampled_from(MOVES), st.integers(0, 40)), max_size=30))
def test_whatever_happens_a_new_writer_has_a_new_token_and_an_end_is_final(moves):
    session, now = OPENING, 0
    for move, secs in moves:
        now += secs
        before = lifecycle.expire(session, now).session
        try:
            session = move(before, now).session
        except OrchestratorError:
            continue
        assert (session.state == "active") == (session.lease_expires_at is not None)
        assert session.token >= before.token
        if session.state == "active" and session.writer != before.writer:
            assert (before.state, session.token) == ("detached", before.token + 1)
        is_same = (session.state, session.token) == (before.state, before.token)
        assert (session.version == before.version) == is_same
        assert NEXT[before.state] or session == before
