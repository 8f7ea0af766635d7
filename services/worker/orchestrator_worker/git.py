"""Running git on a workspace, with no hook, signature, prompt or background job.

A confined step can plant a repository whose configuration names a program. So a worktree of ours is
never found through its `.git`, and no command here lets git look at the files of an inner one.
"""

import asyncio
import fcntl
import hashlib
import os
import shutil
import stat
import subprocess
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import IO, Self, TypeVar
from weakref import WeakValueDictionary

from orchestrator_bus import locks
from orchestrator_bus.errors import Code, OrchestratorError
from orchestrator_bus.operations.workspaces import Worktree
from orchestrator_worker.paths import printable, spared_paths, stamp

Request = TypeVar("Request")
Reply = TypeVar("Reply")

SUBMODULE_MODE = "160000"
EXCLUDES = "orchestrator-excludes"  # In a worktree's git directory: more files to ignore.
PLAIN_DIFF = (
    *("--no-color", "--no-ext-diff", "--no-textconv", "--src-prefix=a/", "--dst-prefix=b/"),
    *("--ignore-submodules=dirty", "--submodule=short"),
)
OWN_IDENTITY = {
    f"GIT_{role}_{part}": value
    for role in ("AUTHOR", "COMMITTER")
    for part, value in (("NAME", "Agent Orchestrator"), ("EMAIL", "orchestrator@localhost"))
}

_PATIENCE_SECS = 600
_HASHED_BYTES = 2**20  # A fingerprint knows a larger file by its stamp.
_SETTINGS = (
    f"core.hooksPath={os.devnull}",
    "core.fsmonitor=false",
    "core.fsync=loose-object,reference",  # A copy is on disk before its original is removed.
    "core.quotePath=false",
    "core.splitIndex=false",
    "commit.gpgSign=false",
    "gc.auto=0",
    "log.showSignature=false",
    "maintenance.auto=false",
    "submodule.recurse=false",
)
# Others, such as GIT_DIR in the daemon's environment, would point git elsewhere.
_INHERITED = ("GIT_AUTHOR_", "GIT_COMMITTER_", "GIT_CONFIG_", "GIT_EXEC_PATH", "GIT_SS")
# Commands that stop between steps, by the file in which each keeps its place.
_STEPWISE = {
    "rebase-merge": "a rebase",
    "rebase-apply": "a rebase or `git am`",
    "sequencer": "a series of cherry-picks or reverts",
    "MERGE_AUTOSTASH": "a merge with --autostash",
}

_turns: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()


def failed(message: str, remedy: str) -> OrchestratorError:
    return OrchestratorError(Code.GIT_FAILED, printable(message), printable(remedy))


