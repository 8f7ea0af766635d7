import asyncio

from orchestrator_bus import Code, OrchestratorError
from orchestrator_worker.run_log import RunLog


class FlakyLink:
    def __init__(self):
        self.calls, self.stored = 0, bytearray()

    async def call(self, request):
        self.calls += 1
        if self.calls == 2:
            raise OrchestratorError(Code.SERVICE_UNAVAILABLE, "away")
        for chunk in request.chunks:
            assert chunk.offset == len(self.stored)
            self.stored += chunk.data
        return {}


def stored(pieces, scratch, **limits):
    async def go():
        log = RunLog("run", [], link, scratch, **limits)
        for piece in pieces:
            log.add("stdout", 0, piece)
        await log.finish()

    link = FlakyLink()
    asyncio.run(go())
    return link.stored


def test_a_backlog_larger_than_memory_allows_is_stored_whole_and_in_order(tmp_path):
    pieces = [bytes([number]) * 2**20 for number in range(20)]

    assert stored(pieces, tmp_path) == b"".join(pieces)
    assert stored(pieces, tmp_path / "no disk") == b"".join(pieces)


def test_past_the_limit_the_middle_is_dropped(tmp_path):
    pieces = [f"{number}\n".encode() for number in range(10)]

    assert (
        stored(pieces, tmp_path, max_bytes=10, end_bytes=4)
        == b"0\n1\n2\n\n[... 10 bytes of output dropped ...]\n8\n9\n"
    )
