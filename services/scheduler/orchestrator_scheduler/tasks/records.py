"""The engine's state as rows, and back."""

from typing import Any

from pydantic import TypeAdapter
from sqlalchemy import Connection, and_, or_, select

from orchestrator_bus.envelope import pack, unpack
from orchestrator_bus.operations.workers import Exit, Output
from orchestrator_core.manifests.workflow import Workflow
from orchestrator_core.manifests.workspace import Workspace
from orchestrator_core.storage.database import Record
from orchestrator_scheduler.engine import lanes
from orchestrator_scheduler.engine.plan import Plan
from orchestrator_scheduler.engine.state import (
    NO_OUTPUT,
    UNFINISHED,
    Item,
    Lane,
    Position,
    Run,
    Task,
)
from orchestrator_scheduler.engine.variables import remember
from orchestrator_scheduler.tables import items, outputs, plans, runs

_LANE = TypeAdapter(Lane)
_POSITION = TypeAdapter(Position)


def plan_row(task: Task) -> dict[str, Any]:
    plan = task.plan
    models = {"workflow": plan.workflow.stored(), "workspace": plan.workspace.stored()}
    rest = {
        name: getattr(plan, name)
        for name in ("goal", "prompts", "variables", "target_files", "path")
    }
    return {"task_id": task.id, "plan": pack(models | rest)}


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
        "ended_at": now if task.status in ("completed", "failed", "cancelled") else None,
        "updated_at": now,
    }


def is_resident(task: Task) -> bool:
    return task.status in UNFINISHED or bool(task.runs)


def item_row(task: Task, item: Item, now: float) -> dict[str, Any]:
    return {
        "task_id": task.id,
        "order_no": item.order_no,
        "id": item.id,
        "path": item.path,
        "status": item.status,
        "failing": item.failing,
        "last_error": item.last_error.encode() if item.last_error else None,
        "lane": pack(item.lane),
        "started_at": item.started_at,
        "completed_at": item.completed_at,
        "updated_at": now,
    }


def lane_key(task: Task, item: Item | None) -> dict[str, Any]:
    return {"task_id": task.id, "order_no": item.order_no if item else 0}


def run_row(task: Task, run: Run) -> dict[str, Any]:
    return {
        **lane_key(task, run.item),
        "number": run.number,
        "item_id": (run.item or task.items[0]).id,
        "step": run.step.id,
        "attempt": run.attempt,
        "agent": run.agent,
        "worker": run.worker,
        "incarnation": run.incarnation,
        "state": run.state,
        "exit_code": run.exit_code,
        "stdout_bytes": run.logged.get("stdout", 0),
        "stderr_bytes": run.logged.get("stderr", 0),
        "started_at": run.started_at,
        "ended_at": run.ended_at,
        "template": run.template.encode(),
        "shown": run.shown.encode() if run.shown else None,
    }


def output_rows(changed: dict[Run, Task]) -> list[dict[str, Any]]:
    return [
        {**lane_key(task, run.item), "number": run.number, "output": pack(run.output)}
        for run, task in changed.items()
        if run.output and run.output != NO_OUTPUT
    ]


def load_plan(connection: Connection, task_id: str) -> Plan:
    stored = unpack(connection.execute(select(plans).filter_by(task_id=task_id)).one().plan)
    stored["workflow"] = Workflow.model_validate(stored["workflow"])
    stored["workspace"] = Workspace.model_validate(stored["workspace"])
    return Plan(**stored)


def load_task(connection: Connection, row: Record) -> Task:
    item_rows = connection.execute(select(items).filter_by(task_id=row.id).order_by("order_no"))
    task = Task(
        id=row.id,
        project=row.project,
        workspace=row.workspace,
        workflow=row.workflow,
        plan=load_plan(connection, row.id),
        status=row.status,
        reason=row.reason and row.reason.decode(),
        position=_POSITION.validate_python(unpack(row.position)),
        items=[_item(each) for each in item_rows],
        finished_items=row.finished_items,
        failed_items=row.failed_items,
    )
    open_lanes = select(items.c.order_no).where(
        items.c.task_id == task.id, or_(items.c.failing, items.c.status.in_(UNFINISHED))
    )
    still_read = or_(runs.c.order_no == 0, runs.c.order_no.in_(open_lanes))
    query = (
        select(runs, outputs.c.output)
        .outerjoin(outputs, and_(*(key == runs.c[key.name] for key in outputs.primary_key)))
        .where(runs.c.task_id == task.id, still_read)
        .order_by(runs.c.number)
    )
    for each in connection.execute(query):
        _restore_run(task, each)
    lanes.line_up(task)
    return task


def _item(row: Record) -> Item:
    return Item(
        id=row.id,
        order_no=row.order_no,
        path=row.path,
        status=row.status,
        failing=row.failing,
        last_error=row.last_error and row.last_error.decode(),
        started_at=row.started_at,
        completed_at=row.completed_at,
        lane=_LANE.validate_python(unpack(row.lane)),
    )


def _restore_run(task: Task, row: Record) -> None:
    item = task.items[row.order_no - 1] if row.order_no else None
    step = task.plan.step_by_id[row.step]
    if row.exit_code not in (None, Exit.INTERRUPTED):
        output = Output(**unpack(row.output)) if row.output else NO_OUTPUT
        remember(item.values if item else task.values, step, row.number, row.exit_code, output)
    elif row.state != "ended":
        task.silent_runs += row.state == "silent"
        task.runs[task.run_id(row.number)] = Run(
            id=task.run_id(row.number),
            number=row.number,
            item=item,
            step=step,
            attempt=row.attempt,
            agent=row.agent,
            template=row.template.decode(),
            shown=row.shown and row.shown.decode(),
            worker=row.worker,
            incarnation=row.incarnation,
            started_at=row.started_at,
            state=row.state,
            logged={"stdout": row.stdout_bytes, "stderr": row.stderr_bytes},
        )
