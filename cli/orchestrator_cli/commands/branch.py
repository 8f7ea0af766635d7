"""`task diff`, `task checkout` and `task continue`."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator

import click

from orchestrator_bus.errors import Code, OrchestratorError
from orchestrator_bus.operations.branches import (
    Branch,
    ContinueTask,
    GetBranch,
    ReadBundle,
    ReadDiff,
)
from orchestrator_cli import on_demand, output
from orchestrator_cli.command import Command, call, connect, output_option
from orchestrator_cli.commands.run import see_through
from orchestrator_cli.commands.task import change, task_argument

_PATIENCE_SECS = 600  # The first piece waits for git.


@click.command(cls=Command)
@task_argument
@click.option("--stat", is_flag=True, help="Show only how much of each file changed.")
@output_option()
def diff(task_id: str, stat: bool, form: str) -> None:
    """Print an isolated task's changes, also those that are not committed yet."""
    pieces = _download(ReadDiff(task=task_id, download=os.urandom(16).hex(), stat=stat))
    if form != "table":
        text = b"".join(pieces).decode(errors="replace")
        output.show({**_fields(call(GetBranch(task=task_id))), "diff": text}, form)
        return
    # A step wrote these lines, so a terminal must not take any of them as its commands.
    controls = bytes([*range(9), *range(11, 32), 127]) if sys.stdout.isatty() else b""
    for piece in pieces:
        sys.stdout.buffer.write(piece.translate(None, controls))
    sys.stdout.buffer.flush()


@click.command(cls=Command)
@task_argument
@click.option("--no-switch", is_flag=True, help="Fetch the branch, and stay where you are.")
@output_option()
def checkout(task_id: str, no_switch: bool, form: str) -> None:
    """Fetch an isolated task's branch into the repository here, and switch to it."""
    _git("rev-parse", "--git-dir", remedy="Run this in a clone of the task's repository.")
    branch = call(GetBranch(task=task_id))
    name, commit, ref = branch["name"], branch["commit"], f"refs/heads/{branch['name']}"
    if not _commit_of(commit):
        _fetch(task_id, branch)
    is_current = _git("branch", "--show-current") == name
    if not (_commit_of(ref) and _ask("merge-base", "--is-ancestor", commit, ref) is not None):
        remedy = f"Your {name} has commits of its own. Merge {commit} into it."
        update = ("merge", "--ff-only", commit) if is_current else ("fetch", ".", f"{commit}:{ref}")
        _git(*update, "--quiet", remedy=remedy)
    if no_switch:
        said = f"Fetched {name}"
    elif not is_current and _git("for-each-ref", "--format=%(worktreepath)", ref):
        _git("switch", "--quiet", "--detach", ref)
        said = f"HEAD is detached at {name}, since another worktree has that branch"
    else:
        _git("switch", "--quiet", name)
        said = f"Switched to {name}"
    output.show(_fields(branch), form, said)
    if branch["worktree"]:
        output.note(f"What the task has not committed yet is only in {branch['worktree']}")


@click.command("continue", cls=Command, mutates=True)
@task_argument
@click.argument("feedback")
@click.option("-f", "--follow", is_flag=True, help="Show its output and exit as `run` does.")
@output_option()
def continue_(task_id: str, feedback: str, follow: bool, form: str) -> None:
    """Queue a follow-up task on the same branch, whose goal has your feedback added."""
    request = ContinueTask(task=task_id, feedback=feedback, path=on_demand.own_path())
    if follow:
        see_through(call(request)["task_id"], form)
    else:
        change(request, form)


def _fields(branch: Branch) -> dict[str, str | None]:
    return {
        "branch": branch["name"],
        "commit": branch["commit"],
        "base_commit": branch["base"],
        "worktree_path": branch["worktree"],
    }


def _download(request: ReadDiff | ReadBundle) -> Iterator[bytes]:
    connect().timeout = _PATIENCE_SECS
    return (page["data"] for page in connect().stream(request))


def _fetch(task_id: str, branch: Branch) -> None:
    names = branch["base"], f"refs/heads/{branch['name']}", "HEAD"
    known = [commit for name in names if (commit := _commit_of(name))]
    with tempfile.NamedTemporaryFile(suffix=".bundle") as bundle:
        request = ReadBundle(task=task_id, download=os.urandom(16).hex(), known=known)
        bundle.writelines(_download(request))
        bundle.flush()
        _git("bundle", "unbundle", bundle.name)


def _commit_of(name: str) -> str | None:
    return _ask("rev-parse", "--verify", "--quiet", "--end-of-options", f"{name}^{{commit}}")


def _ask(*arguments: str) -> str | None:
    try:
        return _git(*arguments)
    except OrchestratorError:
        return None


def _git(*arguments: str, remedy: str = "Put right what git reports, and try again.") -> str:
    try:
        done = subprocess.run(["git", *arguments], capture_output=True, text=True, errors="replace")
    except OSError as error:
        raise OrchestratorError(
            Code.GIT_FAILED, f"cannot run git: {error}", "Install it."
        ) from None
    if done.returncode:
        message = f"git {arguments[0]} failed: {done.stderr.strip() or 'it was refused'}"
        raise OrchestratorError(Code.GIT_FAILED, message, remedy)
    return done.stdout.strip()
