"""The audit log."""

from dataclasses import field
from typing import Literal, TypedDict

from orchestrator_bus.access import Access
from orchestrator_bus.operation import Operation, Page

AuditStatus = Literal["reserved", "succeeded", "failed", "denied"]


class AuditRecord(TypedDict):
    request_id: str
    schema_version: int
    project_id: str
    actor: str
    resolved_role: str
    transport: str
    target_type: str
    target_id: str | None
    action: str
    reason_code: str
    operator_reason: str | None
    idempotency_key: str
    expected_version: str | None
    fencing_token: int | None
    request_hash: str
    status: AuditStatus
    error_code: str | None
    result_type: str | None
    result_id: str | None
    created_at: str
    updated_at: str
    completed_at: str | None


class AuditPage(Page):
    records: list[AuditRecord]
    behind: list[str]  # Services that could not be asked for their newest records.


class Verdict(TypedDict):
    valid: bool
    records: int  # How many were found sound.
    head: str  # The hash of the last sound record.
    first_bad_sequence: int | None
    first_bad_request_id: str | None


class OutboxPage(TypedDict):
    records: list[tuple[int, AuditRecord]]  # Each with its place in the outbox.
    done: bool


class ListAudit(Operation[AuditPage], name="audit.list", service="auditd", access=Access.READ_ONLY):
    """List a project's audit records, newest first."""

    project: str
    actor: str | None = None
    target_type: str | None = None
    target_id: str | None = None
    action: str | None = None
    status: AuditStatus | None = None
    since: str | None = None  # RFC 3339, inclusive.
    until: str | None = None  # RFC 3339, exclusive.
    limit: int = field(default=100, metadata={"ge": 1, "le": 500})
    cursor: int = field(default=0, metadata={"ge": 0, "lt": 2**63})


class GetAudit(Operation[AuditRecord], name="audit.get", service="auditd", access=Access.READ_ONLY):
    """Read the audit record of a request."""

    request_id: str
    project: str | None = None


class VerifyAudit(
    Operation[Verdict], name="audit.verify", service="auditd", access=Access.READ_ONLY
):
    """Check the hash chain, and name the first record that breaks it."""


class RecordCall(Operation[None], name="audit.record", service="auditd", access=Access.SERVICE):
    """Record a call that ended at the broker, which sends this under that call's own header.

    If the caller may not make that call, the answer is the denial.
    """

    operation: str


class ReadOutbox(Operation[OutboxPage], name="scheduler.outbox", access=Access.SERVICE):
    """Read the audit records that the scheduler committed after `cursor`."""

    cursor: int
    wait_secs: float = 0
