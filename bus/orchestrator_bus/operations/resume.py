"""Safe resume: see where a task can go on from, preview that, and do it once."""

from dataclasses import field
from typing import Literal, TypedDict

from orchestrator_bus.access import Access
from orchestrator_bus.operation import Operation, Page

Mode = Literal["continue_task", "retry_item", "restart_from_boundary", "resume_provider_session"]
WITH_CHILD: tuple[Mode, ...] = ("restart_from_boundary", "resume_provider_session")

MOST_BOUNDARIES = 20_000  # In a page.


class Boundary(TypedDict):
    id: str
    task_id: str
    cycle: int
    step_id: str
    task_item_id: str | None
    item_path: str | None
    command_run_id: str | None
    provider_session_available: bool
    checkpoint_id: str | None
    side_effect_class: str
    replay_safe: bool
    modes: list[Mode]
    reason: str
    state_version: str


class BoundaryPage(Page):
    boundaries: list[Boundary]


class Consequence(TypedDict):
    mode: Mode
    task_id: str
    boundary_id: str
    step_id: str
    task_item_id: str | None
    steps_to_run: list[str]  # If every one of them succeeds.
    steps_that_may_run: list[str]  # Besides, depending on how those end.
    elevation_reasons: list[str]
    notes: list[str]  # What it leaves out or leaves failed.
    creates_correlated_child: bool
    workspace_rollback: bool
    provider_session_reuse: bool
    fallback_mode: Mode | None


class ResumePlan(TypedDict):
    id: str
    task_id: str
    boundary: Boundary
    mode: Mode
    attention_item_id: str | None
    expected_state_version: str
    consequence: Consequence
    elevated_confirmation_required: bool
    expires_at: str
    status: str
    request_id: str


class Execution(TypedDict):
    execution_id: str
    plan_id: str
    accepted: bool  # False for a repeat, which did nothing.
    status: str
    task_id: str
    child_task_id: str | None
    request_id: str


class ListBoundaries(Operation[BoundaryPage], name="resume.boundaries", access=Access.READ_ONLY):
    """List where a task can go on from: each failed item's step, and then every step."""

    task: str
    steps_only: bool = False
    limit: int = field(default=100, metadata={"ge": 1, "le": MOST_BOUNDARIES})
    cursor: int = 0


class PlanResume(
    Operation[ResumePlan],
    name="resume.plan",
    access=Access.OPERATOR,
    target="task",
    reason_code="operator_resume_plan",
):
    """Preview a resume, and keep that as a plan for 15 minutes. The task does not change."""

    task: str
    boundary: str
    mode: Mode
    attention_item: str | None = None


class ExecuteResume(
    Operation[Execution],
    name="resume.execute",
    access=Access.OPERATOR,
    target="resume_plan",
    reason_code="operator_resume_execute",
):
    """Do what a plan previewed, unless anything has changed since. It needs a reason."""

    resume_plan: str
    expected_version: str
    elevated_confirmation: bool = False
