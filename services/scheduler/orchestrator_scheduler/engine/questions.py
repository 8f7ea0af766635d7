"""A running step's questions and permission requests. They end with its run."""

from typing import Any

from orchestrator_bus.operations.attention import Kind
from orchestrator_bus.operations.terminals import session_id
from orchestrator_scheduler.engine import attention, step_events
from orchestrator_scheduler.engine.concerns import DECISIONS, Concern, Relief
from orchestrator_scheduler.engine.effects import Turn
from orchestrator_scheduler.engine.inputs import Decide
from orchestrator_scheduler.engine.state import Run, Task


def ask(turn: Turn, run: Run, question: str) -> None:
    concern = _open(turn, run, "agent_question", "has a question", question)
    step_events.asked(turn, "agent_question", run.lane, run.step, concern, run_id=run.id)


def ask_permission(turn: Turn, run: Run, request: dict[str, Any]) -> None:
    concern = _open(turn, run, "approval_required", "asks to use a tool", request["question"])
    run.lane.job.data["permissions"][request["request_id"]] = run.questions[-1]
    about = {name: request[name] for name in ("request_id", "permission_kind", "scope")}
    step_events.asked(
        turn, "approval_requested", run.lane, run.step, concern, run_id=run.id, **about
    )


def withdraw_permission(turn: Turn, run: Run, request_id: str) -> None:
    attention_id = run.lane.job.data["permissions"].pop(request_id, None)
    if attention_id in run.questions:
        run.questions.remove(attention_id)
        turn.concern(Relief(DECISIONS, attention_id=attention_id))


def asker(task: Task, attention_id: str) -> Run | None:
    return next((run for run in task.runs.values() if attention_id in run.questions), None)


def decide(turn: Turn, run: Run, given: Decide) -> None:
    run.questions.remove(given.attention_id)
    turn.changed(run.item)
    step_events.decided(turn, run.lane, given, delivered=not run.has_stopped_listening)


def withdraw(turn: Turn, run: Run) -> None:
    for attention_id in run.lane.job.data.pop("questions", ()):
        turn.concern(Relief(DECISIONS, attention_id=attention_id))


def _open(turn: Turn, run: Run, kind: Kind, happened: str, question: str) -> Concern:
    task = turn.task
    concern = attention.about_step(turn, kind, run.item, run.step.id, happened)._replace(
        question=question,
        session_id=session_id(run.id) if run.step.tty else None,
        own_key=str(task.tick()),
    )
    run.lane.job.data["questions"] = [*run.questions, concern.attention_id(task.project, task.id)]
    turn.changed(run.item)
    return concern
