"""What can happen to a task."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from orchestrator_bus.operations.attention import Decision
from orchestrator_bus.operations.drivers import DriverEnd, DriverEvent, ProviderSession
from orchestrator_bus.operations.workers import Progress, Result
from orchestrator_core.manifests.policy import RunnerPolicy
from orchestrator_scheduler.engine.selection import Candidate
from orchestrator_scheduler.engine.state import Item, Task


@dataclass
class Create:
    start: bool
    paths: list[str] | None  # None if no worker was there to find the items.


@dataclass
class Start:
    reset_blocked: bool = False
    budget_usd: float | None = None
    budget_tokens: int | None = None


@dataclass
class LoggedIn:
    """The agent for which this task may be paused works again."""


@dataclass
class Retry:
    item: int  # Its `order_no`.


@dataclass
class RetryFrom:
    item: int
    step: str


@dataclass
class Inherit:
    """In place of Create: go on from a step of another task, with one of its items or with all."""

    parent: Task
    step: str
    item: Item | None  # One of the parent's.
    needs_session: bool = False  # The step continues its provider session, or fails.


@dataclass
class Recover:
    runs: list[str]  # Those whose worker is gone.


@dataclass
class Pause:
    pass


@dataclass
class HandOver:
    """A child goes on in this paused task's place."""


@dataclass
class Cancel:
    pass


@dataclass
class Fail:
    error: str


@dataclass
class Tick:
    """Time has passed, or the project's agents or the task's budgets have changed."""


@dataclass
class Admit:
    """A worker has room, and this pending task is next."""


@dataclass
class Answer:
    errand: int
    reply: Any = None
    error: str | None = None


@dataclass
class NoAnswer:
    """No worker was there, or it went away. The errand is asked again if it is still wanted."""

    errand: int


@dataclass
class Offer:
    """A slot for the first lane that is ready."""

    worker: str
    incarnation: str
    agents: Sequence[Candidate]  # The project's, if that lane's step needs one.
    runner: RunnerPolicy


@dataclass
class RunProgressed:
    progress: Progress


@dataclass
class Narrated:
    run: str
    first: int  # How many of the run's events came before these. Some may come twice.
    events: list[DriverEvent]
    session: ProviderSession | None


@dataclass
class RunEnded:
    result: Result


@dataclass
class RunLost:
    """The run is dead for certain, and may have been half done."""

    run: str
    replay_safe: bool
    auto_resume: bool
    report: DriverEnd | None = None  # If its driver could still make one.


@dataclass
class RunSilent:
    run: str


@dataclass
class Evict:
    """Kill a run, because its agent is being drained by force. RunLost follows."""

    run: str


@dataclass
class Ask:
    run: str
    question: str


@dataclass
class Decide:
    """A person has decided an approval step, or answered a question."""

    attention_id: str
    decision: Decision


Input = (
    Create
    | Start
    | LoggedIn
    | Retry
    | RetryFrom
    | Inherit
    | Recover
    | Pause
    | HandOver
    | Cancel
    | Fail
    | Tick
    | Admit
    | Answer
    | NoAnswer
    | Offer
    | RunProgressed
    | Narrated
    | RunEnded
    | RunLost
    | RunSilent
    | Evict
    | Ask
    | Decide
)
