"""What the current batch has changed, written with one statement per table."""

import time
from typing import Any

from sqlalchemy import Connection, bindparam

from orchestrator_bus.envelope import pack
from orchestrator_bus.operations.workers import Chunk
from orchestrator_core.storage.database import Database
from orchestrator_core.storage.writer import Batch
from orchestrator_scheduler import counters, tables
from orchestrator_scheduler.engine.effects import Effects, Event
from orchestrator_scheduler.engine.state import Item, Run, Task, Value
from orchestrator_scheduler.metrics import marks
from orchestrator_scheduler.tasks import records

Cause = dict[str, str] | None  # `Call.cause`, if a request led to it.

_IDS_RESERVED_AT_ONCE = 10_000
_LISTED_GOAL = 4000  # Characters. A page of tasks has to fit in a message.
_UPDATE_TASK = tables.tasks.update().where(tables.tasks.c.id == bindparam("task_id"))
_INSERT_TASK, _INSERT_PLAN = tables.tasks.insert(), tables.plans.insert()
_FORGET_VALUES = tables.variables.delete().filter_by(
    task_id=bindparam("task_id"), order_no=bindparam("order_no")
)
_DELETE_VALUE = _FORGET_VALUES.filter_by(name=bindparam("name"))
_INSERT_EVENT, _INSERT_LOG = tables.events.insert(), tables.logs.insert()


class Ledger:
    def __init__(self, database: Database) -> None:
        self._upsert_item = database.upsert(
            tables.items,
            *(
                "status",
                "failing",
                "last_error",
                "details",
                "started_at",
                "completed_at",
                "updated_at",
            ),
        )
        self._upsert_run = database.upsert(
            tables.runs,
            *("state", "exit_code", "stdout_bytes", "stderr_bytes", "ended_at", "shown"),
            *("stdout_received", "stderr_received"),
        )
        self._upsert_value = database.upsert(tables.variables)
        self.last_id = self._reserved_id = 0
        self._clear()

    def load(self, connection: Connection) -> None:
        self._clear()
        # Ids are reserved ahead, so that they rise across restarts and deletions at no cost.
        self.last_id = self._reserved_id = counters.read(connection, "reserved_ids")

    def add_task(self, batch: Batch, task: Task, name: str, origin: tuple[str, str] | None) -> None:
        now = time.time()
        goal = task.plan.goal
        fixed = {
            **{key: getattr(task, key) for key in ("id", "project", "workspace", "workflow")},
            "name": name,
            "goal": goal if len(goal) <= _LISTED_GOAL else f"{goal[:_LISTED_GOAL]}…",
            "parent_id": origin[0] if origin else None,
            "spawn_reason": origin[1] if origin else None,
            "spawn_depth": task.plan.depth,
            "created_at": now,
        }
        batch.write(_INSERT_TASK, [fixed | records.task_row(task, now)])
        batch.write(_INSERT_PLAN, [records.plan_row(task)])

    def note(self, task: Task, effects: Effects, now: float, cause: Cause) -> None:
        self._tasks.add(task)
        for item in effects.items:
            self._items[item] = task
        for run in effects.runs:
            self._runs[run] = task
        for owner, name, value in effects.values:
            key = (task.id, owner.order_no if owner else 0)
            if name is None:
                self._values.pop(key, None)
                self._forgotten.add(key)
            else:
                self._values.setdefault(key, {})[name] = value
        self.note_events(task.id, effects.events, now, cause)

    def note_events(self, task_id: str, events: list[Event], now: float, cause: Cause) -> None:
        for kind, item_id, payload, routine in events:
            self.last_id += 1
            self._events.append(
                {
                    "task_id": task_id,
                    "id": self.last_id,
                    "item_id": item_id,
                    "type": kind,
                    "routine": routine,
                    "payload": pack(payload | cause if cause else payload),
                    "created_at": now,
                }
            )

    def note_log(self, task: Task, run: Run, chunk: Chunk, *, inline: bool) -> None:
        if not inline:
            run.logged[chunk.stream] = chunk.offset + len(chunk.data)
            self._runs[run] = task
        self.last_id += 1
        self._logs.append(
            {
                "task_id": task.id,
                "id": self.last_id,
                "run_number": run.number,
                "step": run.step.id,
                "item_path": run.item.path if run.item else None,
                "stream": chunk.stream,
                "time": chunk.time,
                "start": chunk.offset,
                "size": len(chunk.data),
                "data": chunk.data if inline else None,
            }
        )

    def write(self, batch: Batch) -> None:
        now = time.time()
        tasks = [{"task_id": task.id, **records.task_row(task, now)} for task in self._tasks]
        items = [records.item_row(task, item, now) for item, task in self._items.items()]
        batch.write(_UPDATE_TASK, tasks)
        batch.write(self._upsert_item, items)
        batch.write(self._upsert_run, [records.run_row(task, r) for r, task in self._runs.items()])
        self._write_values(batch)
        batch.write(_INSERT_EVENT, self._events)
        marks.note(batch, self._events, self._tasks)
        batch.write(_INSERT_LOG, self._logs)
        if self.last_id > self._reserved_id:
            self._reserved_id = self.last_id + _IDS_RESERVED_AT_ONCE
            counters.write(batch.connection, "reserved_ids", self._reserved_id)
        self._clear()

    def remove_task(self, batch: Batch, task_id: str) -> None:
        self.write(batch)
        for table in tables.OF_A_TASK:
            batch.connection.execute(table.delete().filter_by(task_id=task_id))
        batch.connection.execute(tables.tasks.delete().filter_by(id=task_id))

    def _write_values(self, batch: Batch) -> None:
        owners = [{"task_id": task_id, "order_no": at} for task_id, at in self._forgotten]
        batch.write(_FORGET_VALUES, owners)
        changes = [
            ({"task_id": task_id, "order_no": at, "name": name}, value)
            for (task_id, at), values in self._values.items()
            for name, value in values.items()
        ]
        batch.write(_DELETE_VALUE, [key for key, value in changes if value is None])
        batch.write(self._upsert_value, [key | {"value": pack(v)} for key, v in changes if v])

    def _clear(self) -> None:
        self._tasks: set[Task] = set()
        self._items: dict[Item, Task] = {}
        self._runs: dict[Run, Task] = {}
        self._forgotten: set[tuple[str, int]] = set()  # Each a task's id and an `order_no`.
        self._values: dict[tuple[str, int], dict[str, Value | None]] = {}
        self._events: list[dict[str, Any]] = []
        self._logs: list[dict[str, Any]] = []
