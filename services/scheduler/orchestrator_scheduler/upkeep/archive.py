"""The event archive: `<task id>/<YYYY-MM-DD>.jsonl`, by the UTC day on which each happened."""

import json
from collections.abc import Iterable, Iterator
from itertools import groupby
from pathlib import Path

from sqlalchemy import select

from orchestrator_bus.operations.tasks import EventInfo
from orchestrator_core.storage import files
from orchestrator_core.storage.database import Database
from orchestrator_scheduler.tables import events
from orchestrator_scheduler.tasks import views

_PAGE = 500


def write(database: Database, root: Path, task_id: str, last_id: int) -> None:
    """Put a task's events up to `last_id` on the disk. Doing it again adds nothing."""
    found = _read(database, task_id, last_id)
    with files.explained(f"archive the events of task {task_id}, so they are kept"):
        for day, of_the_day in groupby(found, lambda event: event["created_at"][:10]):
            files.make_directory(root / task_id)
            _extend(root / task_id / f"{day}.jsonl", of_the_day)


def _read(database: Database, task_id: str, last_id: int) -> Iterator[EventInfo]:
    """A page to a transaction, since SQLite's journal grows for as long as one is open."""
    query = select(events).where(events.c.task_id == task_id, events.c.id <= last_id)
    query, cursor = query.order_by(events.c.id).limit(_PAGE), 0
    while cursor < last_id:
        with database.transaction() as connection:
            rows = connection.execute(query.where(events.c.id > cursor)).all()
        yield from map(views.event_info, rows)
        cursor = rows[-1].id if rows else last_id


def _extend(file: Path, new: Iterable[EventInfo]) -> None:
    """Replace the file whole, so that it never ends in half a line."""
    draft = file.with_name(".draft")
    draft.touch(mode=0o600)
    try:
        with draft.open("wb", buffering=2**20) as writer:
            known = set()
            for line in _lines(file):
                known.add(hash(line))
                writer.write(line)
            for event in new:
                line = f"{json.dumps(event, ensure_ascii=False)}\n".encode()
                if hash(line) not in known:
                    writer.write(line)
        files.sync(draft)
        draft.replace(file)
    finally:
        draft.unlink(missing_ok=True)
    files.sync(file.parent)


def _lines(file: Path) -> Iterator[bytes]:
    if file.exists():
        with file.open("rb") as reader:
            yield from reader
