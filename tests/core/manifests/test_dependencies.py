import pytest

from orchestrator_core.manifests.dependencies import narrow
from orchestrator_core.manifests.step import Step

STEPS = [
    Step(id="a"),
    Step(id="b", depends_on=[]),
    Step(id="c", depends_on=["a", "b"]),
    Step(id="d"),
    Step(id="e", depends_on=["d"]),
]


@pytest.mark.parametrize(
    ("chosen", "expected"),
    [
        ("abcde", [None, [], ["a", "b"], None, ["d"]]),
        ("abe", [None, [], ["a", "b"]]),
        ("de", [None, ["d"]]),
        ("e", [[]]),
    ],
)
def test_a_step_that_is_left_out_hands_on_what_it_waited_for(chosen, expected):
    assert [step.depends_on for step in narrow(STEPS, chosen)] == expected


def test_two_segments_that_become_one_keep_their_order():
    steps = [*STEPS[:2], Step(id="qa"), Step(id="y"), Step(id="z", depends_on=[])]

    assert [step.depends_on for step in narrow(steps, "abyz")][2:] == [["a", "b"], ["a", "b"]]
    assert narrow(steps, ["a", "b", "qa", "y", "z"]) == steps
