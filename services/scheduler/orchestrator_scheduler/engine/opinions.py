"""An opinion: the status that an agent gives its item. `Standing` says whether it holds.

It is kept as a note, apart from the status that the workflow sets, so that it can never hide that.
"""

import json
from typing import NamedTuple

from orchestrator_core.manifests.step import Step
from orchestrator_scheduler.engine.effects import Turn
from orchestrator_scheduler.engine.state import FAILING, Item, Value

NOTE = "opinion:status"

_OVERRULING = ("qa", "fix", "retest")  # The roles that may lift another agent's failing status.


class Opinion(NamedTuple):
    at: int
    step: str
    status: str
    summary: str


def of(values: dict[str, Value]) -> Opinion | None:
    note = values.get(NOTE)
    return Opinion(note.at, *json.loads(note.text)) if note else None


def make(
    turn: Turn, item: Item, step: Step, mark: list[str] | None, at: int, *, succeeded: bool
) -> None:
    """`mark` is the status and the summary of a step that has just ended, if it gave any."""
    if (earlier := of(item.values)) and earlier.step == step.id:  # Its chain was retried.
        drop(turn, item)
        earlier = None
    is_barred = earlier and earlier.status in FAILING and step.role not in _OVERRULING
    if mark and (mark[0] in FAILING or (succeeded and not is_barred)):
        turn.set_value(item, NOTE, Value(json.dumps([step.id, *mark]), at, "note"))


def drop(turn: Turn, item: Item) -> None:
    if NOTE in item.values:
        turn.take_value(item, NOTE)
