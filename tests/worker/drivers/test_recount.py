"""What a run used, if it ended before it could say. The records are as the real programs write."""

import json
import os
from datetime import UTC, datetime

import pytest

from orchestrator_bus.operations.drivers import DriverCall, ProviderSession, Usage
from orchestrator_worker.drivers.programs import PROGRAMS

SESSION = "4a273887-32b4-4b3b-871a-72088625a8e3"
FILES = {
    "codex": f"sessions/2027/01/02/rollout-2027-01-02T15-59-30-{SESSION}.jsonl",
    "gemini": f"work/chats/session-1798905718253-{SESSION[:8]}.jsonl",
}
ODD = [
    '{"tokens": null, "token_count": 1}',
    '["tokens", "token_count"]',
    '{"tokens": "token_count"',
]


def begun(provider, state):
    earlier = ProviderSession(SESSION, Usage(100, 20))
    program = PROGRAMS[provider](DriverCall(provider, provider, session=earlier))
    list(program.start(SESSION))
    file = state / FILES[provider]
    file.parent.mkdir(parents=True)
    return program, file


def test_codex_is_billed_what_its_totals_have_gained(tmp_path):
    def totals(read, written):
        info = {"total_token_usage": {"input_tokens": read, "output_tokens": written}}
        return json.dumps({"type": "event_msg", "payload": {"type": "token_count", "info": info}})

    program, file = begun("codex", tmp_path)
    file.write_text("\n".join([totals(100, 20), totals(300, 25), totals(1100, 70), *ODD]))
    program.recount(tmp_path)
    assert (program.usage, program.session().totals) == (Usage(1000, 50), Usage(1100, 70))


def test_gemini_is_billed_once_for_each_reply_of_this_run(tmp_path):
    def reply(id, secs, read):
        at = datetime.fromtimestamp(program.began + secs, UTC).isoformat()
        return json.dumps({"id": id, "timestamp": at, "tokens": {"input": read, "output": 5}})

    program, file = begun("gemini", tmp_path)
    replies = [reply("copied", -1, 7), reply("a", 1, 100), reply("a", 1, 100), reply("b", 2, 900)]
    file.write_text("\n".join([*ODD, *replies]))
    program.recount(tmp_path)
    assert program.usage == Usage(1000, 10)


@pytest.mark.parametrize("provider", FILES)
def test_a_pipe_in_the_place_of_the_file_is_not_waited_for(tmp_path, provider):
    program, file = begun(provider, tmp_path)
    os.mkfifo(file)
    program.recount(tmp_path)
    assert program.usage is None
