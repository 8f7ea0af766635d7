"""The engine's state as rows, and back."""

from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import fields
from typing import Any

from pydantic import TypeAdapter
from sqlalchemy import Connection, select

from orchestrator_bus.envelope import pack, unpack
from orchestrator_bus.operations.sandbox import TaskHome
from orchestrator_bus.operations.workspaces import Worktree
from orchestrator_core.manifests.policy import ExecutionProfile
from orchestrator_core.manifests.workflow import Workflow
from orchestrator_core.manifests.workspace import Workspace
from orchestrator_core.storage.database import Record
from orchestrator_scheduler.engine import traffic, worktrees
from orchestrator_scheduler.engine.plan import Plan
from orchestrator_scheduler.engine.state import (
    ENDED,
    UNFINISHED,
    Item,
    Lane,
    Position,
    Run,
    Sheet,
    Task,
    Value,
    run_id,
)
from orchestrator_scheduler.tables import items, plans, runs, tasks, variables

_LANE, _SHEET, _POSITION = TypeAdapter(Lane), TypeAdapter(Sheet), TypeAdapter(Position)
_ITEM_DETAILS = (
    *(
        "label",
        "sits_out",
        "finalized_in",
        "finalized_at",
        "checkpoints",
        "tickets",
        "worktree",
        "is_unsafe",
        "safe_scenarios",
    ),
)


def plan_row(task: Task) -> dict[str, Any]:
    plan = task.plan
    models = {"workflow": plan.workflow.stored(), "workspace": plan.workspace.stored()}
    stored = {field.name: getattr(plan, field.name) for field in fields(plan)} | models
    stored["sandboxes"] = {name: each.stored() for name, each in plan.sandboxes.items()}
    return {"task_id": task.id, "plan": pack(stored)}


def task_row(task: Task, now: float) -> dict[str, Any]:
    """The columns that change."""
    return {
        "status": task.status,
        "reason": task.reason.encode() if task.reason else None,
        "at_rest": task.at_rest,
        "resident": is_resident(task),
        "total_items": len(task.items),
        "finished_items": task.finished_items,
        "failed_items": task.failed_items,
        "position": pack(task.position),
        "waiting_for": task.waiting_for,
        "ended_at": now if task.status in ENDED else None,
        "updated_at": now,
    }


def is_resident(task: Task) -> bool:
    is_busy = task.runs or task.errands or worktrees.needs_tidying(task)
    return task.status in UNFINISHED or bool(is_busy) or task.awaits_daily_budget


def item_row(task: Task, item: Item, now: float) -> dict[str, Any]:
    return {
        "task_id": task.id,
        "order_no": item.order_no,
        "id": item.id,
        "path": item.path,
        "status": item.status,
        "failing": item.failing,
        "last_error": item.last_error.encode() if item.last_error else None,
        "details": pack(_details(item)),
        "started_at": item.started_at,
        "completed_at": item.completed_at,
        "updated_at": now,
    }


def owner_key(task: Task, item: Item | None) -> dict[str, Any]:
    return {"task_id": task.id, "order_no": item.order_no if item else 0}


def run_row(task: Task, run: Run) -> dict[str, Any]:
    return {
        **owner_key(task, run.item),
        "number": run.number,
        "branch": run.lane.branch,
        "item_id": run.item_id,
        "step": run.step.id,
        "attempt": run.attempt,
        "agent": run.agent,
        "worker": run.worker,
        "incarnation": run.incarnation,
        "state": run.state,
        "exit_code": run.exit_code,
        "stdout_bytes": run.logged.get("stdout", 0),
        "stderr_bytes": run.logged.get("stderr", 0),
        "stdout_received": run.received.get("stdout", 0),
        "stderr_received": run.received.get("stderr", 0),
        "started_at": run.started_at,
        "ended_at": run.ended_at,
        "template": run.template.encode(),
        "shown": run.shown.encode() if run.shown else None,
    }


def load_plan(connection: Connection, task_id: str) -> Plan:
    stored = unpack(connection.execute(select(plans).filter_by(task_id=task_id)).one().plan)
    stored["workflow"] = Workflow.model_validate(stored["workflow"])
    stored["workspace"] = Workspace.model_validate(stored["workspace"])
    profiles = stored["sandboxes"].items()
    stored["sandboxes"] = {name: ExecutionProfile.model_validate(each) for name, each in profiles}
    stored["home"] = stored["home"] and TaskHome(**stored["home"])
    return Plan(**stored)


