"""Reading tasks, their items and their events."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import Connection, Table, func, select

from orchestrator_bus.envelope import unpack
from orchestrator_bus.operations.tasks import (
    EventPage,
    GetTask,
    ItemPage,
    ListEvents,
    ListItems,
    ListTasks,
    StepProgress,
    TaskDetails,
    TaskPage,
)
from orchestrator_bus.operations.workers import Exit
from orchestrator_core.runtime.call import Call
from orchestrator_core.runtime.service import handles
from orchestrator_core.storage.database import Record
from orchestrator_core.storage.paging import read_page
from orchestrator_scheduler.budgets import families
from orchestrator_scheduler.budgets.tables import BILLED_TASKS, run_usage
from orchestrator_scheduler.engine.plan import Plan
from orchestrator_scheduler.scheduler import Scheduler
from orchestrator_scheduler.tables import NOT_RUNNING, events, items, runs, tasks
from orchestrator_scheduler.tasks import records, views
from orchestrator_scheduler.tasks.lookup import find_task, own_project
from orchestrator_scheduler.upkeep.purges import hidden_up_to
from orchestrator_scheduler.workers.agents import agent_states

_NEWEST = 1000
_NEWEST_PLANS = 20
_MOST_SOUGHT_BY_ID = 1000


@handles(ListTasks)
async def list_tasks(scheduler: Scheduler, call: Call, request: ListTasks) -> TaskPage:
    has_workers = bool(scheduler.fleet.online())
    wanted = {"project": own_project(call, request.project), "status": request.status}
    if project := wanted["project"]:
        await scheduler.look(lambda _: scheduler.catalog.require_project(project))
    query = BILLED_TASKS.where(*(tasks.c[key] == value for key, value in wanted.items() if value))
    if request.status == "running":  # They are in no index, but they are all in memory.
        running = await scheduler.look(lambda _: _running(scheduler, project or None))
        if len(running) <= _MOST_SOUGHT_BY_ID:
            query = BILLED_TASKS.where(tasks.c.id.in_(running), tasks.c.status == "running")
    elif request.status:
        query = query.where(NOT_RUNNING)
    if call.caller.only_task:
        query = query.where(tasks.c.id == call.caller.only_task)

    def read(connection: Connection) -> TaskPage:
        rows, page = read_page(connection, query, tasks.c.number, request, newest_first=True)
        return TaskPage(tasks=[views.summary(row, has_workers=has_workers) for row in rows], **page)

    return await scheduler.database.read(read)


def _running(scheduler: Scheduler, project: str | None) -> list[str]:
    active = scheduler.board.tasks.values()
    return [
        task.id for task in active if task.status == "running" and project in (None, task.project)
    ]


@handles(ListItems)
async def list_items(scheduler: Scheduler, call: Call, request: ListItems) -> ItemPage:
    def read(connection: Connection) -> ItemPage:
        query = select(items).filter_by(task_id=find_task(connection, call, request.task).id)
        if request.status:
            query = query.filter_by(status=request.status)
        rows, page = read_page(connection, query, items.c.order_no, request, newest_first=False)
        return ItemPage(items=[views.item_info(row) for row in rows], **page)

    return await scheduler.database.read(read)


@handles(ListEvents)
async def list_events(scheduler: Scheduler, call: Call, request: ListEvents) -> EventPage:
    def read(connection: Connection) -> EventPage:
        task = find_task(connection, call, request.task)
        query = select(events).where(
            events.c.task_id == task.id,
            events.c.id > hidden_up_to(connection, task, "events"),
            events.c.type.startswith(request.type_prefix, autoescape=True),
        )
        rows, page = read_page(connection, query, events.c.id, request, newest_first=True)
        return EventPage(events=[views.event_info(row) for row in rows], **page)

    return await scheduler.database.read(read)


@handles(GetTask)
async def get_task(scheduler: Scheduler, call: Call, request: GetTask) -> TaskDetails:
    has_workers = bool(scheduler.fleet.online())

    def read(connection: Connection) -> TaskDetails:
        task = find_task(connection, call, request.task)
        plan = records.load_plan(connection, task.id)
        truncated, is_adaptive = [], plan.workflow.adaptive.enabled
        pruned = hidden_up_to(connection, task, "events")
        own, worktrees = records.stored_worktree(task), _directories(connection, task.id, plan)
        work_dir = own.path if own else plan.workspace.work_dir

        def newest(table: Table, key: str, after: int = 0) -> Sequence[Record]:
            query = select(table).filter_by(task_id=task.id).where(table.c[key] > after)
            query = query.order_by(table.c[key].desc())
            rows = connection.execute(query.limit(_NEWEST + 1)).all()
            if len(rows) > _NEWEST:
                truncated.append(table.name)
            return rows[:_NEWEST][::-1]

        shown_items, shown_runs = newest(items, "order_no"), newest(runs, "number")
        usage = _usage(connection, task, shown_runs)
        return TaskDetails(
            task=views.summary(task, has_workers=has_workers) | {"goal": plan.goal},
            budgets=families.describe(connection, task.id),
            step_progress=_step_progress(connection, task.id, plan),
            items=[views.item_info(row) for row in shown_items],
            runs=[
                views.run_info(
                    row,
                    task,
                    worktrees.get(row.order_no, work_dir),
                    scheduler.log_files,
                    usage.get(row.number),
                )
                for row in shown_runs
            ],
            events=[views.event_info(row) for row in newest(events, "id", pruned)],
            agent_states=[],
            graph_debug=adaptive_plans(connection, task.id) if is_adaptive else [],
            truncated=truncated,
        )

    details = await scheduler.database.read(read)
    scheduler.excuse_caller(call, details["task"]["id"])
    project = details["task"]["project_id"]
    details["agent_states"] = await scheduler.look(lambda _: agent_states(scheduler, project))
    return details


def _usage(connection: Connection, task: Record, shown: Sequence[Record]) -> dict[int, Record]:
    if task.input_tokens is None or not shown:
        return {}
    query = (
        select(run_usage).filter_by(task_id=task.id).where(run_usage.c.number >= shown[0].number)
    )
    return {row.number: row for row in connection.execute(query)}


def _step_progress(connection: Connection, task_id: str, plan: Plan) -> list[StepProgress]:
    counts = select(
        runs.c.step,
        func.count().filter(runs.c.exit_code != int(Exit.INTERRUPTED)),
        func.count().filter(runs.c.ended_at.is_(None)),
    )
    rows = connection.execute(counts.filter_by(task_id=task_id).group_by(runs.c.step))
    found = {
        step: StepProgress(phase=step, completed=done, running=live) for step, done, live in rows
    }
    return [
        found.get(step.id) or StepProgress(phase=step.id, completed=0, running=0)
        for step in (*plan.steps, *plan.dynamic_steps)
        if step.mode != "chain"
    ]


def adaptive_plans(connection: Connection, task_id: str) -> list[dict[str, Any]]:
    query = select(events).filter_by(task_id=task_id, type="adaptive_plan_succeeded")
    rows = connection.execute(query.order_by(events.c.id.desc()).limit(_NEWEST_PLANS)).all()
    return [{"task_item_id": row.item_id, **unpack(row.payload)} for row in reversed(rows)]


def _directories(connection: Connection, task_id: str, plan: Plan) -> dict[int, str]:
    """The worktrees of a task's items, by their `order_no`."""
    if not plan.isolates_items:
        return {}
    rows = connection.execute(select(items.c.order_no, items.c.details).filter_by(task_id=task_id))
    worktrees = ((order_no, unpack(details).get("worktree")) for order_no, details in rows)
    return {order_no: worktree["path"] for order_no, worktree in worktrees if worktree}
