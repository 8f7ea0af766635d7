"""`generate_items`: items that come from a step. They join when its segment ends."""

import json
import re
from collections.abc import Iterable
from typing import Any

from orchestrator_bus.operations.workers import MAX_ITEMS
from orchestrator_bus.operations.workspaces import ANCHOR
from orchestrator_core.manifests.actions import ElementMapping
from orchestrator_scheduler.engine import items, marks
from orchestrator_scheduler.engine.effects import Turn
from orchestrator_scheduler.engine.elements import MOST_ELEMENTS, action_of, ask_for
from orchestrator_scheduler.engine.inputs import Answer
from orchestrator_scheduler.engine.state import RETIRED, Item, Lane, Task, Value

_USABLE_ID = re.compile(rf"(?!{ANCHOR}$)[^\x00-\x1f\x7f]{{1,1000}}")
_ID, _LABEL = "$id", "$label"  # Beside the variables in an element, so not identifiers.
_TOO_MANY = f"a task may have at most {MAX_ITEMS:,} items"


def read_items(turn: Turn, lane: Lane) -> None:
    action = action_of(turn.task, lane.job)
    mapping = action.mapping or ElementMapping()
    fields = {_ID: mapping.item_id or "$.id", _LABEL: mapping.label or "$.name", **mapping.vars}
    if error := ask_for(turn, lane, fields, None if action.mapping else _ID):
        _fail(turn, lane, error)


def take_items(turn: Turn, lane: Lane, answer: Answer) -> None:
    task = turn.task
    if answer.error:
        _fail(turn, lane, answer.error)
        return
    total = answer.reply["total"]
    usable = [each for each in answer.reply["elements"] if _USABLE_ID.fullmatch(each.get(_ID, ""))]
    if total > MOST_ELEMENTS:
        _fail(turn, lane, f"it has {total:,} elements, and the limit is {MOST_ELEMENTS:,}")
    elif total and not usable:
        _fail(turn, lane, "no element has an id")
    elif len(usable) > room(task):
        _fail(turn, lane, _TOO_MANY)
    else:
        _put_on_waiting_list(turn, lane, usable, action_of(task, lane.job).replace)
        lane.done()


def take_from_tool(turn: Turn, lane: Lane, given: dict[str, Any], *, replace: bool) -> None:
    """Each id has its label and its variables."""
    task = turn.task
    if len(given) > room(task):  # A step beside this one has taken it.
        turn.emit("items_generation_failed", lane.item, error=_TOO_MANY)
        marks.leave_as(task, lane, "generate_items", f"no items were generated: {_TOO_MANY}")
    else:
        elements = [{_ID: path, _LABEL: label, **own} for path, (label, own) in given.items()]
        _put_on_waiting_list(turn, lane, elements, replace)


def room(task: Task) -> int:
    """How many items a step may still generate."""
    return min(MOST_ELEMENTS, MAX_ITEMS - len(task.items) - task.position.generated_items)


def waiting_steps(task: Task) -> set[str | None]:
    """The task-scoped steps whose items have yet to join."""
    names = (items.waiting_list(number + 1) for number in range(task.position.generated))
    return {json.loads(task.values[name].text)["step"] for name in names}


def add_items(turn: Turn) -> None:
    task, notes = turn.task, items.take_waiting_lists(turn)
    standing = (item for item in task.items if item.status != "replaced") if notes else ()
    # Only a generated item has a label. The others always make way, even for their own paths.
    generated: dict[str, Item] = {}
    first: list[Item] = []
    for item in standing:
        if item.label:
            generated[item.path] = item
        else:
            first.append(item)
    for note in map(json.loads, notes):
        new: dict[str, dict[str, str]] = {}
        for element in note["elements"]:
            if note["replace"] or element[_ID] not in generated:
                new.setdefault(element[_ID], element)
        if new:
            _retire(turn, first)
            first = []
            if note["replace"]:
                _retire(turn, generated.values())
                generated = {}
            generated |= {path: _add(turn, path, element) for path, element in new.items()}
            if note["step"]:
                task.position.sheet.spend(note["step"])
        turn.emit("items_generated", count=len(new), replace=note["replace"])


def _put_on_waiting_list(
    turn: Turn, lane: Lane, elements: list[dict[str, str]], replace: bool
) -> None:
    position = turn.task.position
    position.generated += 1
    position.generated_items += len(elements)
    step_id = None if lane.item else lane.job.subject
    note = json.dumps({"step": step_id, "replace": replace, "elements": elements})
    turn.set_value(None, items.waiting_list(position.generated), Value(note, 0, "note"))


def _retire(turn: Turn, superseded: Iterable[Item]) -> None:
    for item in superseded:
        if item.status not in RETIRED:
            items.set_status(turn, item, "replaced")


def _add(turn: Turn, path: str, element: dict[str, str]) -> Item:
    item = items.add(turn, path, element.get(_LABEL, "").replace("\0", "")[:1000] or path)
    item.sheet.starts_over = turn.task.position.sheet.starts_over
    for name in sorted(element.keys() - {_ID, _LABEL}):
        turn.set_value(item, name, Value(element[name], 0, "capture"))
    return item


def _fail(turn: Turn, lane: Lane, error: str) -> None:
    task, action = turn.task, action_of(turn.task, lane.job)
    about = {"error": error, "from_var": action.from_var, "json_path": action.json_path}
    turn.emit("items_generation_failed", lane.item, **about)
    if [item.path for item in task.items[:2]] == [ANCHOR]:  # There is nothing to go on with.
        marks.leave(task, lane, task.step_of(lane.job), f"no items were generated: {error}")
    lane.done()
