"""The install as a whole."""

from typing import TypedDict

from orchestrator_bus.access import Access
from orchestrator_bus.operation import Operation


class Message(TypedDict):
    message: str
    request_id: str


class Subsystem(TypedDict):
    name: str
    ready: bool
    detail: str


class GetReadiness(Operation[list[Subsystem]], name="daemon.readiness", access=Access.READ_ONLY):
    """Say of each subsystem whether it can serve."""


class SetMaintenance(
    Operation[Message], name="daemon.maintenance", access=Access.OPERATOR, target="daemon"
):
    """Refuse new tasks, or accept them again. Existing tasks go on."""

    enabled: bool


class Initialize(Operation[Message], name="daemon.init", access=Access.OPERATOR, target="daemon"):
    """Confirm that storage is ready. Make `root` the default workspace if there is none."""

    root: str | None = None
