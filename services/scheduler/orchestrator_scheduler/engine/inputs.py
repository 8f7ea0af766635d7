"""What can happen to a task."""

from collections.abc import Sequence
from dataclasses import dataclass

from orchestrator_bus.operations.workers import Progress, Result
from orchestrator_core.manifests.policy import RunnerPolicy
from orchestrator_scheduler.engine.selection import Candidate


@dataclass
class Create:
    start: bool
    paths: list[str] | None  # None if no worker was there to find the items.


@dataclass
class Start:
    reset_blocked: bool = False


@dataclass
class Pause:
    pass


@dataclass
class Cancel:
    pass


@dataclass
class Fail:
    error: str


@dataclass
class Tick:
    """Time has passed."""


@dataclass
class Admit:
    """A worker has room, and this pending task is next."""


@dataclass
class ItemsFound:
    paths: list[str] | None  # None if the worker went away before it answered.


@dataclass
class Offer:
    """A slot for the first lane that is ready."""

    worker: str
    incarnation: str
    candidates: Sequence[Candidate]
    runner: RunnerPolicy


@dataclass
class RunProgressed:
    progress: Progress


@dataclass
class RunEnded:
    result: Result


@dataclass
class RunLost:
    """The run is dead for certain, and may have been half done."""

    run: str
    replay_safe: bool
    auto_resume: bool


@dataclass
class RunSilent:
    run: str


Input = (
    Create
    | Start
    | Pause
    | Cancel
    | Fail
    | Tick
    | Admit
    | ItemsFound
    | Offer
    | RunProgressed
    | RunEnded
    | RunLost
    | RunSilent
)
