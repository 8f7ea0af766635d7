"""The queues in which a segment's lanes wait."""

from collections import Counter, deque

from orchestrator_core.manifests.step import Step
from orchestrator_scheduler.engine import branches
from orchestrator_scheduler.engine.effects import Turn
from orchestrator_scheduler.engine.plan import ExtraStep, needs_agent
from orchestrator_scheduler.engine.state import UNFINISHED, Lane, Need, Task, Traffic


def go_to(task: Task, segment: int) -> None:
    position = task.position
    position.segment, position.lanes, position.branches, position.next_item_at = segment, [], "", 0
    line_up(task)


def line_up(task: Task) -> None:
    """Work out the traffic of the current segment from what is stored."""
    busy = {*(run.lane for run in task.runs.values()), *task.errands.values()}
    traffic = task.traffic = Traffic(
        active=len(busy), in_step=Counter(run.step.id for run in task.runs.values())
    )
    if task.segment.scope == "task":
        lanes = [*task.position.lanes, *branches.not_begun(task)]
    else:
        here = task.position.segment + 1
        unfinished = (item.lane for item in task.items if item.status in UNFINISHED)
        lanes = [lane for lane in unfinished if lane.todo or lane.entered != here]
    for lane in lanes:
        lane.is_held = lane in busy
        if lane.todo and "awaits" in lane.job.data:
            await_decision(traffic, lane)
            traffic.active += 1
        elif not lane.is_held:
            traffic.waiting.append(lane)
    find_first_live(task)


def find_first_live(task: Task) -> None:
    live = (at for at, item in enumerate(task.items) if item.is_live)
    taking_part = (at for at, item in enumerate(task.items) if item.is_live and not item.sits_out)
    task.first_live = next(taking_part, next(live, 0))
    task.traffic.marked = None


def queue_for_slot(turn: Turn, lane: Lane) -> None:
    traffic, step = turn.task.traffic, turn.task.step_of(lane.job)
    lane.is_held = True
    if step.max_parallel and traffic.in_step[step.id] >= step.max_parallel:
        traffic.parked.setdefault(step.id, deque()).append(lane)
    else:
        _enter_step(traffic, lane, step)


def await_decision(traffic: Traffic, lane: Lane) -> None:
    data = lane.job.data
    traffic.deciding[data["awaits"]], lane.is_held = lane, True
    traffic.decide_by = min(traffic.decide_by, data.get("deadline", traffic.decide_by))
    if traffic.newest is lane:
        traffic.newest = None


def leave_step(traffic: Traffic, lane: Lane, step: Step) -> None:
    lane.is_held = False
    traffic.moving.append(lane)
    traffic.in_step[step.id] -= 1
    if parked := traffic.parked.get(step.id):
        _enter_step(traffic, parked.popleft(), step)


def need_of(step: Step, lane: Lane) -> Need:
    named = step.agent_id if isinstance(step, ExtraStep) else None
    return step.capability, named or lane.job.data.get("only_agent")


def _enter_step(traffic: Traffic, lane: Lane, step: Step) -> None:
    traffic.in_step[step.id] += 1
    if traffic.unstaffed and needs_agent(step) and need_of(step, lane) in traffic.unstaffed:
        traffic.unstaffed[need_of(step, lane)].append(lane)
    else:
        traffic.ready.append(lane)
