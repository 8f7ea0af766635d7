"""`task evidence`: opening what a timeline entry points at."""

import re
from functools import partial
from typing import Any

from sqlalchemy import select

from orchestrator_bus.errors import Code, OrchestratorError
from orchestrator_bus.operations.history import OpenedEvidence, OpenEvidence
from orchestrator_bus.operations.workers import SHOWN_COMMAND_CHARACTERS
from orchestrator_core.runtime.call import Call
from orchestrator_core.runtime.service import handles
from orchestrator_core.times import format_time
from orchestrator_scheduler.history.entries import SCHEME, outcome_of
from orchestrator_scheduler.history.past import FINISHES, PastEvent, PastRun, cut, run_number
from orchestrator_scheduler.history.reader import Reader, read_past
from orchestrator_scheduler.scheduler import Scheduler
from orchestrator_scheduler.tables import events, logs
from orchestrator_scheduler.tasks.log_files import LogFiles
from orchestrator_scheduler.upkeep.purges import hidden_up_to

_MOST_BYTES = 64 * 2**10
_MARGIN_BYTES = 16 * 2**10  # Read before the cut, so that a secret across it is still recognized.
_UUID = r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
_RUN = re.compile(rf"{SCHEME}runs/({_UUID})(?:/(stdout|stderr)|/artifacts/([0-9]{{1,4}}))?")
_CHECKPOINT = re.compile(rf"{SCHEME}checkpoints/({_UUID}):([0-9]{{1,18}})")
_SESSION = re.compile(rf"{SCHEME}sessions/([\w-]{{1,100}})")
_REMEDY = "Take a URI from: orchestrator task timeline <task> --verbose"


@handles(OpenEvidence)
async def open_evidence(scheduler: Scheduler, call: Call, request: OpenEvidence) -> OpenedEvidence:
    uri = request.uri
    if found := _RUN.fullmatch(uri):
        task, read = found[1][:24], partial(_of_run, scheduler.log_files, found)
    elif found := _CHECKPOINT.fullmatch(uri):
        task, read = found[1], partial(_of_checkpoint, found)
    elif found := _SESSION.fullmatch(uri):
        remedy = f"Read it with: orchestrator agent session read {found[1]}"
        raise OrchestratorError(Code.INVALID_ARGUMENT, "a transcript is kept by sessiond", remedy)
    else:
        raise OrchestratorError(Code.INVALID_ARGUMENT, f"not an evidence URI: {uri:.100}", _REMEDY)
    try:
        return await read_past(scheduler, call, task, read)
    except OrchestratorError as error:
        raise _not_found(uri) if error.code == Code.NOT_FOUND else error from None


def _of_run(files: LogFiles, uri: re.Match[str], past: Reader) -> OpenedEvidence:
    run_id, stream, artifact = uri.groups()
    if not (run := past.runs([run_id]).get(run_id)):
        raise _not_found(uri.string)
    finish = _finish(past, run_id, run)
    details = {
        "command_run_id": run_id,
        "step_id": run.step,
        "task_item_id": run.item_id,
        "item": finish and finish.item and past.redact(finish.item),
        "agent_id": run.agent or "builtin",
        "worker": run.worker or None,
        "command": cut(past.redact(run.shown or run.template), SHOWN_COMMAND_CHARACTERS),
        "started_at": format_time(run.started_at),
        "ended_at": format_time(run.ended_at),
        "exit_code": run.exit_code,
        "outcome": finish and past.redact(outcome_of(finish)),
    }
    if artifact:
        reported = finish.payload.get("artifacts", []) if finish else []
        if int(artifact) >= len(reported):
            raise _not_found(uri.string)
        return _opened(uri, past, details, past.redact(reported[int(artifact)]))
    opened = _opened(uri, past, details, "")
    opened["expired"] = run.started_at < (past.task.logs_expired_at or 0)
    if not opened["expired"]:
        output = _output(files, past, run_id, stream)
        masked = past.redact(output.decode(errors="replace")).encode()
        start = max(len(masked) - _MOST_BYTES, 0)
        opened["text"] = masked[start:].decode(errors="ignore")
        opened["truncated"] = start > 0 or len(output) >= _MOST_BYTES + _MARGIN_BYTES
    return opened


def _of_checkpoint(uri: re.Match[str], past: Reader) -> OpenedEvidence:
    event = next(past.events(int(uri[2]) - 1, int(uri[2])), None)
    if not event or event.type != "checkpoint_created":
        raise _not_found(uri.string)
    details = {key: event.payload.get(key) for key in ("cycle", "ref", "tag")}
    details |= {"task_item_id": event.item_id, "created_at": format_time(event.at)}
    return _opened(uri, past, details, "")


def _finish(past: Reader, run_id: str, run: PastRun) -> PastEvent | None:
    if run.ended_at is None:
        return None
    about = (events.c.type.in_(FINISHES), events.c.created_at == run.ended_at)
    for after in (past.id_at(run.ended_at) - 1, 0):  # The second, if the clock was set back.
        for event in past.events(after, past.latest, *about, at_once=1):
            if event.run_id == run_id:
                return event
    return None


def _output(files: LogFiles, past: Reader, run_id: str, stream: str | None) -> bytes:
    """The end of one stream, or of both in the order in which they were written."""
    task, pieces, size = past.task, [], 0
    query = select(logs).filter_by(task_id=task.id, run_number=run_number(run_id))
    query = query.filter_by(stream=stream) if stream else query
    query = query.where(logs.c.id > hidden_up_to(past.connection, task, "logs"))
    newest_first = query.order_by(logs.c.id.desc()).execution_options(yield_per=100)
    with past.connection.execute(newest_first) as rows:
        for row in rows:
            pieces.append(row.data or files.read(task.id, run_id, row.stream, row.start, row.size))
            if (size := size + row.size) >= _MOST_BYTES + _MARGIN_BYTES:
                break
    return b"".join(reversed(pieces))


def _opened(uri: re.Match[str], past: Reader, details: dict[str, Any], text: str) -> OpenedEvidence:
    return OpenedEvidence(
        uri=uri.string,
        task_id=past.task.id,
        content_type="text/plain",
        details=details,
        text=text,
        truncated=False,
        expired=False,
        redacted=True,
    )


def _not_found(uri: str) -> OrchestratorError:
    return OrchestratorError(Code.NOT_FOUND, f"evidence not found: {uri}", _REMEDY)
