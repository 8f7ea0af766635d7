"""What each tool does."""

import asyncio
import os
import uuid
from typing import TYPE_CHECKING, Any, NamedTuple

from orchestrator_bus.errors import Code, OrchestratorError
from orchestrator_bus.operation import Operation, Reply
from orchestrator_bus.operations.attention import AskQuestion, AwaitAnswer
from orchestrator_bus.operations.drivers import Toolbox
from orchestrator_core import coordination as tools
from orchestrator_core.redaction import hide
from orchestrator_core.secrecy import hide_in
from orchestrator_worker import json_text, launch, relay, tickets
from orchestrator_worker.coordination import tally, trial
from orchestrator_worker.drivers.stage import Stage
from orchestrator_worker.run import Run

if TYPE_CHECKING:
    from orchestrator_worker.worker import Worker

_DEFAULT_TARGETS = {"workspace": ""}  # An empty command is detected.
_STDOUT_CHARACTERS, _STDERR_CHARACTERS = 8000, 4000
_UNCUT_CHARACTERS = 2**18  # Secrets go before the cut, which could leave half of one.
_SUMMARY_BYTES = 1000
_QUESTION_BYTES = 2**16
_LISTED_TICKETS = 100
_ITEM_BYTES = 2**18  # Of a run. They are stored again with each of its events.
_RETRY_SECS = 0.25
_OUTAGES = (Code.SERVICE_UNAVAILABLE, Code.OUTCOME_UNKNOWN, Code.SIDE_EFFECT_UNAVAILABLE)


class Refusal(Exception):
    """Its text is for the agent."""


class Outcome(NamedTuple):
    answer: dict[str, Any]  # For the agent.
    effect: dict[str, Any] = {}  # For the engine.


