"""Moving lanes through their jobs, up to the point where each has to wait."""

import heapq

from orchestrator_core.expression_limits import MOST_WORK
from orchestrator_scheduler.engine import branches, checkpoints, stages
from orchestrator_scheduler.engine.effects import Turn
from orchestrator_scheduler.engine.jobs import JOBS
from orchestrator_scheduler.engine.state import Lane, Task

# A turn is kept short, so that no task can hold up the others.
_MOVES_PER_TURN = 500
_WORK_PER_TURN = MOST_WORK / 10  # On expressions.
_REST_SECS = 2  # For each evaluation that went up to its limit.
_MOST_ERRANDS = 32


def walk(turn: Turn) -> None:
    """Move whatever can move, and ask to be woken when more can."""
    task = turn.task
    for _ in range(_MOVES_PER_TURN):
        checkpoints.end_cut_cycle(turn)
        if not task.may_start_steps:
            return
        traffic = task.traffic
        if turn.work > MOST_WORK / 2:
            task.rests_until = turn.now + _REST_SECS * turn.work / MOST_WORK
        if turn.work > _WORK_PER_TURN or turn.now < task.rests_until:
            turn.wake(max(turn.now, task.rests_until))
            return
        if traffic.moving:
            _move(turn, traffic.moving.popleft())
        elif traffic.sleeping and traffic.sleeping[0][0] <= turn.now:
            traffic.moving.append(heapq.heappop(traffic.sleeping)[2])
        elif traffic.waiting and _has_room(turn):
            _begin(turn, traffic.waiting.popleft())
        elif traffic.waiting or traffic.active:
            _set_alarm(turn)
            return
        else:
            stages.leave(turn)
    turn.wake(turn.now)


def _has_room(turn: Turn) -> bool:
    task, traffic, segment = turn.task, turn.task.traffic, turn.task.segment
    # A lane begins only when the last has its slot, so the queue for slots stays short.
    if traffic.ready or traffic.active >= segment.max_parallel or len(task.errands) > _MOST_ERRANDS:
        return False
    if segment.stagger_secs and turn.now < task.position.next_item_at:
        turn.wake(task.position.next_item_at)
        return False
    return not (segment.stagger_secs and traffic.newest)


def _begin(turn: Turn, lane: Lane) -> None:
    task, traffic = turn.task, turn.task.traffic
    if lane.entered != task.position.segment + 1:
        lane.entered, lane.next_step, lane.failed = task.position.segment + 1, 0, False
        lane.todo = stages.jobs_for(task, lane)
        if lane.item is None:
            task.position.lanes.append(lane)
    traffic.newest = lane
    traffic.moving.append(lane)
    traffic.active += 1


def _move(turn: Turn, lane: Lane) -> None:
    task, traffic = turn.task, turn.task.traffic
    if not lane.todo:
        _finish(task, lane)
    elif lane.not_before > turn.now:
        heapq.heappush(traffic.sleeping, (lane.not_before, task.tick(), lane))
    else:
        JOBS[lane.job.kind].begin(turn, lane)
        turn.changed(lane.item)
        if not lane.is_held:
            traffic.moving.appendleft(lane)


def _finish(task: Task, lane: Lane) -> None:
    task.traffic.active -= 1
    if task.traffic.newest is lane:
        task.traffic.newest = None
    if lane.item is None:
        branches.finish(task, lane)


def _set_alarm(turn: Turn) -> None:
    traffic = turn.task.traffic
    if traffic.sleeping:
        turn.wake(traffic.sleeping[0][0])
    for shortage in traffic.shortages.values():
        if shortage.until:
            turn.wake(shortage.until)
