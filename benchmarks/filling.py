"""Giving a stopped install a long past, by copying the rows of a few real tasks."""

import random
import sqlite3
import time
import uuid
from collections import defaultdict
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

from orchestrator_bus.envelope import pack, unpack
from orchestrator_core.times import format_time

PROJECTS = ("shop", "billing", "docs", "infra")
SPAN_SECS = 29.9 * 86_400  # Any older, and the sweep would remove it.
FAILED_SHARE = 0.15
OPEN_SHARE = 0.25  # Of the Attention items.

_OF_A_TASK = ("plans", "items", "runs", "events", "logs")
_TIMES = ("created_at", "updated_at", "started_at", "ended_at", "completed_at", "time")
_COUNTED = ("tasks", "events", "runs", "attention_items", "scheduler_outbox")

Row = dict[str, Any]


class Seeds(NamedTuple):
    completed: str
    failed: str
    wide: str  # It has items, of which only the last fails.


class Filler:
    def __init__(self, database: sqlite3.Connection) -> None:
        self.database = database
        self.random = random.Random(0)
        self.last_id = self.rows("counters", name="reserved_ids")[0]["value"]  # Of events and logs.
        self.last_change = self.highest("attention_changes")
        self._waiting: dict[tuple[str, ...], list[tuple[Any, ...]]] = defaultdict(list)

    def rows(self, table: str, **equal: Any) -> list[Row]:
        where = " AND ".join(f"{name} = :{name}" for name in equal) or "1"
        return [*map(dict, self.database.execute(f"SELECT * FROM {table} WHERE {where}", equal))]

    def highest(self, table: str) -> int:
        return self.database.execute(f"SELECT max(id) FROM {table}").fetchone()[0] or 0

    def new_id(self) -> str:
        return str(uuid.UUID(int=self.random.getrandbits(128), version=4))

    def add(self, table: str, row: Row) -> None:
        waiting = self._waiting[table, *row]
        waiting.append(tuple(row.values()))
        if len(waiting) >= 20_000:
            self.flush()

    def flush(self) -> None:
        for (table, *names), rows in self._waiting.items():
            columns, marks = ", ".join(f'"{name}"' for name in names), ", ".join("?" * len(names))
            self.database.executemany(f"INSERT INTO {table} ({columns}) VALUES ({marks})", rows)
        self._waiting.clear()


class Original:
    """A real task's rows."""

    def __init__(self, filler: Filler, task_id: str) -> None:
        [self.task] = filler.rows("tasks", id=task_id)
        self.rows = [(t, row) for t in _OF_A_TASK for row in filler.rows(t, task_id=task_id)]
        self.items = [row for table, row in self.rows if table == "items"]
        self.attention = filler.rows("attention_items", task_id=task_id)
        outbox = filler.rows("scheduler_outbox")
        [self.audit] = [row for row in outbox if unpack(row["record"])["target_id"] == task_id]
        # So that events and log entries keep their order when they are numbered anew.
        self.rows.sort(key=lambda each: each[1]["id"] if each[0] in ("events", "logs") else 0)


def fill(path: Path, seeds: Seeds, tasks: int, items: int) -> tuple[str, dict[str, int]]:
    """Return the id of the largest task, and the size of each table."""
    with closing(sqlite3.connect(path)) as database:
        database.row_factory = sqlite3.Row
        database.executescript("PRAGMA synchronous=OFF; PRAGMA cache_size=-200000")
        database.execute("PRAGMA journal_mode=OFF")  # The daemon sets its own again.
        filler, now = Filler(database), time.time()
        completed, failed, wide = (Original(filler, each) for each in seeds)
        for number in range(tasks):
            original = failed if filler.random.random() < FAILED_SHARE else completed
            at = now - SPAN_SECS + (SPAN_SECS - 3600) * number / tasks
            task = copy_task(filler, original, filler.random.choice(PROJECTS), at)
            renamed = {original.task["id"]: task["id"], original.items[0]["id"]: filler.new_id()}
            copy_rows(filler, original.rows, renamed, at - original.task["created_at"])
            if original is failed:
                add_attention(filler, failed.attention[0], task, renamed[failed.items[0]["id"]])
        largest = copy_wide(filler, wide, items, now - 3000)
        filler.flush()
        database.executemany(
            "UPDATE counters SET value = ? WHERE name = ?",
            [(filler.last_id, "reserved_ids"), (filler.last_change, "attention_changes")],
        )
        database.commit()
        count = "SELECT count(*) FROM {}".format
        return largest, {name: database.execute(count(name)).fetchone()[0] for name in _COUNTED}


