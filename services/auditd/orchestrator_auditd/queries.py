"""Reading the audit log. Each query first catches up, so it sees every acknowledged mutation."""

import json
from collections.abc import Iterator

from sqlalchemy import ColumnElement, Connection, select, tuple_

from orchestrator_auditd.auditd import Auditd
from orchestrator_auditd.chain import verify
from orchestrator_auditd.tables import FILTERS, chain
from orchestrator_bus.errors import Code, OrchestratorError
from orchestrator_bus.operations.audit import (
    AuditPage,
    AuditRecord,
    GetAudit,
    ListAudit,
    Verdict,
    VerifyAudit,
)
from orchestrator_core.runtime.call import Call
from orchestrator_core.runtime.records import label
from orchestrator_core.runtime.service import handles
from orchestrator_core.times import format_time, parse_time


@handles(ListAudit)
async def list_records(auditd: Auditd, call: Call, request: ListAudit) -> AuditPage:
    """By time, since the chain has each service's records in the order they were copied."""
    query = select(chain.c.sequence, chain.c.record).where(*_conditions(request))
    query = query.order_by(chain.c.created_at.desc(), chain.c.sequence.desc())
    behind = await auditd.copier.catch_up()

    def read(connection: Connection) -> AuditPage:
        page = query.where(_older(connection, request.cursor)) if request.cursor else query
        found = connection.execute(page.limit(request.limit + 1)).all()
        rows = found[: request.limit]
        return AuditPage(
            records=[json.loads(row.record) for row in rows],
            behind=behind,
            cursor=rows[-1].sequence if rows else request.cursor,
            done=len(found) == len(rows),
        )

    return await auditd.database.read(read)


def _conditions(request: ListAudit) -> Iterator[ColumnElement[bool]]:
    yield chain.c.project_id == label(request.project)
    given = [name for name in FILTERS if getattr(request, name)]
    given.sort(key=lambda name: (name, request.status) == ("status", "succeeded"))
    for name in given:
        # SQLite would pick any of the indexes. An expression leaves it only the best one.
        column = chain.c[name] if name == given[0] else chain.c[name].concat("")
        yield column == label(getattr(request, name))
    if request.since:
        yield chain.c.created_at >= format_time(parse_time(request.since))
    if request.until:
        yield chain.c.created_at < format_time(parse_time(request.until))


def _older(connection: Connection, cursor: int) -> ColumnElement[bool]:
    moment = connection.scalar(select(chain.c.created_at).filter_by(sequence=cursor))
    if moment is None:
        remedy = "Give the cursor that the page before printed, or leave it out."
        raise OrchestratorError(Code.INVALID_ARGUMENT, f"{cursor} is not a cursor", remedy)
    return tuple_(chain.c.created_at, chain.c.sequence) < (moment, cursor)


@handles(GetAudit)
async def get_record(auditd: Auditd, call: Call, request: GetAudit) -> AuditRecord:
    query = select(chain.c.project_id, chain.c.record).order_by(chain.c.sequence.desc())
    query = query.where(chain.c.request_id == label(request.request_id))
    behind = await auditd.copier.catch_up()
    found = await auditd.database.read(lambda connection: connection.execute(query).all())
    for row in found:
        if not request.project or request.project == row.project_id:
            record: AuditRecord = json.loads(row.record)
            return record
    remedy = "Only mutations and refusals are recorded, and reads with `audit_all_reads`."
    if found:
        remedy = f"It is filed under project {found[0].project_id}. Leave out --project."
    elif behind:
        remedy = f"The {behind[0]} is not running, and may hold it. Try again when it is back."
    raise OrchestratorError(Code.NOT_FOUND, f"audit record not found: {request.request_id}", remedy)


@handles(VerifyAudit)
async def verify_chain(auditd: Auditd, call: Call, request: VerifyAudit) -> Verdict:
    await auditd.copier.catch_up()
    return await auditd.database.read(verify)
