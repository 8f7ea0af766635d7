"""What workers say of their terminals. A worker is believed only about the runs it was given."""

import time
from collections.abc import Callable
from functools import partial
from typing import TypeVar

from orchestrator_bus.errors import Code, OrchestratorError
from orchestrator_bus.operations.sent_events import CollectEvents
from orchestrator_bus.operations.terminals import (
    AppendTranscript,
    DescribeRun,
    Order,
    ReportSession,
    RunFacts,
    session_id,
)
from orchestrator_core.runtime.call import Call
from orchestrator_core.runtime.service import handles
from orchestrator_core.storage.writer import Batch
from orchestrator_sessiond import lifecycle, removal, transcripts
from orchestrator_sessiond.lifecycle import Change, Session
from orchestrator_sessiond.policy import ask_scheduler
from orchestrator_sessiond.registry import Decision
from orchestrator_sessiond.sessiond import Sessiond

T = TypeVar("T")


@handles(ReportSession)
async def report(sessiond: Sessiond, call: Call, request: ReportSession) -> Order:
    def take(batch: Batch, session: Session, facts: RunFacts) -> Order:
        for decide in _decisions(request, facts):
            session = sessiond.registry.change(batch, session.id, decide)
        if session.is_reclaimed:
            return "reclaim"
        return "close" if session.closed_by and session.state == "draining" else "keep"

    order = await _with_session(sessiond, call, request, take)
    if request.end:  # The step's result comes next, and its session's events belong before it.
        await ask_scheduler(sessiond.link, CollectEvents(sender="sessiond"))
    return order or "keep"


@handles(AppendTranscript)
async def append(sessiond: Sessiond, call: Call, request: AppendTranscript) -> int:
    def take(batch: Batch, session: Session, facts: RunFacts) -> int:
        if session.is_expired:
            return 0
        stored = sessiond.registry.change(
            batch,
            session.id,
            lambda same, _: Change(transcripts.append(batch, same, request, facts["secrets"])),
        )
        return max(request.offset + len(request.data) - stored.received, 0)

    return await _with_session(sessiond, call, request, take) or 0


def _decisions(report: ReportSession, facts: RunFacts) -> list[Decision]:
    pid, end = report.pid, report.end
    decisions: list[Decision] = []
    if pid:
        decisions.append(lambda session, now: lifecycle.confirm(session, pid, now))
    if end and (failure := end.failure):
        decisions.append(lambda session, now: lifecycle.fail(session, failure, now))
    elif end:
        decisions.append(lambda session, now: lifecycle.close(session, end.exit_code, now))
    else:
        if report.is_stopping:
            decisions.append(lifecycle.drain)
        if facts["may_reclaim"]:
            decisions.append(lambda session, _: lifecycle.reclaim(session))
    return decisions


async def _with_session(
    sessiond: Sessiond,
    call: Call,
    about: ReportSession | AppendTranscript,
    take: Callable[[Batch, Session, RunFacts], T],
) -> T | None:
    """Commit a change to a run's session, which is recorded if need be. None if it is deleted."""
    facts = await ask_scheduler(sessiond.link, DescribeRun(task=about.task, run=about.run))
    if facts is None:  # The scheduler has its processes killed.
        await sessiond.writer.submit(partial(removal.delete, sessiond, session_id(about.run)))
        return None
    if facts["worker"] != call.caller.actor:
        refusal = f"run {about.run} was not given to worker {call.caller.actor}"
        raise OrchestratorError(Code.AUTHORIZATION_DENIED, refusal)

    def change(batch: Batch) -> T:
        if not (session := sessiond.registry.find(batch, session_id(about.run))):
            sessiond.registry.add(batch, session := _new(about.task, about.run, facts))
        return take(batch, session, facts)

    return await sessiond.writer.submit(change)


def _new(task: str, run: str, facts: RunFacts) -> Session:
    now = time.time()
    return Session(
        id=session_id(run),
        project=facts["project"],
        task_id=task,
        item_id=facts["item"],
        run_id=run,
        step=facts["step"],
        agent=facts["agent"],
        worker=facts["worker"],
        created_at=now,
        updated_at=now,
        is_expired=facts["fate"] == "expired",
    )