def copy_task(filler: Filler, original: Original, project: str, at: float, **other: Any) -> Row:
    """Add a task's own row, and the audit record of its creation."""
    task_id, request = filler.new_id(), f"req-{filler.new_id()}"
    task = moved(original.task, at - original.task["created_at"])
    task |= {"number": None, "id": task_id, "project": project, **other}
    filler.add("tasks", task)
    record = unpack(original.audit["record"])
    record |= dict.fromkeys(("created_at", "updated_at", "completed_at"), format_time(at))
    record |= {"request_id": request, "idempotency_key": request, "project_id": project}
    record |= {"target_id": task_id, "result_id": task_id}
    identity = dict.fromkeys(("as_spelled", "as_resolved"), filler.random.randbytes(32).hex())
    filler.add("scheduler_outbox", original.audit | identity | {"id": None, "record": pack(record)})
    return task


def copy_rows(
    filler: Filler, rows: list[tuple[str, Row]], renamed: dict[str, str], secs: float
) -> None:
    """The first of `renamed` is the task's id, whose start is also that of its runs' ids."""
    old, new = (name[:24].encode() for name in next(iter(renamed.items())))
    for table, row in rows:
        copy = moved(row, secs)
        for name in ("task_id", "item_id", "id"):
            if name in copy:
                copy[name] = renamed.get(copy[name], copy[name])
        if table in ("events", "logs"):
            copy["id"] = filler.last_id = filler.last_id + 1
        if table == "events":
            copy["payload"] = copy["payload"].replace(old, new)
        filler.add(table, copy)


def copy_wide(filler: Filler, wide: Original, count: int, at: float) -> str:
    """A task with `count` items, all like the first but for the last, which fails."""
    secs, first, last = at - wide.task["created_at"], wide.items[0], wide.items[-1]
    sizes = {"total_items": count, "finished_items": count}
    task = copy_task(filler, wide, PROJECTS[0], at, **sizes)
    renamed, pace = {wide.task["id"]: task["id"]}, 0.02

    def rows_of(item: Row) -> list[tuple[str, Row]]:
        return [
            (table, row)
            for table, row in wide.rows
            if item["id"] in (row.get("item_id"), row.get("id"))
            or row.get("item_path") == item["path"]
        ]

    own = [(t, row) for t, row in wide.rows if t in ("plans", "events") and not row.get("item_id")]
    middle = next(at for at, (_, row) in enumerate(own) if row.get("type") == "cycle_started") + 1
    copy_rows(filler, own[:middle], renamed, secs)
    passing, failing = rows_of(first), rows_of(last)
    for number in range(1, count + 1):
        item, rows = (last, failing) if number == count else (first, passing)
        names = renamed | {item["id"]: filler.new_id()}
        later = secs + number * pace + first["started_at"] - item["started_at"]
        copy_rows(filler, [(t, as_item(row, number)) for t, row in rows], names, later)
    copy_rows(filler, own[middle:], renamed, secs + (count + 1) * pace)
    return task["id"]


def as_item(row: Row, number: int) -> Row:
    """A row of an item with one run, as that of the item with this number."""
    path = f"items/{number:06}.md"
    changes: Row = dict.fromkeys(("order_no", "number", "run_number"), number)
    changes |= {"path": path, "item_path": path}
    if "payload" in row:
        payload = unpack(row["payload"])
        if "item" in payload:
            payload["item"] = path
        if "run_id" in payload:
            payload["run_id"] = f"{payload['run_id'][:24]}{number:012x}"
        changes["payload"] = pack(payload)
    return row | {name: value for name, value in changes.items() if name in row}


def add_attention(filler: Filler, original: Row, task: Row, item_id: str) -> None:
    """The item that a failed task opened. Most have since been claimed and resolved."""
    is_open, opened = filler.random.random() < OPEN_SHARE, task["ended_at"]
    changes = {"opened": opened}
    if not is_open:
        changes |= {"claimed": opened + 300, "resolved": opened + 1800}
    item = original | {
        "id": f"attn-{filler.random.randbytes(10).hex()}",
        "project": task["project"],
        "task_id": task["id"],
        "task_item_id": item_id,
        "state": "open" if is_open else "resolved",
        "version": len(changes),
        "last_occurred_at": opened,
        "resolved_at": changes.get("resolved"),
    }
    filler.add("attention_items", item)
    for version, (change, at) in enumerate(changes.items(), 1):
        filler.last_change += 1
        about = {"id": filler.last_change, "item_id": item["id"], "project": item["project"]}
        filler.add(
            "attention_changes", about | {"change": change, "version": version, "created_at": at}
        )


def moved(row: Row, secs: float) -> Row:
    return row | {name: row[name] + secs for name in _TIMES if row.get(name)}