def load_task(connection: Connection, row: Record) -> Task:
    task = load_head(connection, row)
    task.items = [*read_items(connection, task.id)]
    load_runs(connection, task)
    return task


def load_head(connection: Connection, row: Record) -> Task:
    """A task without its items and runs."""
    own = connection.execute(select(variables).filter_by(task_id=row.id, order_no=0))
    return Task(
        id=row.id,
        project=row.project,
        workspace=row.workspace,
        workflow=row.workflow,
        plan=load_plan(connection, row.id),
        status=row.status,
        reason=row.reason and row.reason.decode(),
        position=_POSITION.validate_python(unpack(row.position)),
        finished_items=row.finished_items,
        failed_items=row.failed_items,
        values={each.name: Value(*unpack(each.value)) for each in own},
    )


def load_remains(connection: Connection, task_id: str) -> Task:
    """Enough of a task to find its files. Of one that has expired, only the plan is left."""
    if row := connection.execute(select(tasks).filter_by(id=task_id)).first():
        return load_head(connection, row)
    return Task(task_id, "", "", "", load_plan(connection, task_id))


def stored_worktree(row: Record) -> Worktree | None:
    """A task's own, from its row."""
    stored = unpack(row.position).get("worktree")
    return Worktree(**stored) if stored else None


def read_items(connection: Connection, task_id: str) -> Iterator[Item]:
    query = select(variables).filter_by(task_id=task_id).where(variables.c.order_no > 0)
    values = iter(connection.execute(query.order_by("order_no")))
    value = next(values, None)
    for row in connection.execute(select(items).filter_by(task_id=task_id).order_by("order_no")):
        item = _item(row)
        while value and value.order_no == item.order_no:
            item.values[value.name] = Value(*unpack(value.value))
            value = next(values, None)
        yield item


def load_runs(connection: Connection, task: Task) -> None:
    """The last part of loading a task. It must have the items that the runs belong to."""
    for each in connection.execute(select(runs).filter_by(task_id=task.id, ended_at=None)):
        run = _run(task, each)
        task.runs[run.id] = run
        task.silent_runs += run.state == "silent"
    traffic.line_up(task)


def _details(item: Item) -> dict[str, Any]:
    """Without what is empty, zero or false, which is most of it, and always the default."""
    own = vars(item)
    details = {name: own[name] for name in _ITEM_DETAILS if own[name]}
    if item.lane.entered:
        lane = vars(item.lane).items()
        details["lane"] = {name: v for name, v in lane if v and name not in ("item", "is_held")}
    if sheet := {name: value for name, value in vars(item.sheet).items() if value}:
        details["sheet"] = sheet
    return details


def _item(row: Record) -> Item:
    details = unpack(row.details)
    if "lane" in details:
        details["lane"] = _LANE.validate_python(details["lane"])
    if "sheet" in details:
        details["sheet"] = _SHEET.validate_python(details["sheet"])
    if "worktree" in details:
        details["worktree"] = Worktree(**details["worktree"])
    return Item(
        id=row.id,
        order_no=row.order_no,
        path=row.path,
        status=row.status,
        failing=row.failing,
        last_error=row.last_error and row.last_error.decode(),
        started_at=row.started_at,
        completed_at=row.completed_at,
        **details,
    )


def _run(task: Task, row: Record) -> Run:
    own_lanes = (lane for lane in task.position.lanes if lane.branch == row.branch)
    at = bisect_left(task.items, row.order_no, key=lambda item: item.order_no)
    lane = task.items[at].lane if row.order_no else next(own_lanes)
    return Run(
        id=run_id(task.id, row.number),
        number=row.number,
        lane=lane,
        item_id=row.item_id,
        step=task.step_of(lane.job),
        attempt=row.attempt,
        agent=row.agent,
        template=row.template.decode(),
        shown=row.shown and row.shown.decode(),
        worker=row.worker,
        incarnation=row.incarnation,
        started_at=row.started_at,
        state=row.state,
        received={"stdout": row.stdout_received, "stderr": row.stderr_received},
        logged={"stdout": row.stdout_bytes, "stderr": row.stderr_bytes},
    )
