"""What the scheduler has a worker do with a workspace's files.

The scheduler asks again if it or the worker restarts first, so each of these can be repeated.
`work_dir` is absolute, and may be below the top of its git repository. Other paths are relative
to it. `spared` lists the directories that are not the user's work: tickets and artifacts.
`git_dir` is given when `work_dir` is in a worktree of ours, whose `.git` a step may have rewritten.
"""

from dataclasses import dataclass, field
from typing import TypedDict

from orchestrator_bus.access import Access
from orchestrator_bus.operation import Operation

ANCHOR = "__UNASSIGNED__"  # The path of the one item of a task that has no documents.

# The paths of active tickets, sorted, by the document that they name. Those that name no existing
# file are under ANCHOR as well.
Tickets = dict[str, list[str]]


class ReadTickets(
    Operation[Tickets], name="workspace.read_tickets", service="worker", access=Access.SERVICE
):
    """List the active tickets of one document, or of all."""

    work_dir: str
    ticket_dir: str
    document: str | None = None


class DigestFiles(
    Operation[dict[str, str]], name="workspace.digest", service="worker", access=Access.SERVICE
):
    """Hash each file that matches a pattern, in which `*` also matches `/`."""

    work_dir: str
    patterns: list[str]
    spared: list[str]


class Checkpoint(TypedDict):
    ref: str
    tag: str | None


class TakeCheckpoint(
    Operation[Checkpoint], name="workspace.checkpoint", service="worker", access=Access.SERVICE
):
    """Record HEAD, the index and every file that git does not ignore, and change none of them."""

    work_dir: str
    spared: list[str]
    task: str
    cycle: int
    with_tag: bool
    git_dir: str | None = None


class RollBack(Operation[str], name="workspace.roll_back", service="worker", access=Access.SERVICE):
    """Save the present state under a rescue ref, which is the reply, and restore a checkpoint."""

    work_dir: str
    spared: list[str]
    task: str
    cycle: int
    git_dir: str | None = None


class RequireClean(
    Operation[None], name="workspace.require_clean", service="worker", access=Access.SERVICE
):
    """Refuse a workspace that is no repository, has no commit, or has uncommitted changes."""

    work_dir: str
    spared: list[str]


@dataclass
class Worktree:
    path: str  # Absolute: what `work_dir` is to the repository, this is to the worktree.
    branch: str
    base: str  # The commit that the branch was made from.
    git_dir: str = ""
    needs_setup: bool = False
    # The values of its copied dotenv files. A worker fills them in for itself, and sends none.
    secrets: list[str] = field(default_factory=list)


@dataclass
class Furnishing:
    """What a new worktree gets besides the files of its branch."""

    source: str = ""  # The directory that `copy_files` are in.
    copy_files: list[str] = field(default_factory=list)
    has_setup: bool = False


class PrepareWorktree(
    Operation[Worktree], name="workspace.prepare_worktree", service="worker", access=Access.SERVICE
):
    """Give an item a worktree. A branch or worktree that is there already is used as it is."""

    work_dir: str
    artifacts_dir: str
    task: str
    item: str
    branch: str
    furnishing: Furnishing = field(default_factory=Furnishing)
    git_dir: str | None = None


class NoteSetup(
    Operation[None], name="workspace.note_setup", service="worker", access=Access.SERVICE
):
    """Record what `setup` has left in a worktree, so that none of it is committed."""

    worktree: Worktree
    has_failed: bool = False


class CommitWorktree(
    Operation[None], name="workspace.commit_worktree", service="worker", access=Access.SERVICE
):
    """Commit what steps left uncommitted in a worktree, so that its branch has all their work."""

    worktree: Worktree
    message: str


class FastForward(
    Operation[None], name="workspace.fast_forward", service="worker", access=Access.SERVICE
):
    """Bring the workspace up to a branch, or refuse and change nothing."""

    work_dir: str
    branch: str
    git_dir: str | None = None


class RemoveWorktrees(
    Operation[None], name="workspace.remove_worktrees", service="worker", access=Access.SERVICE
):
    """Commit and remove a task's worktrees, and delete its branches that are merged or unwanted."""

    work_dir: str
    artifacts_dir: str
    task: str
    branch_prefix: str  # Its branches are `<prefix>/<task>/*`.
    unwanted: list[str]
    git_dir: str | None = None


class DigestWorkspace(
    Operation[str], name="workspace.digest_all", service="worker", access=Access.SERVICE
):
    """Hash the state of a workspace, less the daemon's data directory. It changes nothing."""

    work_dir: str
    spared: list[str]
