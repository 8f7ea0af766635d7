"""What the engine asks of its caller: commit the changes, and only then act."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from orchestrator_bus.operations.workers import Assignment
from orchestrator_core.manifests.step import Step
from orchestrator_scheduler.engine.state import Item, Run, Task, Values


class Event(NamedTuple):
    type: str
    item_id: str | None
    payload: dict[str, Any]
    routine: bool  # About one item of many, with nothing wrong.


@dataclass
class Effects:
    events: list[Event] = field(default_factory=list)
    items: list[Item] = field(default_factory=list)  # New or changed, as are `runs`.
    runs: list[Run] = field(default_factory=list)
    start: list[Assignment] = field(default_factory=list)
    kill: list[Run] = field(default_factory=list)
    forgotten: list[Item | None] = field(default_factory=list)  # Lanes whose outputs can go.
    find_items: bool = False  # Answer with ItemsFound, or Fail.
    wake_at: float | None = None  # Answer with Tick.


@dataclass
class Turn:
    """One call of the engine: the task, the time, and the effects so far."""

    task: Task
    now: float
    effects: Effects

    def emit(self, event: str, item: Item | None = None, /, **payload: Any) -> None:
        routine = self._is_routine(event, item, payload)
        self.effects.events.append(Event(event, item.id if item else None, payload, routine))

    def emit_step(self, event: str, item: Item | None, step: Step, /, **payload: Any) -> None:
        """The events of a task-scoped step are attached to the first item."""
        about = {
            "step": step.id,
            "step_id": step.id,
            "step_scope": "item" if item else "task",
            "cycle": self.task.position.cycle,
            "item": item.path if item else None,
        }
        item_id, routine = (item or self.task.items[0]).id, self._is_routine(event, item, payload)
        self.effects.events.append(Event(event, item_id, about | payload, routine))

    def changed(self, item: Item | None) -> None:
        if item:  # The task's own lane is stored after every turn.
            self.effects.items.append(item)

    def forget_values(self, item: Item | None) -> None:
        """Nothing will read a lane's variables again. They can be large, and are not masked."""
        owner = item or self.task
        if owner.values.has_output:
            self.effects.forgotten.append(item)
        owner.values = Values()

    def _is_routine(self, event: str, item: Item | None, payload: dict[str, Any]) -> bool:
        is_trouble = "error" in payload or event == "worker_lost"
        return item is not None and len(self.task.items) > 1 and not is_trouble
