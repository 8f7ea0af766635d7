"""Looking over the stored resources before they are run."""

from typing import Literal, TypedDict

from orchestrator_bus.access import Access
from orchestrator_bus.operation import Operation

Severity = Literal["error", "warning", "info"]


class Check(TypedDict):
    source: str  # `references`, `workspace`, `agents`, `prompts`, `steps` or `safety`.
    rule: str
    severity: Severity
    passed: bool
    blocking: bool
    message: str
    context: str | None  # The field.
    scope: str | None  # The resource.
    actual: str | None
    expected: str | None
    risk: str | None
    suggested_fix: str | None


class Summary(TypedDict):
    total: int
    passed: int
    errors: int
    warnings: int


class Checks(TypedDict):
    checks: list[Check]
    summary: Summary


class RunChecks(Operation[Checks], name="resource.check", access=Access.READ_ONLY):
    """Check a project's resources against each other and against the workers' machines."""

    project: str | None = None
    workflow: str | None = None  # Only this one, and the agents that it can use.


class FindMissing(
    Operation[list[str]], name="workspace.find_missing", service="worker", access=Access.SERVICE
):
    """Say which of these absolute paths are not directories."""

    directories: list[str]