@dataclass(frozen=True)
class Repository:
    """A working tree. Git runs at its top, so paths are relative to that."""

    top: Path
    git_dir: Path
    common_dir: Path  # What all worktrees share: objects, branches and configuration.
    prefix: str  # The workspace: empty, or a path with a slash at its end.
    env: dict[str, str] = field(default_factory=dict)
    held_locks: tuple[int, ...] = ()

    @classmethod
    def find(cls, work_dir: str | Path, git_dir: str | None = None) -> Self:
        if git_dir:
            return cls._pinned(Path(work_dir), Path(git_dir))
        start = Path(os.path.realpath(work_dir))
        probe = cls(start, start, start, "")
        remedy = "Make the workspace a git repository, with `git init`."
        options = "--show-toplevel", "--git-dir", "--git-common-dir"
        found = probe.run("rev-parse", *options, remedy=remedy).split("\n")
        if len(found) > len(options):  # A path holds a line break.
            found = [probe.run("rev-parse", option) for option in options]
        top, own, shared = (Path(os.path.realpath(start / each)) for each in found)
        if not start.is_relative_to(top):
            raise failed(f"{start} is outside its repository's working tree {top}", remedy)
        return cls(top, own, shared, "" if start == top else f"{start.relative_to(top)}/")

    @classmethod
    def of(cls, worktree: Worktree) -> Self:
        return cls._pinned(Path(worktree.path), Path(worktree.git_dir))

    @classmethod
    def _pinned(cls, work_dir: Path, git_dir: Path) -> Self:
        with suppress(OSError):
            top = _top_of(git_dir)
            if work_dir.is_relative_to(top) and top.is_dir() and top.resolve() == top:
                prefix = "" if work_dir == top else f"{work_dir.relative_to(top)}/"
                env = {"GIT_DIR": str(git_dir), "GIT_WORK_TREE": str(top)}
                return cls(top, git_dir, git_dir.parents[1], prefix, env)
        remedy = "Save any files that are left there, remove it, and resume the task."
        raise failed(f"{work_dir} is no longer the worktree that it was", remedy)

    def run(self, *arguments: str, stdin: str = "", remedy: str = "") -> str:
        """What a command prints, less the last line break."""
        return _output(self._checked(arguments, stdin, subprocess.PIPE, remedy))

    def run_into(self, file: IO[bytes], *arguments: str, stdin: str = "") -> None:
        self._checked(arguments, stdin, file, "")
        file.seek(0)

    def records(self, *arguments: str) -> list[str]:
        """The answer of a command that was given `-z`."""
        return self.run(*arguments).split("\0")[:-1]

    def ask(self, *arguments: str, stdin: str = "") -> str | None:
        """Like `run`, for a command that may say no by failing."""
        done = self._execute(arguments, stdin, subprocess.PIPE)
        return None if done.returncode else _output(done)

    def commit_of(self, name: str) -> str | None:
        return self.ask(
            "rev-parse", "--verify", "--quiet", "--end-of-options", f"{name}^{{commit}}"
        )

    def branch(self) -> str | None:
        """The ref that HEAD is on, unless it is detached."""
        return self.ask("symbolic-ref", "--quiet", "HEAD")

    def empty_tree(self) -> str:
        return self.run("hash-object", "-t", "tree", "--stdin")

    def status(self, *options: str) -> list[str]:
        always = "-z", "--no-renames", "--untracked-files=all", "--ignore-submodules=dirty"
        return self.records("status", *always, *options)

    def inner_repositories(self, *within: str) -> list[str]:
        """Those that the index has, such as submodules."""
        entries = (each.partition("\t") for each in self.records("ls-files", "-z", "-s", *within))
        return [path for fields, _, path in entries if fields.startswith(SUBMODULE_MODE)]

    def worktrees(self) -> dict[Path, Path]:
        """The git directory of each linked one. `git worktree list` fails on one half made."""
        found = {}
        for file in self.common_dir.glob("worktrees/*/gitdir"):
            with suppress(FileNotFoundError):
                found[_top_of(file.parent)] = file.parent
        return found

    def spared(self, directories: Sequence[str]) -> set[str]:
        work_dir = str(self.top / self.prefix)
        return {self.prefix + each for each in spared_paths(work_dir, directories)}

    def ignores_workspace(self) -> bool:
        """Whether the workspace merely lies in a repository, such as one of a home directory."""
        return bool(self.prefix and self.ask("check-ignore", f"./{self.prefix[:-1]}"))

    def require_workspace(self) -> None:
        if self.ignores_workspace():
            message = f"the repository {self.top} ignores the workspace {self.top / self.prefix}"
            raise failed(message, "Give the workspace a repository of its own, with `git init`.")

    def require_at_rest(self) -> None:
        for name, command in _STEPWISE.items():
            if (self.git_dir / name).exists():
                raise failed(f"{command} is under way in {self.top}", "Finish it, or abort it.")

    def with_env(self, **variables: str) -> Self:
        return replace(self, env=self.env | variables)

    def with_index_copy(self, path: Path) -> Self:
        with suppress(FileNotFoundError):
            shutil.copy2(self.git_dir / "index", path)  # Git needs its time too.
        return self.with_env(GIT_INDEX_FILE=str(path))

    @contextmanager
    def locked(self, directory: Path | None = None) -> Iterator[Self]:
        """Keep our other threads and processes out of the repository, or of one git directory.

        Git inherits the lock, so a command that outlives a killed worker still holds it. Errors of
        the file system are reported like git's own.
        """
        path = (directory or self.common_dir) / "orchestrator.flock"
        try:
            lock = locks.acquire(path, patience=_PATIENCE_SECS)
            if lock is None:
                raise failed(f"{self.top} is busy", f"See which process holds {path}.")
            try:
                yield replace(self, held_locks=(*self.held_locks, lock))
            finally:
                fcntl.flock(lock, fcntl.LOCK_UN)  # Also for a daemon that a filter left behind.
                os.close(lock)
        except OSError as error:
            remedy = "Check the permissions there, and the free space."
            raise failed(f"cannot work in {self.top}: {error}", remedy) from error

    def _checked(
        self, arguments: Sequence[str], stdin: str, stdout: IO[bytes] | int, remedy: str
    ) -> subprocess.CompletedProcess[bytes]:
        done = self._execute(arguments, stdin, stdout)
        if done.returncode:
            said = os.fsdecode(done.stderr or done.stdout or b"").strip()[-2000:]
            raise failed(
                f"git {arguments[0]} failed in {self.top}: {said}",
                remedy or "Put right what git reports, and try again.",
            )
        return done

    def _execute(
        self, arguments: Sequence[str], stdin: str, stdout: IO[bytes] | int
    ) -> subprocess.CompletedProcess[bytes]:
        env = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith("GIT_") or name.startswith(_INHERITED)
        }
        settings = [*_SETTINGS]
        if (self.git_dir / EXCLUDES).exists():
            settings.append(f"core.excludesFile={self.git_dir / EXCLUDES}")
        try:
            return subprocess.run(
                ["git", *(word for each in settings for word in ("-c", each)), *arguments],
                cwd=self.top,
                env=env | {"GIT_OPTIONAL_LOCKS": "0", "GIT_TERMINAL_PROMPT": "0"} | self.env,
                input=os.fsencode(stdin),
                stdout=stdout,
                stderr=subprocess.PIPE,
                pass_fds=self.held_locks,
                timeout=_PATIENCE_SECS,
            )
        except subprocess.TimeoutExpired:
            message = f"git {arguments[0]} took more than {_PATIENCE_SECS} s in {self.top}"
            raise failed(message, "Look for a filter that hangs, or very large files.") from None
        except OSError as error:
            remedy = "Check that the directory exists, and that git is on the worker's PATH."
            raise failed(f"cannot run git in {self.top}: {error}", remedy) from None


