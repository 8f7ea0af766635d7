"""Making and removing worktrees. An item's is at `<artifacts_dir>/worktrees/<task>/<item>`.

While a worktree is being made or removed, a mark beside it says that it is disposable. Otherwise a
request that follows a killed one would take the missing files for a step's work.
"""

import os
import shutil
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from orchestrator_bus.errors import Code, OrchestratorError
from orchestrator_bus.operations.workspaces import (
    CommitWorktree,
    FastForward,
    Furnishing,
    NoteSetup,
    PrepareWorktree,
    RemoveWorktrees,
    RequireClean,
    Worktree,
)
from orchestrator_core.runtime.call import Call
from orchestrator_core.runtime.service import handles
from orchestrator_worker import commits, local_files
from orchestrator_worker.git import Repository, failed, in_turn, pathspec
from orchestrator_worker.local_files import RECORD_SUFFIX, LocalFiles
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


@handles(NoteSetup)
async def handle_note_setup(_: object, call: Call, request: NoteSetup) -> None:
    await in_turn(request.worktree.path, note_setup, request)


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
        git.require_workspace()
    except OrchestratorError as error:
        raise refusal(error.message, error.remedy) from None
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
    branch = request.branch
    with Repository.find(request.work_dir, request.git_dir).locked() as git:
        if git.ask("check-ref-format", "--branch", branch) != branch:
            raise failed(f"{branch} cannot name a branch", "Choose another branch_prefix.")
        path = directory(request.work_dir, request.artifacts_dir, request.task, request.item)
        ignored_directory(request.work_dir, request.artifacts_dir)
        ignored_directory(request.work_dir, os.path.join(request.artifacts_dir, "worktrees"))
        head = git.run("rev-parse", "--verify", "HEAD", remedy="Commit the workspace's files.")
        return make(git, path, branch, head, request.furnishing)


def is_there(git: Repository, path: Path) -> bool:
    """Whether a worktree is. What is left of one that was half made or half removed goes."""
    if not _mark(path).exists() and path.exists() and any(path.iterdir()):
        return True
    _unregister(git, path)  # Someone may have deleted it.
    if path.exists():
        _delete(path)
    return False


def make(git: Repository, path: Path, branch: str, start: str, furnishing: Furnishing) -> Worktree:
    """Make whatever is not there yet of a branch that begins at `start`, and of its worktree."""
    ref = f"refs/heads/{branch}"
    if _mark(path).exists():
        (git.common_dir / f"{ref}.lock").unlink(missing_ok=True)
    base, tip = git.commit_of(f"{_BASES}/{branch}"), git.commit_of(ref)
    if not (base and tip):
        base = (git.ask("merge-base", start, tip) or tip) if tip else start
        _note_base(git, branch, base)
    is_new = not is_there(git, path)
    if is_new:
        path.parent.mkdir(exist_ok=True)
        _mark(path).touch()
        if not tip:
            git.run("update-ref", "-m", "orchestrator: new branch", ref, base, "")
        git.run("worktree", "add", "--quiet", str(path), branch)
    worktree = enter(git, path)
    inside(str(path), git.prefix).mkdir(parents=True, exist_ok=True)
    if is_new:
        local_files.furnish(worktree, furnishing)
    else:
        commits.relink(worktree)
        commits.accept_commits_by_hand(worktree)
        local_files.note_repairs(worktree)
    commits.claim(worktree, branch)
    _unmark(path)
    needs_setup = LocalFiles.load(worktree).needs_setup
    return Worktree(str(path / git.prefix), branch, base, str(worktree.git_dir), needs_setup)


def fork(git: Repository, branch: str, new: str) -> None:
    """Make a branch that goes on from another, and has the same base."""
    if not git.commit_of(f"refs/heads/{new}"):
        if base := git.commit_of(f"{_BASES}/{branch}"):
            _note_base(git, new, base)
        (git.common_dir / f"refs/heads/{new}.lock").unlink(missing_ok=True)  # Ours alone.
        git.run("update-ref", f"refs/heads/{new}", f"refs/heads/{branch}", "")


def note_setup(request: NoteSetup) -> None:
    git = Repository.of(request.worktree)
    with git.locked(git.git_dir) as git:
        local_files.note_setup(git, has_failed=request.has_failed)


def commit(request: CommitWorktree) -> None:
    git, branch = Repository.of(request.worktree), request.worktree.branch
    with git.locked(git.git_dir) as git:
        if commits.claimed_branch(git) != branch:
            remedy = "Save any files that are left there, remove it, and resume the task."
            raise failed(f"{git.top} is no longer the worktree of {branch}", remedy)
        commits.commit_all(git, branch, request.message)


