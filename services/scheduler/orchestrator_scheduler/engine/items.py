"""Making a task's items, and changing their status."""

from hashlib import blake2b
from uuid import UUID

from orchestrator_bus.operations.workspaces import ANCHOR
from orchestrator_scheduler.engine import opinions
from orchestrator_scheduler.engine.effects import Turn
from orchestrator_scheduler.engine.standing import Standing
from orchestrator_scheduler.engine.state import RETIRED, UNFINISHED, Item, Lane

_MANY_ITEMS = 50


def add(turn: Turn, path: str, label: str = "") -> Item:
    task, order_no = turn.task, len(turn.task.items) + 1
    digest = blake2b(f"{task.id}/{order_no}".encode(), digest_size=16).digest()
    item = Item(str(UUID(bytes=digest, version=4)), order_no, path, label=label)
    task.items.append(item)
    turn.changed(item)
    return item


def make_first_items(turn: Turn, paths: list[str]) -> None:
    plan = turn.task.plan
    for path in paths or [ANCHOR]:
        add(turn, path)
    if plan.item_source == "qa_targets":
        scan = {
            "trigger_step_id": plan.item_steps[0].id,
            "materialized_count": len(paths),
            "qa_targets": plan.workspace.qa_targets,
        }
        turn.emit("qa_directory_scan_triggered", **scan)
        if len(paths) > _MANY_ITEMS:
            turn.emit("qa_directory_scan_oversize", **scan, threshold=_MANY_ITEMS)


def set_status(turn: Turn, item: Item, status: str, error: str | None = None) -> None:
    """With an error, the item is failing."""
    task, is_finished = turn.task, status not in UNFINISHED
    task.finished_items += is_finished - (item.status not in UNFINISHED)
    task.failed_items += (error is not None) - item.failing
    item.status, item.failing, item.last_error = status, error is not None, error
    item.completed_at = turn.now if is_finished else None
    turn.changed(item)


def reopen(turn: Turn, item: Item) -> None:
    """Let an item take part in a cycle. Its marks and variables stay."""
    set_status(turn, item, "pending")
    item.lane, item.sits_out = Lane(item), False
    item.sheet.begin_cycle()
    opinions.drop(turn, item)


def leave_unresolved(turn: Turn, item: Item, error: str) -> None:
    """Fail an item for something that was not its own step. An earlier failure keeps its cause."""
    item.sits_out = False
    if not item.failing:
        set_status(turn, item, "unresolved", error)
    turn.changed(item)


def waiting_list(number: int) -> str:
    """The name of the note that holds a list of generated items until their segment ends."""
    return f"generated:{number}"


def take_waiting_lists(turn: Turn) -> list[str]:
    position = turn.task.position
    count, position.generated, position.generated_items = position.generated, 0, 0
    return [turn.take_value(None, waiting_list(number + 1)).text for number in range(count)]


def charge_unseen_marks(turn: Turn) -> None:
    """A failed task-scoped step that no item was finalized after would go unnoticed."""
    task = turn.task
    if not (marks := task.position.sheet.marks):
        return
    latest = max((i.finalized_at for i in task.items if i.status not in RETIRED), default=0)
    unseen = [mark for mark in marks.values() if mark.at > latest]
    for item in task.live_items() if unseen else ():
        if standing := [mark for mark in Standing(task, item).marks if mark in unseen]:
            leave_unresolved(turn, item, standing[0].error)
