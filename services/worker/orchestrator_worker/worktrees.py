"""A git worktree and a branch for each item, at `<artifacts_dir>/worktrees/<task>/<item>`.

While a worktree is being made or removed, a mark beside it says that it is disposable. Otherwise a
request that follows a killed one would take the missing files for the item's work.
"""

import os
import shutil
from contextlib import suppress
from pathlib import Path

from orchestrator_bus.errors import Code, OrchestratorError
from orchestrator_bus.operations.workspaces import (
    CommitWorktree,
    FastForward,
    PrepareWorktree,
    RemoveWorktrees,
    RequireClean,
    Worktree,
)
from orchestrator_core.runtime.call import Call
from orchestrator_core.runtime.service import handles
from orchestrator_worker import git_index, item_commits
from orchestrator_worker.git import SUBMODULE_MODE, Repository, failed, in_turn, pathspec
from orchestrator_worker.paths import printable
from orchestrator_worker.workspace import ignored_directory, inside

_BASES = "refs/orchestrator/bases"  # By branch, the commit that it was made from.
_DISPOSABLE = ".disposable"
_LISTED = 5


@handles(RequireClean)
async def handle_require_clean(_: object, call: Call, request: RequireClean) -> None:
    await in_turn(request.work_dir, require_clean, request)


@handles(PrepareWorktree)
async def handle_prepare(_: object, call: Call, request: PrepareWorktree) -> Worktree:
    return await in_turn(request.work_dir, prepare, request)


@handles(CommitWorktree)
async def handle_commit(_: object, call: Call, request: CommitWorktree) -> None:
    await in_turn(request.worktree.path, commit, request)


@handles(FastForward)
async def handle_fast_forward(_: object, call: Call, request: FastForward) -> None:
    await in_turn(request.work_dir, fast_forward, request)


@handles(RemoveWorktrees)
async def handle_remove(_: object, call: Call, request: RemoveWorktrees) -> None:
    await in_turn(request.work_dir, remove, request)


def require_clean(request: RequireClean) -> None:
    def refusal(message: str, remedy: str) -> OrchestratorError:
        return OrchestratorError(Code.WORKSPACE_NOT_CLEAN, printable(message), remedy)

    try:
        git = Repository.find(request.work_dir)
    except OrchestratorError as error:
        raise refusal(error.message, error.remedy) from None
    if git.ignores_workspace():
        message = f"the repository {git.top} ignores the workspace {request.work_dir}"
        raise refusal(message, "Give the workspace a repository of its own, with `git init`.")
    if not git.commit_of("HEAD"):
        raise refusal(f"the repository {git.top} has no commit", "Commit its files.")
    if changes := git.status("--porcelain", *pathspec("", git.spared(request.spared))):
        paths = ", ".join(change[3:] for change in changes[:_LISTED])
        more = f" and {len(changes) - _LISTED} more" if len(changes) > _LISTED else ""
        raise refusal(
            f"the repository {git.top} has uncommitted changes: {paths}{more}",
            "Commit or stash them, since the items' worktrees would lack them.",
        )


def prepare(request: PrepareWorktree) -> Worktree:
    branch, ref = request.branch, f"refs/heads/{request.branch}"
    with Repository.find(request.work_dir).locked() as git:
        if git.ask("check-ref-format", "--branch", branch) != branch:
            raise failed(f"{branch} cannot name a branch", "Choose another branch_prefix.")
        path = _directory(request.work_dir, request.artifacts_dir, request.task, request.item)
        ignored_directory(request.work_dir, request.artifacts_dir)
        ignored_directory(request.work_dir, os.path.join(request.artifacts_dir, "worktrees"))
        if _mark(path).exists():
            (git.common_dir / f"{ref}.lock").unlink(missing_ok=True)
            _dispose(git, path)
        base = git.commit_of(f"{_BASES}/{branch}")
        tip = git.commit_of(ref)
        if not (base and tip):
            head = git.run("rev-parse", "--verify", "HEAD", remedy="Commit the workspace's files.")
            base = (git.ask("merge-base", head, tip) or tip) if tip else head
            (git.common_dir / f"{_BASES}/{branch}.lock").unlink(missing_ok=True)  # Ours alone.
            git.run("update-ref", f"{_BASES}/{branch}", base)
        if not (path.exists() and any(path.iterdir())):
            _unregister(git, path)  # Someone may have deleted it.
            path.parent.mkdir(exist_ok=True)
            _mark(path).touch()
            if not tip:
                git.run("update-ref", "-m", "orchestrator: branch for an item", ref, base, "")
            git.run("worktree", "add", "--quiet", str(path), branch)
        item_commits.claim(_open(git, path), branch)
        (path / git.prefix).mkdir(parents=True, exist_ok=True)
        _unmark(path)
        return Worktree(path=str(path / git.prefix), branch=branch, base=base)


def commit(request: CommitWorktree) -> None:
    path = Path(request.worktree.path)
    git = Repository.find(next(each for each in (path, *path.parents) if each.is_dir()))
    with git.locked(git.git_dir) as git:
        # If the worktree is gone, git has found the user's own repository above it.
        if item_commits.claimed_branch(git) != request.worktree.branch:
            raise failed(
                f"{path} is no longer the worktree of {request.worktree.branch}",
                "Save any files that are left there, remove it, and retry the item.",
            )
        item_commits.commit_all(git, request.worktree.branch, request.message)


