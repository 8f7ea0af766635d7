"""A task's own worktree and branch: making them, reading them, and going on with them.

A task and those that go on with its work are a *line*, which has the id of the first. They use one
worktree, one after the other.
"""

from dataclasses import dataclass, field
from typing import TypedDict

from orchestrator_bus.access import Access
from orchestrator_bus.operation import Operation, Page
from orchestrator_bus.operations.tasks import TaskChange
from orchestrator_bus.operations.workspaces import Furnishing, Worktree


class Branch(TypedDict):
    name: str
    commit: str
    base: str
    worktree: str | None  # Its directory, for as long as that is there.


class Piece(Page):
    data: bytes


@dataclass(kw_only=True, eq=False, repr=False)
class Download:
    """The first request takes a copy, and the others read on in it."""

    task: str
    download: str = field(metadata={"pattern": r"^[0-9a-f]{1,64}$"})  # Random; it names the copy.
    cursor: int = field(default=0, metadata={"ge": 0})


class GetBranch(Operation[Branch], name="task.branch", access=Access.READ_ONLY, for_runs=True):
    """Say where an isolated task's branch stands."""

    task: str


class ReadDiff(
    Operation[Piece], Download, name="task.diff", access=Access.READ_ONLY, for_runs=True
):
    """Read an isolated task's changes since its base, also those that are not committed yet."""

    stat: bool = False


class ReadBundle(Operation[Piece], Download, name="task.bundle", access=Access.OPERATOR):
    """Read an isolated task's branch as a git bundle, with its whole history and nothing masked."""

    known: list[str] = field(default_factory=list, metadata={"max_length": 100})  # Left out.


class ContinueTask(
    Operation[TaskChange], name="task.continue", access=Access.OPERATOR, target="task"
):
    """Queue a task that goes on with the work of one that has ended, as the feedback says."""

    task: str
    feedback: str
    path: str | None = None  # PATH for its steps, in place of the first task's.


class FindBase(Operation[str], name="workspace.find_base", service="worker", access=Access.SERVICE):
    """Find the commit that a task's branch is to begin at."""

    work_dir: str
    ref: str


class Opened(TypedDict):
    worktree: Worktree
    is_new: bool


class OpenTaskWorktree(
    Operation[Opened], name="workspace.open_task_worktree", service="worker", access=Access.SERVICE
):
    """Give a line of tasks a worktree. A branch or worktree that is there is used as it is."""

    work_dir: str
    line: str
    branch: str
    spare_branch: str  # Made from `branch`, if someone has that checked out.
    base: str  # A ref, for a branch that is not there yet.
    furnishing: Furnishing


class CloseTaskWorktree(
    Operation[None], name="workspace.close_task_worktree", service="worker", access=Access.SERVICE
):
    """Commit what is left in a line's worktree and remove it, or say why it has to stay."""

    work_dir: str
    line: str


@dataclass(kw_only=True, eq=False, repr=False)
class AboutBranch:
    work_dir: str
    worktree: Worktree  # As it was, since it may be gone.


class InspectBranch(
    Operation[Branch],
    AboutBranch,
    name="workspace.inspect_branch",
    service="worker",
    access=Access.SERVICE,
):
    """Say where a task's branch stands."""


class DigestBranch(
    Operation[str],
    AboutBranch,
    name="workspace.digest_branch",
    service="worker",
    access=Access.SERVICE,
):
    """Hash the state of a task's worktree, or without that of its branch."""

    spared: list[str]


class ExportBranch(
    Operation[Piece],
    AboutBranch,
    name="workspace.export_branch",
    service="worker",
    access=Access.SERVICE,
):
    """Read a piece of a task's diff, or of a bundle of its branch."""

    download: str
    cursor: int
    stat: bool = False
    known: list[str] | None = None  # Set for a bundle: the commits that the reader has.