def fast_forward(request: FastForward) -> None:
    with Repository.find(request.work_dir, request.git_dir).locked() as git:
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
    parent = directory(request.work_dir, request.artifacts_dir, request.task)
    try:
        repository = Repository.find(request.work_dir, request.git_dir)
    except OrchestratorError:
        if parent.exists():
            raise
        return
    problems = []
    with repository.locked() as git:
        names = os.listdir(parent) if parent.exists() else []
        names = [name.removesuffix(_DISPOSABLE).removesuffix(RECORD_SUFFIX) for name in names]
        paths = {parent / name for name in names}
        for path in sorted(paths.union(p for p in git.worktrees() if p.parent == parent)):
            try:
                retire(git, path, f"{request.branch_prefix}/{request.task}/{path.name}")
            except (OrchestratorError, OSError) as error:
                problems.append(f"{path.name}: {error}")
        with suppress(OSError):
            parent.rmdir()
        _delete_branches(git, f"{request.branch_prefix}/{request.task}/", set(request.unwanted))
    if problems:
        raise failed(
            f"{len(problems)} of the worktrees in {parent} had to stay: "
            + "; ".join(problems[:_LISTED]),
            "Save what you need from each, and run `git worktree remove --force` on it.",
        )


def directory(work_dir: str, artifacts_dir: str, *names: str) -> Path:
    for name in names:
        if name in ("", ".", "..") or "/" in name or name.endswith(_DISPOSABLE):
            message = f"{name!r} cannot name a worktree's directory"
            raise OrchestratorError(Code.INVALID_ARGUMENT, message, "Use an id.")
    return inside(work_dir, os.path.join(artifacts_dir, "worktrees", *names)).resolve()


def enter(git: Repository, path: Path) -> Repository:
    if git_dir := git.worktrees().get(path):
        found = Repository.find(path / git.prefix, str(git_dir))
        return replace(found, held_locks=git.held_locks)
    raise failed(f"{path} is not a worktree of {git.top}", "Move it elsewhere.")


def retire(git: Repository, path: Path, usual_branch: str) -> None:
    if is_there(git, path):
        worktree = enter(git, path)
        with worktree.locked(worktree.git_dir) as worktree:
            branch = commits.claimed_branch(worktree) or usual_branch
            commits.commit_all(worktree, branch, "Keep the work that was left uncommitted")
            _require_nothing_more(worktree)
            _mark(path).touch()
            commits.disclaim(worktree)
        _unregister(git, path)  # `git worktree remove` refuses one that is only half there.
        _delete(path)
    local_files.record_of(path).unlink(missing_ok=True)
    _unmark(path)


def _require_nothing_more(worktree: Repository) -> None:
    """Refuse to remove a worktree whose branch does not hold all that it does."""
    if (worktree.git_dir / "locked").exists():
        raise failed("it is locked", "")
    untouched = LocalFiles.load(worktree).untouched(worktree)
    for inner in worktree.inner_repositories():
        if inner not in untouched and any((worktree.top / inner).glob("*")):
            raise failed(f"{inner} is a repository, whose work no branch holds", "")
    for other in worktree.worktrees():
        if worktree.top in other.parents and other.exists():
            raise failed(f"the worktree {other} is inside it", "")


def _delete(path: Path) -> None:
    try:
        shutil.rmtree(path)
    except PermissionError:  # Some tools, such as Go, make their directories read-only.
        for parent, names, _ in os.walk(path):
            for each in (Path(parent, name) for name in names):
                if not each.is_symlink():
                    each.chmod(0o700)
        shutil.rmtree(path)


def _note_base(git: Repository, branch: str, base: str) -> None:
    (git.common_dir / f"{_BASES}/{branch}.lock").unlink(missing_ok=True)  # Ours alone.
    git.run("update-ref", f"{_BASES}/{branch}", base)


def _mark(path: Path) -> Path:
    return path.with_name(path.name + _DISPOSABLE)


def _unmark(path: Path) -> None:
    """A mark that came back after a power loss would cost the work that was done since."""
    with suppress(FileNotFoundError):
        _mark(path).unlink()
        directory = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(directory)
        finally:
            os.close(directory)


def _unregister(git: Repository, path: Path) -> None:
    """`git worktree prune` would also forget the user's own, if their disk is not mounted."""
    if git_dir := git.worktrees().get(path):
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
