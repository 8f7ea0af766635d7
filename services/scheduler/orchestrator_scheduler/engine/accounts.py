"""A budget and what has been spent of it. Several tasks may share one."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any
from weakref import WeakSet

from orchestrator_bus.operations.drivers import DriverEnd
from orchestrator_core.manifests.budget import Budget

if TYPE_CHECKING:
    from orchestrator_scheduler.engine.state import Run, Task

PLACES = 6  # Of a dollar. Sums are rounded to these, or ten dimes would leave a remainder.
_LOW = 0.8


@dataclass(eq=False)
class Account:
    owner: str | None  # The task whose `safety.budget` it is. None for a project's daily one.
    limit: Budget
    cost_usd: float = 0
    tokens: int = 0
    warned: str | None = None  # The task that was told that it is low.
    caps: dict["Run", float] = field(default_factory=dict)  # What running runs may yet spend.
    tasks: WeakSet["Task"] = field(default_factory=WeakSet)  # Of its owner's family, in memory.

    @property
    def lacks_dollars(self) -> bool:
        return self.cost_usd >= (self.limit.max_cost_usd or float("inf"))

    @property
    def lacks_tokens(self) -> bool:
        return self.tokens >= (self.limit.max_tokens or float("inf"))

    @property
    def is_exhausted(self) -> bool:
        return self.lacks_dollars or self.lacks_tokens

    @property
    def is_low(self) -> bool:
        pairs = (self.cost_usd, self.limit.max_cost_usd), (self.tokens, self.limit.max_tokens)
        return any(most and spent >= round(_LOW * most, PLACES) for spent, most in pairs)

    @property
    def standing(self) -> str:
        most_usd, most_tokens = self.limit.max_cost_usd, self.limit.max_tokens
        parts = [f"{dollars(self.cost_usd)} of {dollars(most_usd)}"] if most_usd else []
        parts += [f"{self.tokens:,} of {most_tokens:,} tokens"] if most_tokens else []
        return " and ".join(parts)

    def figures(self) -> dict[str, Any]:
        spent = {"cost_usd": self.cost_usd, "tokens": self.tokens}
        return {"owner_task_id": self.owner, **self.limit.model_dump(), **spent}

    def free_usd(self) -> float:
        """What is neither spent nor promised to a run."""
        self.caps = {run: cap for run, cap in self.caps.items() if run.state != "ended"}
        taken = self.cost_usd + sum(self.caps.values())
        return round((self.limit.max_cost_usd or float("inf")) - taken, PLACES)

    def add(self, cost_usd: float, tokens: int) -> None:
        self.cost_usd = round(self.cost_usd + cost_usd, PLACES)
        self.tokens += tokens


def counted(end: DriverEnd, cap_usd: float | None) -> tuple[float, int]:
    """The dollars and tokens of a run. One that its cap stopped has spent at least that."""
    usage, least = end.usage, cap_usd if end.reason == "budget" else None
    cost_usd = max((usage and usage.cost_usd) or 0, least or 0)
    return round(cost_usd, PLACES), usage.input_tokens + usage.output_tokens if usage else 0


def dollars(amount: float) -> str:
    return f"${amount:,.2f}" if amount >= 0.01 or not amount else f"${amount:.4f}"
