"""What the post actions that read an array have in common."""

from orchestrator_bus.operations.documents import ReadElements
from orchestrator_core.manifests.actions import PostAction
from orchestrator_scheduler.engine.effects import Turn
from orchestrator_scheduler.engine.state import Job, Lane, Task
from orchestrator_scheduler.engine.variables import Variables

MOST_ELEMENTS = 1000


def action_of(task: Task, job: Job) -> PostAction:
    index: int = job.data["action"]
    return task.step_of(job).behavior.post_actions[index]


def ask_for(turn: Turn, lane: Lane, fields: dict[str, str], text_as: str | None) -> str | None:
    """Have a worker read the array of the lane's action, or say why it cannot."""
    action = action_of(turn.task, lane.job)
    text = Variables(turn.task, lane.item, lane.job.subject).text(action.from_var or "")
    if text is None:
        return f"the variable {action.from_var} is not set"
    request = ReadElements(
        text=text, json_path=action.json_path, fields=fields, text_as=text_as, most=MOST_ELEMENTS
    )
    turn.ask(lane, request)
    return None
