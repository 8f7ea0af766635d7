"""What the engine asks of its caller: commit the changes, and only then act."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from orchestrator_bus.operation import Operation
from orchestrator_bus.operations.drivers import DriverEnd
from orchestrator_bus.operations.workers import Assignment, Result
from orchestrator_core.manifests.actions import PostAction
from orchestrator_scheduler.engine.concerns import Concern, Relief
from orchestrator_scheduler.engine.state import Item, Lane, Need, Run, Task, Value

_TROUBLE = ("worker_lost", "invariant_violated", "approval_requested", "agent_question")


class Event(NamedTuple):
    type: str
    item_id: str | None
    payload: dict[str, Any]
    routine: bool = False  # About one item of many, with nothing wrong.


@dataclass
class FindItems:
    """Answer with the paths of the task's items."""


@dataclass
class Spawn:
    """Create a child, and answer with its id in the same transaction."""

    action: PostAction
    goal: str
    name: str
    workflow: str | None


@dataclass
class PutEntry:
    store: str
    key: str
    value: str


Errand = FindItems | Spawn | PutEntry | Operation[Any]  # An operation is for a worker.


@dataclass
class Effects:
    events: list[Event] = field(default_factory=list)
    items: list[Item] = field(default_factory=list)  # New or changed, as are `runs`.
    runs: list[Run] = field(default_factory=list)
    # An owner's variable, with no value if it is gone. With no name, all of them are.
    values: list[tuple[Item | None, str | None, Value | None]] = field(default_factory=list)
    start: list[Assignment] = field(default_factory=list)
    kill: list[Run] = field(default_factory=list)
    results: list[tuple[Run, Result]] = field(default_factory=list)  # For their agents' records.
    limited: list[tuple[Run, DriverEnd]] = field(default_factory=list)  # Their agents must rest,
    locked_out: list[tuple[Run, DriverEnd]] = field(default_factory=list)  # or need a login.
    concerns: list[Concern | Relief] = field(default_factory=list)
    ailing: tuple[str, ...] = ()  # The agents for lack of which a step waits.
    errands: list[tuple[int, Errand]] = field(default_factory=list)  # Give each an Answer.
    lacks_agent: Need | None = None  # Give a Tick when such an agent may have come free.
    lacks_funds: bool = False  # Give a Tick when one of the task's accounts has changed.
    metered: Run | None = None  # It has begun, and its driver will report what it used.
    wake_at: float | None = None  # Give a Tick.


@dataclass
class Turn:
    """One call of the engine: the task, the time, and the effects so far."""

    task: Task
    now: float
    effects: Effects
    work: float = 0  # Spent on expressions.

    def emit(self, event: str, item: Item | None = None, /, **payload: Any) -> None:
        self.record(event, item.id if item else None, payload, of_one_item=item is not None)

    def record(
        self, event: str, item_id: str | None, payload: dict[str, Any], *, of_one_item: bool
    ) -> None:
        is_trouble = "error" in payload or event in _TROUBLE
        routine = of_one_item and len(self.task.items) > 1 and not is_trouble
        self.effects.events.append(Event(event, item_id, payload, routine))

    def concern(self, said: Concern | Relief) -> None:
        self.effects.concerns.append(said)

    def changed(self, item: Item | None) -> None:
        if item:  # The task's own lanes and sheet are stored after every turn.
            self.effects.items.append(item)

    def ask(self, lane: Lane, errand: Errand) -> None:
        """Hold a lane until its current job has an answer."""
        task = self.task
        task.errands_asked += 1
        task.errands[task.errands_asked], lane.is_held = lane, True
        self.effects.errands.append((task.errands_asked, errand))

    def delay(self, lane: Lane, until: float, purpose: str) -> None:
        lane.not_before, lane.delayed_for = until, purpose

    def wake(self, at: float) -> None:
        earlier = self.effects.wake_at
        self.effects.wake_at = at if earlier is None else min(at, earlier)

    def set_value(self, item: Item | None, name: str, value: Value) -> None:
        (item or self.task).values[name] = value
        self.effects.values.append((item, name, value))

    def take_value(self, item: Item | None, name: str) -> Value:
        self.effects.values.append((item, name, None))
        return (item or self.task).values.pop(name)

    def forget_values(self, item: Item | None) -> None:
        """Nothing will read these again. They can be large, and only secrets are masked."""
        owner = item or self.task
        if owner.values:
            self.effects.values.append((item, None, None))
            owner.values = {}
