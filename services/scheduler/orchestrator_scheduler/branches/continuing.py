"""`task continue`: a follow-up task, with the plan of the task before it and a longer goal."""

from dataclasses import replace

from orchestrator_bus.errors import Code, OrchestratorError
from orchestrator_bus.operations.branches import ContinueTask
from orchestrator_bus.operations.tasks import TaskChange, TaskRequest
from orchestrator_core.runtime.call import Call
from orchestrator_core.runtime.service import handles
from orchestrator_core.storage.writer import Batch
from orchestrator_scheduler.branches import lines
from orchestrator_scheduler.engine import sessions
from orchestrator_scheduler.engine.inputs import Create
from orchestrator_scheduler.engine.plan import Plan
from orchestrator_scheduler.engine.state import ENDED, Task
from orchestrator_scheduler.scheduler import Scheduler
from orchestrator_scheduler.tasks import create, planning, records
from orchestrator_scheduler.tasks.control import describe_change
from orchestrator_scheduler.tasks.lookup import find_task

SPAWN_REASON = "continue"
_SUFFIX = " (continued)"


@handles(ContinueTask)
async def continue_task(scheduler: Scheduler, call: Call, request: ContinueTask) -> TaskChange:
    if not request.feedback.strip():
        message = "the feedback is empty"
        raise OrchestratorError(Code.INVALID_ARGUMENT, message, "Say what should be done next.")

    def change(batch: Batch) -> TaskChange:
        connection, board = batch.connection, scheduler.board
        row = find_task(connection, call, request.task)
        parent = board.tasks.get(row.id) or records.load_head(connection, row)
        _require_ended(parent)
        lines.require_free(connection, board.tasks, parent)
        plan, newest = _with_feedback(parent, request), parent
        if plan.has_own_directory:
            newest = records.load_head(connection, lines.members(connection, parent.line)[-1])
            # Should the branch be gone, it has been merged or thrown away.
            base = None if newest.position.worktree else plan.base
            plan = replace(plan, line=parent.line, branch=newest.branch, base=base)
        plan = replace(plan, forebear=newest.id)
        name = row.name.removesuffix(_SUFFIX) + _SUFFIX
        draft = planning.Draft(name, row.project, row.workspace, row.workflow, plan)
        task = create.add(scheduler, batch, draft, (parent.id, SPAWN_REASON))
        task.position.sheet.sessions = sessions.handed_on(sessions.of(newest, None), "wanted")
        board.advance(task, Create(start=True, paths=None), call.cause)
        call.subject.result = ("task", task.id)
        return describe_change(call, task, "enqueued")

    return await scheduler.commit(call, change)


def _require_ended(task: Task) -> None:
    if task.status not in ENDED or not task.at_rest:
        how = "is still ending" if task.status in ENDED else f"is {task.status}"
        raise OrchestratorError(
            Code.INVALID_TASK_STATE,
            f"task {task.id} {how}, and only one that has ended can be continued",
            f"Let it end, or cancel it: orchestrator task cancel {task.id}",
        )


def _with_feedback(parent: Task, request: ContinueTask) -> Plan:
    plan = parent.plan
    goal = f"{plan.goal}\n\nFeedback on the work so far:\n{request.feedback}".lstrip()
    planning.check_request(parent.project, TaskRequest(goal=goal))
    variables = plan.variables | {"goal": goal} if "goal" in plan.variables else plan.variables
    path = request.path or plan.path
    return replace(plan, goal=goal, feedback=request.feedback, variables=variables, path=path)
