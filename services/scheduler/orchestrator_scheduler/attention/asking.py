"""`attention ask`: a step puts its question, and then calls again and again for the answer."""

import asyncio
from collections import Counter
from functools import partial

from orchestrator_bus.errors import Code, OrchestratorError
from orchestrator_bus.operations.attention import Asked, AskQuestion, AwaitAnswer, Decision
from orchestrator_core.runtime.call import Call
from orchestrator_core.runtime.notices import arrives
from orchestrator_core.runtime.service import handles
from orchestrator_core.storage.writer import Batch
from orchestrator_scheduler.attention import records
from orchestrator_scheduler.attention.queries import require_inbox
from orchestrator_scheduler.engine import inputs
from orchestrator_scheduler.engine.state import Run, Task
from orchestrator_scheduler.scheduler import Scheduler

_WAIT_SECS = 5
_BACK_WITHIN_SECS = 2  # A step that has not called again by then has given up, and works on.
_MOST_QUESTIONS = 20

_calls: Counter[str] = Counter()  # By run: those under way, or only just over.


@handles(AskQuestion)
async def ask(scheduler: Scheduler, call: Call, request: AskQuestion) -> Asked:
    def change(_: Batch) -> Asked:
        task, run = _asker(scheduler, call)
        if not request.question.strip():
            raise OrchestratorError(Code.INVALID_ARGUMENT, "the question is empty", "Write one.")
        require_inbox(scheduler.catalog, task.project)
        if len(run.questions) >= _MOST_QUESTIONS:
            message = f"this step has {_MOST_QUESTIONS} questions that nobody has answered"
            raise OrchestratorError(Code.RESOURCE_EXHAUSTED, message, "Wait for their answers.")
        scheduler.board.advance(task, inputs.Ask(run.id, request.question), call.cause)
        call.subject.target_id = run.questions[-1]
        return Asked(attention_id=run.questions[-1], request_id=call.request_id)

    return await scheduler.commit(call, change)


@handles(AwaitAnswer)
async def await_answer(scheduler: Scheduler, call: Call, request: AwaitAnswer) -> Decision | None:
    def look(batch: Batch) -> Decision | None:
        task, run = _asker(scheduler, call)
        item = records.find(batch.connection, request.attention_item)
        is_its_request = item.id in run.lane.job.data.get("permissions", {}).values()
        if (item.task_id, item.kind) != (task.id, "agent_question") and not is_its_request:
            raise OrchestratorError(Code.NOT_FOUND, f"this task has not asked {item.id}")
        _note_listening(scheduler, task, run, True)
        # Its task gave up its seat while it waited, and another may be working there.
        return None if task.position.lacks_seat and not task.awaited else item.decision

    task, run = await scheduler.look(lambda _: _asker(scheduler, call))
    scheduler.excuse_caller(call)
    _calls[run.id] += 1
    try:
        with scheduler.notices.listening(task.id) as news:
            decision = await scheduler.look(look)
            if not decision and await arrives(news, within=_WAIT_SECS):
                await asyncio.sleep(0.02)  # The news of a wide task never stops.
                decision = await scheduler.look(look)
        return decision
    finally:
        leave = partial(_leave, scheduler, run.id)
        asyncio.get_running_loop().call_later(_BACK_WITHIN_SECS, leave)


def _leave(scheduler: Scheduler, run_id: str) -> None:
    def change(_: Batch) -> None:
        if run_id not in _calls and (task := scheduler.fleet.holder(run_id)):
            run = task.runs[run_id]
            _note_listening(scheduler, task, run, not run.questions)

    _calls[run_id] -= 1
    if not _calls[run_id]:
        del _calls[run_id]
        scheduler.writer.post(change)


def _note_listening(scheduler: Scheduler, task: Task, run: Run, is_listening: bool) -> None:
    if run.has_stopped_listening == is_listening:
        run.has_stopped_listening = not is_listening
        scheduler.board.advance(task, inputs.Tick())  # For its seat.


def _asker(scheduler: Scheduler, call: Call) -> tuple[Task, Run]:
    run_id = call.caller.actor.removeprefix("run:")
    if task := call.caller.project and scheduler.fleet.holder(run_id):
        return task, task.runs[run_id]
    raise OrchestratorError(
        Code.INVALID_ARGUMENT,
        "only a step that is running can ask a question",
        "Put this command in a step, or use a step with `builtin: approval`.",
    )
