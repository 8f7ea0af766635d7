"""`max_concurrent_tasks`: which tasks may work in a directory, and which must wait for it."""

from collections import OrderedDict, defaultdict

from orchestrator_core.manifests.workspace import Workspace
from orchestrator_scheduler.engine.state import UNFINISHED, Task
from orchestrator_scheduler.resources.catalog import Catalog


class Seats:
    """A task has a seat from before it is admitted until it is at rest, or waits for a person."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._seated: defaultdict[str, set[Task]] = defaultdict(set)  # By place.
        self._waiting: defaultdict[str, OrderedDict[Task, None]] = defaultdict(OrderedDict)
        self._hosts: dict[str, tuple[Task, str]] = {}  # By task id: the run that waits for it.
        self._dying: dict[str, Task] = {}  # By run id. They may still write to the directory.
        self._away: defaultdict[str, set[Task]] = defaultdict(set)  # With work in the directory.
        self.just_seated: list[Task] = []
        self.disturbed: list[Task] = []  # Those that were away when another took their place.

    def clear(self) -> None:
        for held in (
            self._seated,
            self._waiting,
            self._hosts,
            self._away,
            self.just_seated,
            self.disturbed,
        ):
            held.clear()

    def note(self, task: Task) -> None:
        place = _place(task)
        seated, waiting = self._seated[place], self._waiting[place]
        # One that can roll back would undo whatever another had done in its place.
        if (
            task.status == "running"
            and task.awaited
            and not task.plan.workflow.safety.may_roll_back
        ):
            if not task.plan.workspace.is_isolated and (task.runs or _has_written(task)):
                self._away[place].add(task)
            task.position.lacks_seat = True
            waiting.pop(task, None)
            seated.discard(task)
            self._refill(place)
        elif task.status == "running" and not task.position.lacks_seat:
            seated.add(task)
        elif task.status in UNFINISHED and task not in seated:
            waiting[task], task.position.lacks_seat = None, True
            if task.status == "running":  # What was decided is about the directory as it is now.
                waiting.move_to_end(task, last=False)
            self._seat_if_free(task, may_overtake=False)
        elif task.status not in UNFINISHED and (task.at_rest or task not in seated):
            waiting.pop(task, None)
            seated.discard(task)
            self._hosts.pop(task.id, None)
            self._refill(place)

    def lend(self, host: Task, run_id: str, guest: Task) -> None:
        """While a step waits for another task, that task may use the step's seat."""
        self._hosts[guest.id] = (host, run_id)
        if guest in self._waiting.get(_place(guest), ()):
            self._seat_if_free(guest, may_overtake=True)

    def keep_for_dying(self, run_id: str, task: Task) -> None:
        self._dying[run_id] = task

    def free_from_dying(self, run_id: str) -> None:
        self._refill(_place(self._dying.pop(run_id)))

    def follow_catalog(self) -> None:
        for place in list(self._waiting):
            self._refill(place)

    def others(self, task: Task) -> list[Task]:
        """Those that work on the same files."""
        seated = () if task.plan.workspace.is_isolated else self._seated[_place(task)]
        return [each for each in seated if each is not task]

    def is_dying(self, task_id: str) -> bool:
        return any(each.id == task_id for each in self._dying.values())

    def _refill(self, place: str) -> None:
        waiting = self._waiting[place]
        for guest in [each for each in waiting if each.id in self._hosts] if self._hosts else ():
            self._seat_if_free(guest, may_overtake=True)
        while waiting and self._seat_if_free(next(iter(waiting)), may_overtake=False):
            pass
        if not waiting and not self._seated[place]:
            del self._waiting[place], self._seated[place]

    def _seat_if_free(self, task: Task, *, may_overtake: bool) -> bool:
        place = _place(task)
        seated, waiting, hosts = (
            self._seated[place],
            self._waiting[place],
            self._lenders(task),
        )
        if not (hosts or may_overtake or next(iter(waiting)) is task):
            return False
        dying = {e for e in self._dying.values() if _place(e) == place}
        if len(seated) - len(seated & hosts) + len(dying - seated) >= self._limit(task):
            return False
        del waiting[task]
        seated.add(task)
        away = self._away.pop(place, set()) - {task}
        self.disturbed += away if self._limit(task) == 1 else ()  # More were asked for.
        task.position.lacks_seat = False
        self.just_seated.append(task)
        return True

    def _lenders(self, task: Task) -> set[Task]:
        found: set[Task] = set()
        while task.id in self._hosts:
            task, run_id = self._hosts[task.id]
            if run_id not in task.runs or task in found:
                break
            found.add(task)
        return found

    def _limit(self, task: Task) -> float:
        """As it is applied now, so that raising it frees the tasks that wait."""
        frozen = task.plan.workspace
        current = self._catalog.specs(task.project, Workspace).get(task.workspace, frozen)
        is_same = (current.work_dir, current.isolation) == (frozen.work_dir, frozen.isolation)
        return (current if is_same else frozen).task_limit


def _place(task: Task) -> str:
    """Tasks in the worktrees of a directory are counted apart from those in it."""
    workspace = task.plan.workspace
    return f"worktrees of {workspace.work_dir}" if workspace.is_isolated else workspace.work_dir


def _has_written(task: Task) -> bool:
    """Whether a step before one of its approvals may have changed a file."""
    plan, lane = task.plan, next(iter(task.traffic.deciding.values()))
    earlier = plan.steps if task.position.cycle > 1 else plan.steps[: plan.order[lane.job.subject]]
    return any(plan.workflow.side_effects(step).kind != "none" for step in earlier)