def fast_forward(request: FastForward) -> None:
    with Repository.find(request.work_dir).locked() as git:
        git.require_at_rest()
        # Git would find these only after it had changed the files.
        for lock in (git.git_dir / "HEAD.lock", git.common_dir / f"{git.branch()}.lock"):
            if lock.exists():
                remedy = "Wait for it to end. If none is running, remove that file."
                raise failed(f"another git command holds {lock}", remedy)
        git.run(
            "merge",
            *("--ff-only", "--no-squash", "--no-autostash", "--no-overwrite-ignore", "--quiet"),
            f"refs/heads/{request.branch}",
            remedy=f"Merge the branch {request.branch} by hand.",
        )


def remove(request: RemoveWorktrees) -> None:
    """Remove all that can go without loss, and then say what had to stay."""
    directory = _directory(request.work_dir, request.artifacts_dir, request.task)
    try:
        repository = Repository.find(request.work_dir)
    except OrchestratorError:
        if directory.exists():
            raise
        return
    problems = []
    with repository.locked() as git:
        names = os.listdir(directory) if directory.exists() else []
        paths = {directory / name.removesuffix(_DISPOSABLE) for name in names}
        for path in sorted(paths.union(p for p in _registered(git) if p.parent == directory)):
            try:
                _retire(git, path, f"{request.branch_prefix}/{request.task}/{path.name}")
            except (OrchestratorError, OSError) as error:
                problems.append(f"{path.name}: {error}")
        with suppress(OSError):
            directory.rmdir()
        _delete_branches(git, f"{request.branch_prefix}/{request.task}/", set(request.unwanted))
    if problems:
        raise failed(
            f"{len(problems)} of the worktrees in {directory} had to stay: "
            + "; ".join(problems[:_LISTED]),
            "Save what you need from each, and run `git worktree remove --force` on it.",
        )


def _directory(work_dir: str, artifacts_dir: str, *names: str) -> Path:
    for name in names:
        if name in ("", ".", "..") or "/" in name or name.endswith(_DISPOSABLE):
            message = f"{name!r} cannot name a worktree's directory"
            raise OrchestratorError(Code.INVALID_ARGUMENT, message, "Use an id.")
    return inside(work_dir, os.path.join(artifacts_dir, "worktrees", *names)).resolve()


def _open(git: Repository, path: Path) -> Repository:
    worktree = Repository.find(path)
    if worktree.top != path or worktree.common_dir != git.common_dir:
        raise failed(f"{path} is not a worktree of {git.top}", "Move it elsewhere.")
    return worktree


def _retire(git: Repository, path: Path, usual_branch: str) -> None:
    if path.exists() and not _mark(path).exists():
        worktree = _open(git, path)
        with worktree.locked(worktree.git_dir) as worktree:
            branch = item_commits.claimed_branch(worktree) or usual_branch
            item_commits.commit_all(worktree, branch, "Keep the work that was left uncommitted")
            if (worktree.git_dir / "locked").exists():
                raise failed("it is locked", "")
            for inner, entries in git_index.read(worktree).items():
                if entries[0].mode == SUBMODULE_MODE and any((path / inner).glob("*")):
                    raise failed(f"{inner} is a repository, whose work no branch holds", "")
            _mark(path).touch()
            item_commits.disclaim(worktree)
    _dispose(git, path)


def _dispose(git: Repository, path: Path) -> None:
    """`git worktree remove` refuses one that is only half there."""
    _unregister(git, path)
    if path.exists():
        shutil.rmtree(path)
    _unmark(path)


def _mark(path: Path) -> Path:
    return path.with_name(path.name + _DISPOSABLE)


def _unmark(path: Path) -> None:
    """A mark that came back after a power loss would cost the item its work."""
    with suppress(FileNotFoundError):
        _mark(path).unlink()
        directory = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(directory)
        finally:
            os.close(directory)


def _registered(git: Repository) -> dict[Path, Path]:
    """The git directory of each worktree. `git worktree list` fails on one that is half made."""
    found = {}
    for file in git.common_dir.glob("worktrees/*/gitdir"):
        link = file.parent / os.fsdecode(file.read_bytes()).removesuffix("\n")
        found[Path(os.path.normpath(link)).parent] = file.parent
    return found


def _unregister(git: Repository, path: Path) -> None:
    """`git worktree prune` would also forget the user's own, if their disk is not mounted."""
    if git_dir := _registered(git).get(path):
        shutil.rmtree(git_dir)


def _delete_branches(git: Repository, prefix: str, unwanted: set[str]) -> None:
    def branches(*options: str) -> set[str]:
        # One that is checked out anywhere is listed as an empty line.
        form = "--format=%(if)%(worktreepath)%(then)%(else)%(refname:lstrip=2)%(end)"
        listed = git.run("for-each-ref", form, *options, f"refs/heads/{prefix}").split("\n")
        return {each for each in listed if each.startswith(prefix)}

    merged = branches("--merged=HEAD") if git.commit_of("HEAD") else set()
    doomed = merged | (branches() & unwanted)
    commands = (f"delete {place}/{each}\n" for each in doomed for place in ("refs/heads", _BASES))
    git.run("update-ref", "--stdin", stdin="".join(commands))
