import random

from orchestrator_bus.operations.workers import Chunk
from orchestrator_core.redaction import hide
from orchestrator_scheduler.workers.output import Masking

SECRETS = ("abab", "abcabd", "bd-long")


def test_however_output_is_split_or_repeated_it_is_masked_as_a_whole():
    for seed in range(500):
        rng = random.Random(seed)
        text = "".join(rng.choices([*SECRETS, *"abcd-", "ab"], k=12)).encode()
        cuts = [*sorted(rng.sample(range(len(text)), 4)), len(text)]
        received, logged, stored, start = {}, {}, b"", 0
        for end in cuts:
            chunk = Chunk("stdout", start, 0, text[start:end])
            for _ in range(rng.randint(1, 2)):  # The reply may be lost.
                masking = Masking(SECRETS, received, logged)
                for masked in masking.take([chunk], is_last=end == len(text)):
                    assert masked.offset == len(stored)
                    stored += masked.data
                received, logged = masking.received, {"stdout": len(stored)}
            start = end - len(masking.held["stdout"])

        assert stored == hide(text, SECRETS)
