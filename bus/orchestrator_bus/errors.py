"""The one error shape that every operation replies with."""

from collections.abc import Sequence
from enum import StrEnum
from typing import Any, Literal, Self, TypedDict


class Code(StrEnum):
    AUTHORIZATION_DENIED = "authorization_denied"
    POLICY_DENIED = "policy_denied"
    INVALID_ARGUMENT = "invalid_argument"
    NOT_FOUND = "not_found"
    STALE_STATE = "stale_state"
    IDEMPOTENCY_CONFLICT = "idempotency_conflict"
    FENCING_REJECTED = "fencing_rejected"
    RESOURCE_EXHAUSTED = "resource_exhausted"
    SIDE_EFFECT_UNAVAILABLE = "side_effect_unavailable"
    INTERNAL_ERROR = "internal_error"

    NOT_CONNECTED = "not_connected"
    SERVICE_UNAVAILABLE = "service_unavailable"
    DEADLINE_EXCEEDED = "deadline_exceeded"
    OUTCOME_UNKNOWN = "outcome_unknown"
    PROTOCOL_ERROR = "protocol_error"

    INVALID_MANIFEST = "invalid_manifest"
    INVALID_TASK_STATE = "invalid_task_state"
    MAINTENANCE_MODE = "maintenance_mode"
    RESOURCE_IN_USE = "resource_in_use"
    TARGET_FILE_INVALID = "target_file_invalid"
    TEMPLATE_NOT_FOUND = "template_not_found"
    WORK_DIR_NOT_FOUND = "work_dir_not_found"
    PATH_OUTSIDE_WORKSPACE = "path_outside_workspace"
    WORKSPACE_NOT_CLEAN = "workspace_not_clean"
    GIT_FAILED = "git_failed"
    HOOK_FAILED = "hook_failed"
    PLUGIN_POLICY_DENIED = "plugin_policy_denied"
    SCHEMA_VIOLATION = "schema_violation"
    SECRET_UNREADABLE = "secret_unreadable"
    STORE_PROVIDER_FAILED = "store_provider_failed"

    FILE_SHARING_GLOBAL_SKILL_UNTRUSTED = "FILE_SHARING_GLOBAL_SKILL_UNTRUSTED"
    FILE_SHARING_PATH_OUTSIDE_CEILING = "FILE_SHARING_PATH_OUTSIDE_CEILING"
    TASK_WORKSPACE_GIT_CHECKPOINT_FORBIDDEN = "TASK_WORKSPACE_GIT_CHECKPOINT_FORBIDDEN"
    TASK_WORKSPACE_SANDBOX_REQUIRED = "TASK_WORKSPACE_SANDBOX_REQUIRED"
    TASK_WORKSPACE_TARGET_FILES_FORBIDDEN = "TASK_WORKSPACE_TARGET_FILES_FORBIDDEN"


class Diagnostic(TypedDict):
    """One problem in a manifest."""

    level: Literal["error", "warning"]
    code: str
    resource: str | None  # Such as "workflow 'hello'"; None for the file as a whole.
    field: str | None
    line: int | None
    message: str
    remedy: str


class OrchestratorError(Exception):
    """A refusal or failure that a user can act on: what happened, and what to do next."""

    def __init__(
        self,
        code: Code,
        message: str,
        remedy: str = "",
        *,
        request_id: str | None = None,
        diagnostics: Sequence[Diagnostic] = (),
    ) -> None:
        super().__init__(message)
        self.code = code
        self.message = message
        self.remedy = remedy
        self.request_id = request_id
        self.diagnostics = list(diagnostics)

    @classmethod
    def from_wire(cls, body: dict[str, Any]) -> Self:
        return cls(Code(body.pop("code")), **body)
