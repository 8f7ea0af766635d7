"""Looking inside the daemon."""

from typing import Any, Literal

from orchestrator_bus.access import Access
from orchestrator_bus.operation import Operation

Component = Literal["state", "config"]


class Inspect(Operation[dict[str, Any]], name="daemon.debug", access=Access.OPERATOR):
    """Read what the scheduler holds in memory, with secrets masked. The shape may change."""

    component: Component = "state"
    project: str | None = None  # None means all.
