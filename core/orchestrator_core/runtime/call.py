"""One request, as its handler sees it."""

from dataclasses import dataclass
from typing import Any

from orchestrator_bus.access import Access, Caller
from orchestrator_bus.envelope import Header
from orchestrator_bus.operation import Operation, require
from orchestrator_core.projects import DEFAULT_PROJECT, SYSTEM_PROJECT

LEGACY = "legacy_client"  # The reason code of a mutation that came without one.
_HEARTBEAT = "lease_heartbeat"


@dataclass
class Subject:
    """What a call's audit record is about. A handler corrects it as it learns more."""

    project: str
    action: str
    target_type: str
    target_id: str | None
    expected_version: int | str | None = None
    fencing_token: int | None = None
    result: tuple[str, str] | None = None  # The type and id of what it made, if not its target.


class Call:
    def __init__(self, header: Header, request: Operation[Any], request_id: str) -> None:
        self.header = header
        self.request = request
        self.request_id = request_id
        self.caller = Caller(*header["caller"])
        self.reason = header.get("reason", "")  # For keeping; its service masks it.
        self.identity = ("", "")  # A mutation's, as spelled and as resolved; the outbox sets it.
        self.request_hash = ""  # The outbox sets these too.
        self.reservation: str | None = None
        self.is_recorded = False  # Perhaps by an earlier attempt of this very request.
        self.is_valid = True  # If not, any field of the request may be empty or None.
        declaration = request.declaration
        unnamed = DEFAULT_PROJECT if hasattr(request, "project") else SYSTEM_PROJECT
        self.subject = Subject(
            project=getattr(request, "project", None) or self.caller.project or unnamed,
            action=declaration.name,
            target_type=declaration.target or declaration.name.partition(".")[0],
            target_id=getattr(request, declaration.target or "", None) or None,
            expected_version=getattr(request, "expected_version", None),
            fencing_token=getattr(request, "fencing_token", None),
        )

    @property
    def key(self) -> str:
        return self.header.get("key") or f"legacy:{self.request_id}"

    @property
    def has_envelope(self) -> bool:
        """Whether it says why, and can be repeated safely. A heartbeat can be without a key."""
        is_repeatable = "key" in self.header or self.request.declaration.reason_code == _HEARTBEAT
        return is_repeatable and self.header.get("reason_code", LEGACY) != LEGACY

    @property
    def cause(self) -> dict[str, str]:
        """What the events that this request causes say of it."""
        return {"request_id": self.request_id, "actor": self.caller.actor}

    def require(self, access: Access, action: str) -> None:
        """Ask for more than the declaration does, because of what this request holds."""
        require(self.caller, access, action)

    def require_to_write(self, project: str) -> None:
        if project == SYSTEM_PROJECT:
            self.require(Access.ADMIN, f"writing to project {SYSTEM_PROJECT}")
