"""How another service adds events to a task's history: the scheduler reads its event outbox."""

from typing import Any, Literal, TypedDict

from orchestrator_bus.access import Access
from orchestrator_bus.operation import Operation

Sender = Literal["sessiond"]


class SentEvent(TypedDict):
    task: str
    item: str | None
    type: str
    payload: dict[str, Any]


class SentEvents(TypedDict):
    events: list[tuple[int, SentEvent]]  # Each with its place in the outbox.
    done: bool


class ReadSessionEvents(
    Operation[SentEvents], name="sessiond.events", service="sessiond", access=Access.SERVICE
):
    """Read the events that sessiond committed after `cursor`. Those before it may be dropped."""

    cursor: int
    wait_secs: float = 0


class CollectEvents(Operation[None], name="scheduler.collect_events", access=Access.SERVICE):
    """Take a service's events now, so that they stand before whatever happens next."""

    sender: Sender
