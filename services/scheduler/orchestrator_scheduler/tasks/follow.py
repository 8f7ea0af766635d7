"""A task's output and events as one stream, read by cursor."""

import math
import time
from collections.abc import Sequence
from itertools import islice
from typing import Any

from sqlalchemy import Connection, Select, Table, bindparam, func, select

from orchestrator_bus.operations.tasks import FollowPage, FollowTask, LogEntry, RunningStep
from orchestrator_core.runtime.call import Call
from orchestrator_core.runtime.notices import arrives
from orchestrator_core.runtime.service import handles
from orchestrator_core.storage.database import Record
from orchestrator_core.times import format_time
from orchestrator_scheduler.engine.state import Task, run_id
from orchestrator_scheduler.scheduler import Scheduler
from orchestrator_scheduler.tables import events, logs
from orchestrator_scheduler.tasks import views
from orchestrator_scheduler.tasks.log_files import LogFiles
from orchestrator_scheduler.tasks.lookup import find_task
from orchestrator_scheduler.upkeep.purges import hidden_up_to

_PAGE_ROWS = 1000
_PAGE_BYTES = 4 * 2**20
_MOST_RUNNING_SHOWN = 100
# A reader that was woken for every step would cost more than the steps do.
_GATHER_SECS = 0.05


def _after_cursor(table: Table) -> Select[*tuple[Any, ...]]:
    unread = (table.c.task_id == bindparam("task"), table.c.id > bindparam("cursor"))
    return select(table).where(*unread).order_by(table.c.id).limit(_PAGE_ROWS)


_LOGS = _after_cursor(logs)
_EVENTS = {"all": _after_cursor(events), "notable": _after_cursor(events).where(~events.c.routine)}
_LAST_EVENT = select(func.max(events.c.id)).where(events.c.task_id == bindparam("task"))


@handles(FollowTask)
async def follow(scheduler: Scheduler, call: Call, request: FollowTask) -> FollowPage:
    task_id = request.task
    if task_id not in scheduler.board.tasks:
        task_id = (await scheduler.database.read(lambda c: find_task(c, call, request.task))).id
    scheduler.excuse_caller(call, task_id)

    async def read() -> tuple[FollowPage, bool]:
        has_workers = bool(scheduler.fleet.online())
        # Taken first, so that a run which is missing here has all its output in the page.
        task = scheduler.board.tasks.get(task_id)
        running = _running(task) if task else []
        through = task.items_through if task and task.status == "running" else 0
        page, is_full = await scheduler.database.read(
            lambda connection: _read(
                connection, scheduler.log_files, call, request, task_id, has_workers
            )
        )
        page["running"], page["items_through"] = running, max(through, page["items_through"])
        return page, is_full

    with (
        scheduler.notices.listening(task_id) as news,
        scheduler.notices.listening((task_id, "at_rest")) as rest,
    ):
        page, is_full = await read()
        # The first page says how the task stands, so it never waits.
        if not is_full and not page["done"] and request.cursor:
            awaited = news if request.logs or request.events != "none" else rest
            is_empty = not page["logs"] and not page["events"]
            has_news = is_empty and await arrives(awaited, within=request.wait_secs)
            if await arrives(rest, within=_GATHER_SECS) or has_news:
                page, _ = await read()
    return page


def _read(
    connection: Connection,
    files: LogFiles,
    call: Call,
    request: FollowTask,
    task_id: str,
    has_workers: bool,
) -> tuple[FollowPage, bool]:
    task = find_task(connection, call, task_id)
    cursor, skip = request.cursor, 0
    expired = hidden_up_to(connection, task, "logs")
    if request.tail is not None and not cursor:
        cursor, skip = _tail_start(connection, files, task_id, request.tail, expired)
    place = {"task": task_id, "cursor": max(cursor, hidden_up_to(connection, task, "events"))}
    event_rows = (
        connection.execute(_EVENTS[request.events], place).all() if request.events != "none" else []
    )
    place["cursor"] = max(cursor, expired)
    log_rows = connection.execute(_LOGS, place).all() if request.logs else []
    # Where one list was cut, the other must stop too, or the cursor would pass unread rows.
    cuts = [rows[-1].id for rows in (event_rows, log_rows) if len(rows) == _PAGE_ROWS]
    cuts += _byte_limit(log_rows)
    last_log = log_rows[-1].id if log_rows else cursor
    end = min(cuts) if cuts else max(last_log, connection.scalar(_LAST_EVENT, place) or 0)
    entries = [_log_entry(files, row) for row in log_rows if row.id <= end]
    if skip:
        entries[0]["data"] = entries[0]["data"][skip:]
    if request.logs and task.logs_expired_at:
        # A later page is told too, if the output expired while it was being read.
        is_all_gone = (task.ended_at or math.inf) <= task.logs_expired_at and not cuts
        if not request.cursor or is_all_gone:
            entries.insert(0, _expiry_notice(task.logs_expired_at))
    has_ended = task.at_rest and task.status != "created"
    page = FollowPage(
        task=views.summary(task, has_workers=has_workers),
        items_through=task.finished_items,
        running=[],
        events=[views.event_info(row) for row in event_rows if row.id <= end],
        logs=entries,
        cursor=end,
        done=not cuts and (has_ended or not request.wait_secs),
    )
    return page, bool(cuts)


def _byte_limit(rows: Sequence[Record]) -> list[int]:
    total = 0
    for row in rows:
        total += row.size
        if total >= _PAGE_BYTES:
            return [row.id]
    return []


def _log_entry(files: LogFiles, row: Record) -> LogEntry:
    task_id, entry_id, number, step, item, stream, at, start, size, data = row
    run = run_id(task_id, number)
    if data is None:
        data = files.read(task_id, run, stream, start, size)
    return LogEntry(
        id=entry_id, run_id=run, step=step, item=item, stream=stream, time=at, data=data
    )


def _expiry_notice(at: float) -> LogEntry:
    """An entry that belongs to no run."""
    data = f"[the log has expired: output up to {format_time(at)} was removed]\n".encode()
    return LogEntry(id=0, run_id="", step="", item=None, stream="stderr", time=at, data=data)


def _tail_start(
    connection: Connection, files: LogFiles, task_id: str, lines: int, expired: int
) -> tuple[int, int]:
    """The cursor from which the last `lines` lines follow, and the bytes to skip after it."""
    kept = select(logs).where(logs.c.task_id == task_id, logs.c.id > expired)
    newest_first = kept.order_by(logs.c.id.desc())
    following = None
    with connection.execute(newest_first.execution_options(yield_per=200)) as rows:
        for row in rows:
            data, source = _log_entry(files, row)["data"], (row.run_number, row.stream)
            # Walk back over line ends; the end of another run's output ends a line too.
            if source != following or data.endswith(b"\n"):
                if not lines:
                    return row.id, 0
                lines -= 1
            at = len(data) - 1
            while (at := data.rfind(b"\n", 0, at)) >= 0:
                if not lines:
                    return row.id - 1, at + 1
                lines -= 1
            following = source
    return 0, 0


def _running(task: Task) -> list[RunningStep]:
    now = time.time()
    return [
        RunningStep(
            run_id=run.id,
            step=run.step.id,
            item=run.item.path if run.item else None,
            agent=run.agent,
            elapsed_secs=now - run.started_at,
        )
        for run in islice(task.runs.values(), _MOST_RUNNING_SHOWN)
    ]
