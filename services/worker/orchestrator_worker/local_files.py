"""The files in a worktree that are not its work: those copied in, and those that `setup` left.

The record of them lies beside the worktree, out of a confined step's reach. It holds secrets, and
the steps of every task can read the repository's git directories.
"""

import glob
import json
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from orchestrator_bus.errors import OrchestratorError
from orchestrator_bus.operations.workspaces import Furnishing, Worktree
from orchestrator_core import private_files
from orchestrator_worker import git_index
from orchestrator_worker.dotenv_values import Secret, secrets_in
from orchestrator_worker.git import EXCLUDES, Repository, content_of
from orchestrator_worker.paths import is_within, parents
from orchestrator_worker.workspace import inside

RECORD_SUFFIX = ".local.json"
# What tools go on adding to. In any other directory of setup's, a new file may be a step's work.
_TOOL_DIRECTORY = re.compile(r"node_modules|__pycache__|.*\.egg-info|\.eggs|\.tox|\.nox|\.bundle")
_CACHES = "__pycache__/\n"  # Running the tests leaves these, also where no rule ignores them.
_TOOL_MARKS = ("pyvenv.cfg", "CACHEDIR.TAG", "conda-meta")


@dataclass
class LocalFiles:
    checked: str = "HEAD"  # The commit up to which the branch is known to hold none of this.
    was_refused: bool = False  # Whether the latest commit was, for a secret.
    needs_setup: bool = False
    setup_has_failed: bool = False  # Then whatever changes next is a person's repair.
    repairs: list[str] = field(default_factory=list)
    untracked: list[str] = field(default_factory=list)  # Files and directories.
    altered: dict[str, str] = field(default_factory=dict)  # Tracked ones, as setup left them.
    secrets: list[Secret] = field(default_factory=list)

    @classmethod
    def load(cls, git: Repository) -> Self:
        if git.git_dir == git.common_dir or not record_of(git.top).exists():
            return cls()
        local = cls(**json.loads(record_of(git.top).read_bytes()))
        local.secrets = [Secret(*each) for each in local.secrets]
        return local

    @property
    def values(self) -> list[str]:
        return [each.value for each in self.secrets]

    def save(self, git: Repository) -> None:
        private_files.write(record_of(git.top), json.dumps(vars(self)).encode())

    def untouched(self, git: Repository) -> list[str]:
        """The tracked paths that setup changed, and no step after it."""
        return [path for path, was in self.altered.items() if content_of(git.top / path) == was]

    def unstage(self, git: Repository) -> None:
        """A step may have added them by force."""
        untracked = set(self.untracked)
        indexed = git.records("ls-files", "-z") if untracked else []
        if forced := {path for path in indexed if is_within(path, untracked)}:
            git_index.put(git, {}, forced)


def record_of(top: Path) -> Path:
    return top.with_name(top.name + RECORD_SUFFIX)


def furnish(git: Repository, furnishing: Furnishing) -> None:
    """Copy files into a worktree that has just been made."""
    local = LocalFiles(git.run("rev-parse", "HEAD"), needs_setup=furnishing.has_setup)
    for name in _matches(furnishing):
        if os.path.lexists(git.top / git.prefix / name):  # The branch has its own.
            continue
        copy = inside(str(git.top), git.prefix + name)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(Path(furnishing.source, name), copy)
        local.untracked.append(os.path.relpath(copy.resolve(), git.top))
        local.secrets += secrets_in(copy)
    _ignore(git, local)


def note_repairs(git: Repository) -> None:
    local = LocalFiles.load(git)
    if local.setup_has_failed:
        changed = {record[3:].removesuffix("/") for record in git.status("--porcelain")}
        local.repairs = sorted(changed - {*local.untouched(git)})
        local.altered = {
            path: was for path, was in local.altered.items() if path not in local.repairs
        }
        local.setup_has_failed = False
        local.save(git)


def note_setup(git: Repository, *, has_failed: bool = False) -> LocalFiles:
    """Take all that differs from HEAD as the work of `setup`, but for a person's repairs."""
    local, index = LocalFiles.load(git), git_index.read(git)
    if not local.needs_setup:
        return local
    tracked = {parent for path in index for parent in parents(path)}
    directories: dict[str, str | None] = {}
    left = set(local.untracked)
    for record in git.status("--porcelain"):
        path = record[3:].removesuffix("/")
        if path in local.repairs:
            continue
        if record.startswith("??"):
            directory = path.rpartition("/")[0]
            if directory not in directories:
                directories[directory] = _tool_directory(git, path, tracked)
            left.add(directories[directory] or path)
        else:
            local.altered[path] = content_of(git.top / path)
    for path in git.inner_repositories():
        local.altered[path] = content_of(git.top / path)
    local.untracked, local.needs_setup = sorted(left), has_failed
    local.setup_has_failed = has_failed
    _ignore(git, local)
    return local


def find_secrets(worktree: Worktree) -> None:
    """Fill in what a run there has to mask. The scheduler never learns these."""
    with suppress(OrchestratorError):  # It is gone, which the run will find out.
        worktree.secrets = LocalFiles.load(Repository.of(worktree)).values


def _matches(furnishing: Furnishing) -> Iterator[str]:
    source = Path(furnishing.source)
    for pattern in furnishing.copy_files:
        spelled = pattern if (source / pattern).exists() else None
        found = [spelled] if spelled else glob.glob(pattern, root_dir=source, recursive=True)
        for path in (source / each for each in sorted(found)):
            for file in sorted(path.rglob("*")) if path.is_dir() else [path]:
                name = file.relative_to(source)
                if file.is_file() and ".git" not in name.parts:
                    yield str(name)


def _tool_directory(git: Repository, path: str, tracked: set[str]) -> str | None:
    for directory in reversed([each for each in parents(path) if each not in tracked]):
        is_marked = any((git.top / directory / mark).exists() for mark in _TOOL_MARKS)
        if is_marked or _TOOL_DIRECTORY.fullmatch(directory.rpartition("/")[2]):
            return directory
    return None


def _ignore(git: Repository, local: LocalFiles) -> None:
    """Have our own git commands ignore them. The file takes the place of the user's global one."""
    home = os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")
    plain = Repository(git.common_dir, git.common_dir, git.common_dir, "")
    theirs = plain.ask("config", "--path", "core.excludesFile") or f"{home}/git/ignore"
    rules = b""
    with suppress(OSError):
        rules = Path(git.top, theirs).read_bytes()
    escaped = (re.sub(r"[\\*?\[ ]", r"\\\g<0>", path) for path in local.untracked)
    ours = "".join("\n/" + re.sub(r"[\r\n]", "?", each) for each in escaped)
    private_files.write(git.git_dir / EXCLUDES, rules + os.fsencode(f"{ours}\n{_CACHES}"))
    local.save(git)
