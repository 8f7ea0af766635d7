"""A workspace that holds the orchestrator's own source, where a careless test could break it."""

from orchestrator_bus.operations.documents import ReadFrontMatter
from orchestrator_core.manifests.workflow import Workflow
from orchestrator_core.manifests.workspace import Workspace
from orchestrator_scheduler.engine.effects import Turn
from orchestrator_scheduler.engine.inputs import Answer
from orchestrator_scheduler.engine.state import Item, Lane


def unmet_rules(workspace: Workspace, workflow: Workflow) -> dict[str, str]:
    """By rule, what keeps this workflow from running in this workspace."""
    safety = workflow.safety
    if not workspace.self_referential:
        if safety.profile == "self_referential_probe":
            lack = "its profile is `self_referential_probe`, and the workspace is an ordinary one"
            return {"self_ref.probe_requires_self_referential_workspace": lack}
        return {}
    has_self_test = any(step.mode == "self_test" for _, step in workflow.enabled_steps())
    needs = {
        "checkpoint_strategy": (safety.checkpoint_strategy != "none", "a `checkpoint_strategy`"),
        "auto_rollback": (safety.auto_rollback, "`auto_rollback: true`"),
        "self_test": (has_self_test, "an enabled `self_test` step"),
    }
    return {
        f"self_ref.{name}_required": f"in a self-referential workspace it needs {what}"
        for name, (is_met, what) in needs.items()
        if not is_met
    }


def vet(turn: Turn, lane: Lane) -> None:
    assert lane.item
    turn.ask(lane, ReadFrontMatter(work_dir=turn.task.work_dir, path=lane.item.path))


def take_verdict(turn: Turn, lane: Lane, answer: Answer) -> None:
    item, stated = lane.item, answer.reply or {"is_safe": False, "scenarios": []}
    assert item
    item.is_unsafe, item.safe_scenarios = not stated["is_safe"], stated["scenarios"]
    lane.done()


def must_skip(item: Item) -> bool:
    return item.is_unsafe and not item.safe_scenarios
