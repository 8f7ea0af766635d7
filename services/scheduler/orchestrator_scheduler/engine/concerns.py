"""What the engine says to the Attention queue."""

from collections.abc import Collection
from hashlib import sha256
from typing import NamedTuple, get_args

from orchestrator_bus.operations.attention import Kind

FAILURES: tuple[Kind, ...] = ("step_failed", "stalled", "retry_exhausted", "sandbox_denied")
DECISIONS: tuple[Kind, ...] = ("approval_required", "agent_question")  # A step waits on these.
OUTLASTING: tuple[Kind, ...] = ("low_confidence", "task_spawn_failed")  # The end of their task.


class Concern(NamedTuple):
    """Open an item, or count one more occurrence of it."""

    kind: Kind
    summary: str
    item_id: str | None = None
    step_id: str | None = None
    question: str | None = None
    session_id: str | None = None
    own_key: str = ""  # What sets it apart from others in the same place.
    yields_to: Collection[Kind] = ()  # An unresolved item of these kinds says it better.

    def attention_id(self, project: str, task_id: str) -> str:
        place = ":".join([project, task_id, self.item_id or "-", self.step_id or "-", self.kind])
        return attention_id(f"{place}:{self.own_key}" if self.own_key else place)


class Relief(NamedTuple):
    """Resolve the task's items that match. None matches anything."""

    kinds: Collection[str]
    reason: str = "condition_cleared"
    step_id: str | None = None
    item_id: str | None = None
    attention_id: str | None = None
    spared_steps: Collection[str | None] = ()

    def covers(
        self, attention_id: str, kind: str, step_id: str | None, item_id: str | None
    ) -> bool:
        return (
            kind in self.kinds
            and self.step_id in (None, step_id)
            and step_id not in self.spared_steps
            and self.item_id in (None, item_id)
            and self.attention_id in (None, attention_id)
        )


def attention_id(dedupe_key: str) -> str:
    return f"attn-{sha256(dedupe_key.encode()).hexdigest()[:20]}"


def all_but(*kinds: Kind) -> tuple[Kind, ...]:
    return tuple(kind for kind in get_args(Kind) if kind not in kinds)
