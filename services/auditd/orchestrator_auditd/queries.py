"""Reading the audit log. Each query first catches up, so it sees every acknowledged mutation."""

import json

from sqlalchemy import Connection, select

from orchestrator_auditd.auditd import Auditd
from orchestrator_auditd.chain import verify
from orchestrator_auditd.tables import chain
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
from orchestrator_core.runtime.service import handles
from orchestrator_core.storage.paging import read_page
from orchestrator_core.times import format_time, parse_time


@handles(ListAudit)
async def list_records(auditd: Auditd, call: Call, request: ListAudit) -> AuditPage:
    query = select(chain).filter_by(project_id=request.project)
    for name in ("actor", "target_type", "target_id", "action", "status"):
        if value := getattr(request, name):
            query = query.where(chain.c[name] == value)
    if request.since:
        query = query.where(chain.c.created_at >= format_time(parse_time(request.since)))
    if request.until:
        query = query.where(chain.c.created_at < format_time(parse_time(request.until)))
    behind = await auditd.copier.catch_up()

    def read(connection: Connection) -> AuditPage:
        rows, page = read_page(connection, query, chain.c.sequence, request, newest_first=True)
        return AuditPage(records=[json.loads(row.record) for row in rows], behind=behind, **page)

    return await auditd.database.read(read)


@handles(GetAudit)
async def get_record(auditd: Auditd, call: Call, request: GetAudit) -> AuditRecord:
    query = select(chain.c.record).filter_by(request_id=request.request_id)
    if request.project:
        query = query.filter_by(project_id=request.project)
    newest = query.order_by(chain.c.sequence.desc()).limit(1)
    behind = await auditd.copier.catch_up()
    if text := await auditd.database.read(lambda connection: connection.scalar(newest)):
        record: AuditRecord = json.loads(text)
        return record
    remedy = "Only mutations are recorded. Leave out --project to search every project."
    if behind:
        remedy = f"The {behind[0]} is not running, and may hold it. Try again when it is back."
    raise OrchestratorError(Code.NOT_FOUND, f"audit record not found: {request.request_id}", remedy)


@handles(VerifyAudit)
async def verify_chain(auditd: Auditd, call: Call, request: VerifyAudit) -> Verdict:
    await auditd.copier.catch_up()
    return await auditd.database.read(verify)
