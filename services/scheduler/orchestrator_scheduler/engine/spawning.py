"""`spawn_task` and `spawn_tasks`: child tasks, within limits that a child cannot loosen."""

from collections import Counter
from hashlib import blake2b

from orchestrator_core.manifests.actions import ElementMapping
from orchestrator_core.manifests.safety import Safety
from orchestrator_core.manifests.step import Step
from orchestrator_scheduler.engine import attention, marks
from orchestrator_scheduler.engine.effects import Spawn, Turn
from orchestrator_scheduler.engine.elements import MOST_ELEMENTS, action_of, ask_for
from orchestrator_scheduler.engine.inputs import Answer
from orchestrator_scheduler.engine.state import Job, Lane, Task
from orchestrator_scheduler.engine.variables import Variables

_TURN_SECS = 0.02  # Between looks at whether another lane's child has been made.


def jobs_for(turn: Turn, lane: Lane, step: Step, index: int) -> list[Job]:
    action, data = step.behavior.post_actions[index], {"action": index}
    end = Job("end_spawning", step.id, data | {"children": []})
    if action.type == "spawn_tasks":
        return [Job("spawn_many", step.id, data), end]
    goal = Variables(turn.task, lane.item, step.id).render(action.goal or "")
    return [Job("spawn", step.id, data | {"goal": goal}), end]


def inherited_limits(parent: Safety, child: Safety) -> Safety:
    return child.model_copy(
        update={
            "max_spawned_tasks": min(parent.max_spawned_tasks, child.max_spawned_tasks),
            "max_spawn_depth": min(parent.max_spawn_depth, child.max_spawn_depth),
            "spawn_cooldown_seconds": max(
                parent.spawn_cooldown_seconds, child.spawn_cooldown_seconds
            ),
        }
    )


def read_goals(turn: Turn, lane: Lane) -> None:
    mapping = action_of(turn.task, lane.job).mapping or ElementMapping()
    paths = {"goal": mapping.goal or "$.goal", "name": mapping.name, "workflow": mapping.workflow}
    fields = {name: path for name, path in paths.items() if path}
    if error := ask_for(turn, lane, fields, None if mapping.goal else "goal"):
        _fail(turn, lane, error)


def take_goals(turn: Turn, lane: Lane, answer: Answer) -> None:
    job, action = lane.job, action_of(turn.task, lane.job)
    if answer.error:
        _fail(turn, lane, f"{action.from_var}: {answer.error}")
        return
    wanted = [each for each in answer.reply["elements"] if each.get("goal", "").strip()]
    if len(wanted) > action.max_tasks or answer.reply["total"] > MOST_ELEMENTS:
        _reject(turn, lane, "max_tasks", action.max_tasks)
    seen: Counter[str] = Counter()
    for each in wanted:
        seen[each["goal"]] += 1
        each["repeat"] = seen[each["goal"]]
    lane.done(*(Job("spawn", job.subject, job.data | each) for each in wanted[: action.max_tasks]))


def spawn(turn: Turn, lane: Lane) -> None:
    task, position, data = turn.task, turn.task.position, lane.job.data
    safety, action = task.plan.workflow.safety, action_of(task, lane.job)
    if _key(task, lane.job) in task.sheet(lane.item).spawned:
        lane.done()
    elif task.plan.depth >= safety.max_spawn_depth:
        _reject(turn, lane, "max_spawn_depth", safety.max_spawn_depth)
        _flag(turn, lane, f"spawned no task, since max_spawn_depth is {safety.max_spawn_depth}")
        lane.done()
    elif position.children >= safety.max_spawned_tasks:
        _reject(turn, lane, "max_spawned_tasks", safety.max_spawned_tasks)
        lane.done()
    elif turn.now < position.next_spawn_at:
        turn.delay(lane, position.next_spawn_at, "spawn_cooldown_seconds to pass")
    elif any(other.job.kind == "spawn" for other in task.errands.values()):
        turn.delay(lane, turn.now + _TURN_SECS, "another child task to be created")
    else:
        name = data.get("name") or f"spawn:{data['goal'][:40]}"
        turn.ask(lane, Spawn(action, data["goal"], name, data.get("workflow") or action.workflow))


def note_child(turn: Turn, lane: Lane, answer: Answer) -> None:
    position = turn.task.position
    if answer.error:
        _fail(turn, lane, f"a child task could not be created: {answer.error}")
        return
    position.children += 1
    turn.task.sheet(lane.item).spawned.append(_key(turn.task, lane.job))
    position.next_spawn_at = turn.now + turn.task.plan.workflow.safety.spawn_cooldown_seconds
    lane.upcoming("end_spawning").data["children"].append(answer.reply)
    lane.done()


def end(turn: Turn, lane: Lane) -> None:
    task, job, children = turn.task, lane.job, lane.job.data["children"]
    if children and action_of(task, job).type == "spawn_task":
        turn.emit("task_spawned", lane.item, child_task_id=children[0])
    elif children:
        turn.emit("tasks_spawned", lane.item, child_task_ids=children)
    lane.done()


def spend(turn: Turn, lane: Lane) -> None:
    sheet, prefix = turn.task.sheet(lane.item), f"{lane.job.subject}/"
    if not lane.failed and any(key.startswith(prefix) for key in sheet.spawned):
        sheet.spend(lane.job.subject)
    lane.done()


def _key(task: Task, job: Job) -> str:
    """The same for a child that a step asks for again, after a resume or a rollback."""
    cycle = task.position.cycle if task.step_of(job).repeatable else 0
    what = f"{cycle}/{job.data['action']}/{job.data.get('repeat')}/{job.data['goal']}"
    return f"{job.subject}/{blake2b(what.encode(), digest_size=8).hexdigest()}"


def _reject(turn: Turn, lane: Lane, reason: str, limit: int) -> None:
    turn.emit("spawn_rejected", lane.item, reason=reason, limit=limit)


def _fail(turn: Turn, lane: Lane, error: str) -> None:
    turn.emit("spawn_failed", lane.item, error=error)
    marks.leave(turn.task, lane, turn.task.step_of(lane.job), error).kind = "task_spawn_failed"
    _flag(turn, lane, "could not spawn a task")
    lane.done()


def _flag(turn: Turn, lane: Lane, happened: str) -> None:
    attention.flag(turn, "task_spawn_failed", lane.item, lane.job.subject, happened)