async def in_turn(work_dir: str, work: Callable[[Request], Reply], request: Request) -> Reply:
    """Run in a thread, one per workspace, or those that wait for its lock would take them all."""
    async with _turns.setdefault(work_dir, asyncio.Lock()):
        return await asyncio.to_thread(work, request)


def pathspec(prefix: str, excluded: Iterable[str]) -> list[str]:
    within = f":(literal){prefix}" if prefix else "."
    return ["--", within, *(f":(exclude,literal){each}" for each in excluded)]


def terminated(records: Iterable[str]) -> str:
    """The input of a command that was given `-z`."""
    return "".join(f"{record}\0" for record in records)


def fingerprint(work_dir: str, spared: list[str], git_dir: str | None = None) -> str | None:
    """A hash of HEAD, the index and the files that git does not ignore. None if git cannot tell."""
    try:
        git = Repository.find(work_dir, git_dir)
        return None if git.ignores_workspace() else _fingerprint(git, spared)
    except (OrchestratorError, OSError):
        return None


def content_of(path: Path) -> str:
    """What changes when a file does, or a repository within ours."""
    try:
        status = path.lstat()
    except (FileNotFoundError, NotADirectoryError):
        return "absent"
    if stat.S_ISLNK(status.st_mode):
        return f"link {os.readlink(path)}"
    if stat.S_ISDIR(status.st_mode):
        return _inner_fingerprint(path) if os.path.lexists(path / ".git") else "directory"
    if stat.S_ISREG(status.st_mode) and status.st_size <= _HASHED_BYTES:
        return f"{status.st_mode} {hashlib.sha256(path.read_bytes()).hexdigest()}"
    return str(stamp(status))


def _fingerprint(git: Repository, spared: list[str]) -> str:
    within = pathspec(git.prefix, git.spared(spared))
    records = git.status("--porcelain=v2", "--branch", "--no-ahead-behind", *within)
    paths = git.inner_repositories(*within)
    for record in records:
        if fields_before_path := {"1": 8, "u": 10, "?": 1}.get(record[0]):
            paths.append(record.split(" ", fields_before_path)[-1])
    return _hashed([*records, *(content_of(git.top / path) for path in paths)])


def _inner_fingerprint(top: Path) -> str:
    """A step may have written its configuration, so git must neither compare files nor fetch."""
    env = {"GIT_DIR": ".git", "GIT_WORK_TREE": ".", "GIT_ALLOW_PROTOCOL": "none"}
    git = Repository(top, top / ".git", top / ".git", "", env)
    listed = git.ask("ls-files", "-z", "--cached", "--others", "--exclude-standard") or ""
    paths = [path for path in listed.split("\0") if {"", ".", ".."}.isdisjoint(path.split("/")[:1])]
    files = (f"{path} {content_of(top / path)}" for path in paths)
    return _hashed([git.ask("rev-parse", "HEAD") or "", *files])


def _hashed(records: Iterable[str]) -> str:
    return hashlib.sha256(os.fsencode(terminated(records))).hexdigest()


def _top_of(git_dir: Path) -> Path:
    link = git_dir / os.fsdecode((git_dir / "gitdir").read_bytes()).removesuffix("\n")
    return Path(os.path.normpath(link)).parent


def _output(done: subprocess.CompletedProcess[bytes]) -> str:
    return os.fsdecode(done.stdout).removesuffix("\n")