class Actions:
    def __init__(self, worker: "Worker", run: Run, stage: Stage, box: Toolbox) -> None:
        self.box = box
        self._worker, self._run, self._stage = worker, run, stage
        self._commands = box.test_targets or _DEFAULT_TARGETS
        self.targets = [*self._commands]
        self._place = run.assignment.work_dir, box.ticket_dir, box.document
        self._one_at_a_time = asyncio.Lock()  # Tests share a directory, and tickets follow tests.
        self._latest: tuple[str, tickets.Failure] | None = None  # With its target, if it failed.
        self._generated = set(box.generated)
        self._item_bytes = 0

    async def perform(self, tool: tools.Tool) -> Outcome:
        match tool:
            case tools.RunTests():
                async with self._one_at_a_time:
                    return await self._run_tests(tool.target or self.targets[0])
            case tools.MarkItem():
                return self._mark(tool.status, tool.summary)
            case tools.MarkDone():
                return self._mark("verified", tool.summary)
            case tools.CreateTicket():
                async with self._one_at_a_time:
                    return await self._create_ticket()
            case tools.ScanTickets():
                paths = await asyncio.to_thread(tickets.active, *self._place)
                listed = [*map(self._as_seen, paths[:_LISTED_TICKETS])]
                return Outcome({"count": len(paths), "tickets": listed})
            case tools.GenerateItems():
                return self._generate(tool)
            case tools.AskHuman():
                return await self._ask(self._stage.mask(tool.question, _QUESTION_BYTES))
        raise NotImplementedError(tool.name)

    async def _run_tests(self, target: str) -> Outcome:
        if target not in self._commands:
            raise Refusal(f"there is no target {target!r:.60}. Use: {', '.join(self.targets)}")
        self._latest, assignment = None, self._run.assignment
        try:
            exit_code, *streams = await trial.run(self._worker, self._run, self._commands[target])
        except launch.CannotStart as error:
            raise Refusal(str(error)) from None
        passed, failed = await asyncio.to_thread(tally.count, "\n".join(streams))
        stdout, stderr = await asyncio.to_thread(lambda: [*map(self._masked_end, streams)])
        effect = {}
        if exit_code:
            failure = tickets.Failure(assignment.task, self.box.step, exit_code, [], stdout, stderr)
            self._latest = target, failure
        elif target in self.box.ticketed:
            self.box.ticketed.remove(target)
            effect["ticketed"] = [*self.box.ticketed]
        answer = {
            "success": exit_code == 0,
            "exit_code": exit_code,
            "passed": passed,
            "failed": failed,
            "stdout_tail": stdout[-_STDOUT_CHARACTERS:],
            "stderr_tail": stderr[-_STDERR_CHARACTERS:],
        }
        return Outcome(answer, effect)

    def _masked_end(self, text: str) -> str:
        return self._stage.mask(text[-_UNCUT_CHARACTERS:], 2**24)[-_UNCUT_CHARACTERS // 8 :]

    def _mark(self, status: str, summary: str) -> Outcome:
        line = " ".join(self._stage.mask(summary, _SUMMARY_BYTES).replace("\0", "").split())
        return Outcome({"accepted": True}, {"mark": [status, line]})

    async def _create_ticket(self) -> Outcome:
        if not self._latest:
            raise Refusal("a ticket is for a failure. Call this after a run_tests that failed")
        target, failure = self._latest
        active = await asyncio.to_thread(tickets.active, *self._place)
        written = None if active else await asyncio.to_thread(tickets.write, *self._place, failure)
        self.box.ticketed = sorted({*self.box.ticketed, target})
        answer = {"created": bool(written), "path": self._as_seen(written or active[0])}
        return Outcome(answer, {"ticketed": [*self.box.ticketed], "ticket_written": written})

    def _as_seen(self, path: str) -> str:
        """From anywhere but the workspace's top, a ticket needs its whole path."""
        assignment = self._run.assignment
        is_below = assignment.agent and assignment.agent.directory
        is_elsewhere = is_below or assignment.directory != assignment.work_dir
        return os.path.join(assignment.work_dir, path) if is_elsewhere else path

    def _generate(self, tool: tools.GenerateItems) -> Outcome:
        box, secrets = self.box, [*self._run.assignment.secrets, *self._stage.hidden]
        if tool.replace and not box.may_replace:
            raise Refusal("an item's failure still stands, so it stays. Leave out `replace`")
        if taken := sorted({name for each in tool.items for name in each.vars} & {*box.reserved}):
            raise Refusal(f"the workflow has its own {', '.join(taken)}. Name these vars otherwise")
        known, size = (set(), 0) if tool.replace else (self._generated, self._item_bytes)
        new = {hide(each.id, secrets): [each.label, each.vars] for each in tool.items}
        new = {item_id: each for item_id, each in new.items() if item_id not in known}
        new = hide_in(new, secrets)
        size += len(json_text.compact(new).encode())
        if len(known) + len(new) > box.most_items or size > _ITEM_BYTES:
            limit = f"{box.most_items:,} items, of {_ITEM_BYTES >> 10} KiB in all"
            raise Refusal(f"this step may generate {limit}. Give fewer, or shorter ones")
        self._generated, self._item_bytes = {*known, *new}, size
        return Outcome({"created": len(new)}, {"items": new, "replace": tool.replace})

    async def _ask(self, question: str) -> Outcome:
        asked = await self._insist(AskQuestion(question=question), key=uuid.uuid4().hex)
        while not (
            decision := await self._insist(AwaitAnswer(attention_item=asked["attention_id"]))
        ):
            pass
        return Outcome({"approved": decision["approved"], "answer": decision["answer"]})

    async def _insist(self, request: Operation[Reply], key: str = "") -> Reply:
        """Wait out any outage."""
        while True:
            try:
                return await relay.call(self._worker.link, self._run, request, key)
            except OrchestratorError as error:
                if error.code not in _OUTAGES:
                    raise
            await asyncio.sleep(_RETRY_SECS)
