"""What an audit record says of a call."""

import hashlib
import hmac
import json
import time
from collections.abc import Callable
from typing import Any

from orchestrator_bus.envelope import MAX_REASON_BYTES
from orchestrator_bus.errors import Code, OrchestratorError
from orchestrator_bus.operations.audit import AuditRecord, AuditStatus
from orchestrator_core.runtime.call import LEGACY, Call
from orchestrator_core.times import format_time

# Records use the general codes only.
_GENERAL_CODES = {
    Code.INVALID_MANIFEST: Code.INVALID_ARGUMENT,
    Code.TARGET_FILE_INVALID: Code.INVALID_ARGUMENT,
    Code.PATH_OUTSIDE_WORKSPACE: Code.INVALID_ARGUMENT,
    Code.SCHEMA_VIOLATION: Code.INVALID_ARGUMENT,
    Code.PROTOCOL_ERROR: Code.INVALID_ARGUMENT,
    Code.PLUGIN_POLICY_DENIED: Code.POLICY_DENIED,
    Code.MAINTENANCE_MODE: Code.POLICY_DENIED,
    Code.HOOK_FAILED: Code.SIDE_EFFECT_UNAVAILABLE,
    Code.SECRET_UNREADABLE: Code.SIDE_EFFECT_UNAVAILABLE,
    Code.STORE_PROVIDER_FAILED: Code.SIDE_EFFECT_UNAVAILABLE,
    Code.GIT_FAILED: Code.SIDE_EFFECT_UNAVAILABLE,
    Code.SERVICE_UNAVAILABLE: Code.SIDE_EFFECT_UNAVAILABLE,
    Code.DEADLINE_EXCEEDED: Code.SIDE_EFFECT_UNAVAILABLE,
    Code.OUTCOME_UNKNOWN: Code.SIDE_EFFECT_UNAVAILABLE,
    Code.INVALID_TASK_STATE: Code.STALE_STATE,
    Code.RESOURCE_IN_USE: Code.STALE_STATE,
    Code.WORKSPACE_NOT_CLEAN: Code.STALE_STATE,
    Code.TEMPLATE_NOT_FOUND: Code.NOT_FOUND,
    Code.WORK_DIR_NOT_FOUND: Code.NOT_FOUND,
}
_LONGEST_KEY = len("legacy:") + 128
_DENIALS = (Code.AUTHORIZATION_DENIED, Code.POLICY_DENIED)
_REFUSALS = (*_DENIALS, Code.STALE_STATE, Code.FENCING_REJECTED)


def is_refusal(error: OrchestratorError) -> bool:
    """Whether it is for a role, a policy, a stale version or fencing: recorded even for a read."""
    return _GENERAL_CODES.get(error.code, error.code) in _REFUSALS


def describe(call: Call, error: OrchestratorError | None) -> AuditRecord:
    subject, now = call.subject, format_time(time.time())
    is_read = not call.request.declaration.target
    code = _GENERAL_CODES.get(error.code, error.code) if error else None
    status: AuditStatus = "succeeded" if not code else "denied" if code in _DENIALS else "failed"
    target_id = subject.target_id and label(subject.target_id)
    result = subject.result or (target_id and (subject.target_type, target_id))
    result_type, result_id = result if result and not error and not is_read else (None, None)
    version = subject.expected_version
    reason = call.reason.encode()[:MAX_REASON_BYTES].decode(errors="ignore")
    return AuditRecord(
        request_id=call.request_id,
        schema_version=1,
        project_id=label(subject.project),
        actor=call.caller.actor,
        resolved_role=call.caller.access,
        transport=call.caller.transport,
        target_type=subject.target_type,
        target_id=target_id,
        action=subject.action,
        reason_code=(call.header.get("reason_code") or ("read" if is_read else LEGACY))[:64],
        operator_reason=reason or None,
        idempotency_key=f"read:{call.request_id}" if is_read else call.key[:_LONGEST_KEY],
        expected_version=None if version is None else label(str(version)),
        fencing_token=subject.fencing_token,
        request_hash=call.request_hash,
        status=status,
        error_code=code,
        result_type=result_type,
        result_id=result_id,
        created_at=now,
        updated_at=now,
        completed_at=now,
    )


def identity(call: Call) -> str:
    """What makes two requests the same one: project, target, operation and key."""
    about = call.subject
    return digest([about.project, about.target_type, about.target_id, about.action, call.key])


def request_hash(call: Call, key: bytes) -> str:
    """Of the arguments that the identity leaves out."""
    known = ("project", call.request.declaration.target)
    arguments = {name: value for name, value in vars(call.request).items() if name not in known}
    return hmac.digest(key, digest(arguments).encode(), "sha256").hex()


def digest(value: object) -> str:
    def by_digest(data: bytes) -> str:
        return f"{len(data)}:{hashlib.sha256(data).hexdigest()}"

    return canonical_hash(value, by_digest)


def canonical_hash(value: object, default: Callable[[Any], Any] | None = None) -> str:
    """SHA-256 of canonical JSON: UTF-8, sorted keys, no spaces."""
    text = json.dumps(
        value, sort_keys=True, separators=(",", ":"), ensure_ascii=False, default=default
    )
    return hashlib.sha256(text.encode()).hexdigest()


def label(text: str) -> str:
    """A refused request may name anything, and its record still has to fit an index."""
    return text[:300].replace("\0", "")
