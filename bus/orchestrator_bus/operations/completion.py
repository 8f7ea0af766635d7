"""What a shell asks while its user types."""

from typing import TypedDict

from orchestrator_bus.access import Access
from orchestrator_bus.operation import Operation


class TaskMatch(TypedDict):
    id: str
    name: str
    status: str


class MatchTasks(
    Operation[list[TaskMatch]], name="task.match", access=Access.READ_ONLY, for_runs=True
):
    """List the newest 50 tasks whose id begins with `prefix`."""

    prefix: str
