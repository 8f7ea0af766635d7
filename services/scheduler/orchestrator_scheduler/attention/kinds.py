"""Each kind of item: how it is shown, and what a person can do about it."""

from typing import Any, NamedTuple

from orchestrator_bus.operations.attention import ActionInfo, Kind, Severity


class About(NamedTuple):
    title: str
    requested_decision: str  # For an item that has no question of its own.
    actions: tuple[str, ...] = ()
    severity: Severity = "intervention"


_DECIDE = ("approve_decision", "reject_decision")

KINDS: dict[Kind, About] = {
    "step_failed": About(
        "A step failed",
        "Look at the failure and remove its cause, then run it again.",
        ("retry_failed_item", "resume_task"),
    ),
    "task_failed": About(
        "A task failed", "Look at why it failed, then resume it.", ("resume_task",)
    ),
    "stalled": About(
        "A step ran out of time",
        "Find what held it up, then resume the task.",
        ("resume_task",),
    ),
    "retry_exhausted": About(
        "A step keeps failing",
        "Remove the cause, then try it again.",
        ("retry_failed_item",),
    ),
    "sandbox_denied": About(
        "A sandbox stopped a step",
        "See what it tried. If it may, change the profile and create the task again.",
    ),
    "approval_required": About("A step waits for approval", "Approve or reject it.", _DECIDE),
    "agent_question": About("An agent has a question", "Answer it, or reject it.", _DECIDE),
    "policy_blocked": About(
        "A safeguard stopped the work", "Check the workspace before you resume the task."
    ),
    "degenerate_loop": About(
        "A loop is spinning", "Find why its cycles end so soon, before you resume the task."
    ),
    "task_spawn_failed": About(
        "A child task was not created", "Decide whether its work is still needed."
    ),
    "worker_lost": About(
        "A worker was lost in mid-step",
        "Check that the step is safe to run again, then resume the task.",
        ("resume_task",),
    ),
    "agent_unavailable": About(
        "An agent cannot work, and steps wait for it",
        "Repair it, then run `orchestrator agent uncordon` with its name.",
    ),
    "agent_login_failed": About(
        "An agent cannot log in", "Repair its login, then resume its tasks.", ("resume_tasks",)
    ),
    "worktree_kept": About(
        "A worktree has work that is not on its branch",
        "See why in the task's timeline, save what you need, and remove the worktree.",
    ),
    "low_confidence": About(
        "An agent is unsure of its work", "Review what it did.", severity="attention"
    ),
    "budget_threshold": About(
        "A budget is running low",
        "Let the work pause when it is used up, or raise it now: `orchestrator task resume`"
        " takes --budget-usd and --budget-tokens.",
        severity="attention",
    ),
    "budget_exhausted": About("A budget is used up", "Raise it, or cancel the work."),
    "inbox_projection_gap": About(
        "The inbox was switched off",
        "Look for tasks that failed or paused meanwhile: orchestrator task list --status failed",
        severity="attention",
    ),
}

_LABELS = {
    "retry_failed_item": "Retry the item",
    "resume_task": "Resume the task",
    "resume_tasks": "Resume its tasks",
    "approve_decision": "Approve",
    "reject_decision": "Reject",
    "acknowledge": "Acknowledge",
}


def actions_of(kind: Kind, *, has_item: bool) -> list[ActionInfo]:
    """With no one item to retry, the whole task is resumed."""
    named = (*KINDS[kind].actions, "acknowledge")
    offered = named if has_item else (e.replace("retry_failed_item", "resume_task") for e in named)
    return [_describe(action) for action in dict.fromkeys(offered)]


def _describe(action: str) -> ActionInfo:
    fields: dict[str, Any] = {"answer": {"type": "string"}} if action in _DECIDE else {}
    return ActionInfo(
        id=action,
        label=_LABELS[action],
        required_role="operator",
        confirmation="none" if action == "acknowledge" else "required",
        input_schema={"type": "object", "properties": fields, "additionalProperties": False},
    )
