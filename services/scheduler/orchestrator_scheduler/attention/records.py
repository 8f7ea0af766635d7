"""Items as rows, and in the shape that users see."""

import re
from typing import Any

from sqlalchemy import ColumnElement, Connection, select

from orchestrator_bus.envelope import pack, unpack
from orchestrator_bus.errors import Code, OrchestratorError
from orchestrator_bus.operations.attention import AttentionInfo
from orchestrator_core.storage.database import Record
from orchestrator_core.times import format_time
from orchestrator_scheduler.attention.item import AttentionItem
from orchestrator_scheduler.attention.kinds import KINDS, actions_of
from orchestrator_scheduler.attention.tables import items

_COLUMNS = [name for name in items.c.keys() if name not in ("severity", "details")]  # noqa: SIM118


def to_row(item: AttentionItem) -> dict[str, Any]:
    details = vars(item).copy()
    row = {name: details.pop(name) for name in _COLUMNS}
    return row | {"severity": KINDS[item.kind].severity, "details": pack(details)}


def from_row(row: Record) -> AttentionItem:
    columns = row._mapping
    return AttentionItem(**{name: columns[name] for name in _COLUMNS}, **unpack(row.details))


def where(connection: Connection, *conditions: ColumnElement[bool]) -> list[AttentionItem]:
    return [from_row(row) for row in connection.execute(select(items).where(*conditions))]


def find(connection: Connection, prefix: str) -> AttentionItem:
    matches = (items.c.id >= prefix, items.c.id < prefix + "g")
    query = select(items).where(*matches).limit(2)
    rows = connection.execute(query).all() if re.fullmatch("attn-[0-9a-f]+", prefix) else []
    if len(rows) > 1:
        message = f"more than one Attention item's id begins with {prefix}"
        raise OrchestratorError(Code.INVALID_ARGUMENT, message, "Give more of the id.")
    if not rows:
        remedy = "List them with: orchestrator attention list --state all"
        raise OrchestratorError(Code.NOT_FOUND, f"attention item not found: {prefix:.60}", remedy)
    return from_row(rows[0])


def info(item: AttentionItem) -> AttentionInfo:
    about, is_resolved = KINDS[item.kind], item.state == "resolved"
    return AttentionInfo(
        id=item.id,
        project_id=item.project,
        task_id=item.task_id,
        task_item_id=item.task_item_id,
        step_id=item.step_id,
        session_id=item.session_id,
        kind=item.kind,
        severity=about.severity,
        state=item.state,
        title=about.title,
        summary=item.summary,
        requested_decision=item.question or about.requested_decision,
        assignee=item.assignee,
        occurrence_count=item.occurrence_count,
        reopen_count=item.reopen_count,
        version=item.version,
        created_at=format_time(item.created_at),
        updated_at=format_time(item.updated_at),
        last_occurred_at=format_time(item.last_occurred_at),
        snoozed_until=format_time(item.snoozed_until),
        resolved_at=format_time(item.resolved_at),
        resolution=item.resolution,
        source_event_id=None,
        source_route_id=None,
        actions=[] if is_resolved else actions_of(item.kind, has_item=bool(item.task_item_id)),
    )
