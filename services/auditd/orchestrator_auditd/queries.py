"""Reading the audit log. Each query first catches up, so it sees every acknowledged mutation."""

import json

from sqlalchemy import ColumnElement, Connection, func, select, tuple_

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

_COMMON = 10_000  # A filter's matches are counted up to this.


@handles(ListAudit)
async def list_records(auditd: Auditd, call: Call, request: ListAudit) -> AuditPage:
    """By time, since the chain has each service's records in the order they were copied."""
    scope = [chain.c.project_id == label(request.project)]
    if request.since:
        scope.append(chain.c.created_at >= format_time(parse_time(request.since)))
    if request.until:
        scope.append(chain.c.created_at < format_time(parse_time(request.until)))
    filters = {name: label(value) for name in FILTERS if (value := getattr(request, name))}
    behind = await auditd.copier.catch_up()

    def read(connection: Connection) -> AuditPage:
        within = [*scope, _older(connection, request.cursor)] if request.cursor else scope
        query = select(chain.c.sequence, chain.c.record)
        query = query.where(*within, *_matching(connection, within, filters))
        query = query.order_by(chain.c.created_at.desc(), chain.c.sequence.desc())
        found = connection.execute(query.limit(request.limit + 1)).all()
        rows = found[: request.limit]
        return AuditPage(
            records=[json.loads(row.record) for row in rows],
            behind=behind,
            cursor=rows[-1].sequence if rows else request.cursor,
            done=len(found) == len(rows),
        )

    return await auditd.database.read(read)


def _matching(
    connection: Connection, scope: list[ColumnElement[bool]], filters: dict[str, str]
) -> list[ColumnElement[bool]]:
    """SQLite would pick any filter's index. Made expressions, all but the rarest have none."""

    def commonness(name: str) -> int:
        some = select(chain.c.sequence).where(*scope, chain.c[name] == filters[name])
        count = select(func.count()).select_from(some.limit(_COMMON).subquery())
        return connection.execute(count).scalar_one()

    names = sorted(filters, key=commonness) if len(filters) > 1 else list(filters)
    return [(chain.c[n].concat("") if n != names[0] else chain.c[n]) == filters[n] for n in names]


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
