"""`attention ask`: a running step's questions. They are kept in its job, and end with its run."""

from orchestrator_bus.operations.terminals import session_id
from orchestrator_scheduler.engine import attention, step_events
from orchestrator_scheduler.engine.concerns import DECISIONS, Relief
from orchestrator_scheduler.engine.effects import Turn
from orchestrator_scheduler.engine.inputs import Decide
from orchestrator_scheduler.engine.state import Run, Task


def ask(turn: Turn, run: Run, question: str) -> None:
    task = turn.task
    concern = attention.about_step(turn, "agent_question", run.item, run.step.id, "has a question")
    concern = concern._replace(
        question=question,
        session_id=session_id(run.id) if run.step.tty else None,
        own_key=str(task.tick()),
    )
    run.lane.job.data["questions"] = [*run.questions, concern.attention_id(task.project, task.id)]
    turn.changed(run.item)
    step_events.asked(turn, "agent_question", run.lane, run.step, concern, run_id=run.id)


def asker(task: Task, attention_id: str) -> Run | None:
    return next((run for run in task.runs.values() if attention_id in run.questions), None)


def decide(turn: Turn, run: Run, given: Decide) -> None:
    run.questions.remove(given.attention_id)
    turn.changed(run.item)
    step_events.decided(turn, run.lane, given, delivered=not run.has_stopped_listening)


def withdraw(turn: Turn, run: Run) -> None:
    for attention_id in run.lane.job.data.pop("questions", ()):
        turn.concern(Relief(DECISIONS, attention_id=attention_id))
