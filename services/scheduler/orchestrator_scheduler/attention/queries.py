"""Reading the queue, and following its changes."""

import re
from collections.abc import Iterator
from itertools import islice
from typing import Literal, get_args

from sqlalchemy import ColumnElement, Connection, and_, case, select

from orchestrator_bus.operations.attention import (
    AttentionDelta,
    AttentionInfo,
    AttentionPage,
    DeltaPage,
    Filters,
    FollowAttention,
    GetAttention,
    ListAttention,
    Notification,
    Severity,
    State,
)
from orchestrator_core.manifests.kinds import Project
from orchestrator_core.runtime.call import Call
from orchestrator_core.runtime.notices import arrives
from orchestrator_core.runtime.service import handles
from orchestrator_core.storage.database import Record
from orchestrator_scheduler import counters
from orchestrator_scheduler.attention import records
from orchestrator_scheduler.attention.feed import TOPIC
from orchestrator_scheduler.attention.tables import changes, items
from orchestrator_scheduler.resources.catalog import Catalog
from orchestrator_scheduler.scheduler import Scheduler
from orchestrator_scheduler.tasks.lookup import find_task

_PAGE = 200


def require_inbox(catalog: Catalog, project: str) -> None:
    catalog.require_flag(project, "attention_inbox_enabled", "the inbox is closed")


@handles(GetAttention)
async def get(scheduler: Scheduler, call: Call, request: GetAttention) -> AttentionInfo:
    item = await scheduler.database.read(lambda c: records.find(c, request.attention_item))
    call.subject.project, call.subject.target_id = item.project, item.id
    await scheduler.look(lambda _: require_inbox(scheduler.catalog, item.project))
    return records.info(item)


@handles(ListAttention)
async def list_items(scheduler: Scheduler, call: Call, request: ListAttention) -> AttentionPage:
    hidden = await scheduler.look(lambda _: _hidden(scheduler.catalog, request))
    end = request.cursor + request.limit

    def read(connection: Connection) -> AttentionPage:
        wanted = [*_conditions(connection, call, request), items.c.project.not_in(hidden)]
        in_order = _in_order(connection, call, _states(request), wanted, end + 1)
        rows = list(islice(in_order, request.cursor, end + 1))
        return AttentionPage(
            items=[records.info(records.from_row(row)) for row in rows[: request.limit]],
            latest_change_id=counters.read(connection, "attention_changes"),
            hidden_projects=hidden,
            cursor=request.cursor + len(rows[: request.limit]),
            done=len(rows) <= request.limit,
        )

    return await scheduler.database.read(read)


@handles(FollowAttention)
async def follow(scheduler: Scheduler, call: Call, request: FollowAttention) -> DeltaPage:
    async def read() -> DeltaPage:
        hidden = await scheduler.look(lambda _: _hidden(scheduler.catalog, request))
        return await scheduler.database.read(lambda c: _deltas(c, call, request, hidden))

    with scheduler.notices.listening(TOPIC) as news:
        page = await read()
        if page["cursor"] == request.cursor and await arrives(news, within=request.wait_secs):
            return await read()
    return page


def _hidden(catalog: Catalog, filters: Filters) -> list[str]:
    if filters.project:
        catalog.require_project(filters.project)
    projects = [filters.project] if filters.project else catalog.shelf("", Project)
    return [each for each in projects if not catalog.policy(each).attention_inbox_enabled]


def _states(filters: Filters) -> tuple[State, ...]:
    if filters.state == "all":
        return get_args(State)
    return (filters.state,) if filters.state else ("open", "claimed")


def _conditions(connection: Connection, call: Call, filters: Filters) -> list[ColumnElement[bool]]:
    wanted = {"project": filters.project, "kind": filters.kind, "severity": filters.severity}
    if filters.task:  # A whole id needs no task, whose resolved items outlast it.
        is_whole = re.fullmatch(r"[0-9a-f-]{36}", filters.task)
        wanted["task_id"] = (
            filters.task if is_whole else find_task(connection, call, filters.task).id
        )
    conditions = [items.c[name] == value for name, value in wanted.items() if value]
    if filters.assignee:
        named = {"me": call.caller.actor, "unassigned": None}
        conditions.append(items.c.assignee == named.get(filters.assignee, filters.assignee))
    return conditions


def _in_order(
    connection: Connection,
    call: Call,
    states: tuple[State, ...],
    wanted: list[ColumnElement[bool]],
    limit: int,
) -> Iterator[Record]:
    """One query for each severity and state, so that an index gives it its order."""
    assignee = items.c.assignee
    owner = case((assignee == call.caller.actor, 0), (assignee.is_(None), 1), else_=2)
    for severity in get_args(Severity):
        rows: list[Record] = []
        for state in states:
            query = select(items, owner.label("owner")).filter_by(state=state, severity=severity)
            if state in ("claimed", "snoozed"):  # No other item has an assignee.
                query = query.order_by(owner)
            query = query.order_by(items.c.last_occurred_at.desc(), items.c.id.desc())
            rows += connection.execute(query.where(*wanted).limit(limit))
        yield from sorted(rows, key=lambda r: (-r.owner, r.last_occurred_at, r.id), reverse=True)


def _deltas(
    connection: Connection, call: Call, request: FollowAttention, hidden: list[str]
) -> DeltaPage:
    latest = counters.read(connection, "attention_changes")
    pruned = counters.read(connection, "attention_changes_pruned")
    if not pruned <= request.cursor <= latest:
        reset = AttentionDelta(
            kind="reset_required", change_id=latest, item=None, notification=None
        )
        return DeltaPage(deltas=[reset], cursor=latest, done=False)
    passes = and_(items.c.state.in_(_states(request)), *_conditions(connection, call, request))
    query = (
        select(items, passes.label("passes"), changes.c.change)
        .add_columns(changes.c.id.label("change_id"), changes.c.version.label("changed_to"))
        .join_from(changes, items, items.c.id == changes.c.item_id)
        .where(changes.c.id > request.cursor, changes.c.project.not_in(hidden))
    )
    if request.project:
        query = query.where(items.c.project == request.project)
    rows = connection.execute(query.order_by(changes.c.id).limit(_PAGE)).all()
    cursor = rows[-1].change_id if len(rows) == _PAGE else latest
    return DeltaPage(deltas=[_delta(row) for row in rows], cursor=cursor, done=False)


def _delta(row: Record) -> AttentionDelta:
    item, notification = records.info(records.from_row(row)), None
    if row.passes and row.change in ("opened", "reopened") and item["severity"] == "intervention":
        notification = Notification(
            dedupe_key=f"{row.id}:{row.changed_to}",
            title=item["title"],
            severity=item["severity"],
            process_id=item["task_id"],
            deep_link=f"#/attention/{row.id}",
        )
    kind: Literal["upsert", "remove"] = "upsert" if row.passes else "remove"
    return AttentionDelta(kind=kind, change_id=row.change_id, item=item, notification=notification)
