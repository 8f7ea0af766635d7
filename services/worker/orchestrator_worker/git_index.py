"""Reading a repository's index, and putting entries back with their flags."""

import os
import tempfile
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from orchestrator_worker.git import Repository, failed, terminated

_OUR_LOCK = b"Held by Agent Orchestrator for a rollback.\n"
_PATIENCE_SECS = 2  # Editors take the lock for a moment, whenever a file changes.


class Entry(NamedTuple):
    mode: str
    object: str
    stage: str  # "0", unless the path is in conflict.
    assume_unchanged: bool = False
    skip_worktree: bool = False
    intent_to_add: bool = False


Index = dict[str, list[Entry]]


def read(git: Repository) -> Index:
    # No listing shows what `git add --intent-to-add` made, but this one leaves it out.
    options = "--cached", "--ita-invisible-in-index", "--ignore-submodules=none", "--name-only"
    added = set(git.records("diff-index", "-z", *options, git.empty_tree()))
    index: Index = {}
    for record in git.records("ls-files", "-z", "--stage", "-v"):
        fields, _, path = record.partition("\t")
        tag, mode, name, stage = fields.split()
        entry = Entry(mode, name, stage, tag.islower(), tag in "Ss", path not in added)
        index.setdefault(path, []).append(entry)
    return index


def put(git: Repository, index: Index, paths: Collection[str]) -> None:
    """Give these paths the entries that `index` has for them, or none."""
    entries = [(path, entry) for path in paths for entry in index.get(path, ())]
    nothing = "0" * len(git.empty_tree())
    lines = [f"0 {nothing}\t{path}" for path in paths] + [
        f"{entry.mode} {entry.object} {entry.stage}\t{path}"
        for path, entry in entries
        if not entry.intent_to_add
    ]
    git.run("update-index", "-z", "--index-info", stdin=terminated(lines))
    if intended := {path: entry.mode for path, entry in entries if entry.intent_to_add}:
        _intend_to_add(git, intended)
    merged = [(path, entry) for path, entry in entries if entry.stage == "0"]
    flag(git, "--assume-unchanged", [path for path, entry in merged if entry.assume_unchanged])
    flag(git, "--skip-worktree", [path for path, entry in merged if entry.skip_worktree])
    git.ask("update-index", "-q", "--unmerged", "--refresh")


def flag(git: Repository, option: str, paths: list[str]) -> None:
    if paths:
        git.run("update-index", option, "-z", "--stdin", stdin=terminated(paths))


@contextmanager
def locked(git: Repository) -> Iterator[None]:
    """Hold git's own lock on the index. The caller holds ours on the repository."""
    path = git.git_dir / "index.lock"
    with suppress(FileNotFoundError):
        if path.read_bytes() == _OUR_LOCK:  # Its holder was killed.
            path.unlink()
    descriptor = _create(path)
    try:
        os.write(descriptor, _OUR_LOCK)
        yield
    finally:
        os.close(descriptor)
        path.unlink(missing_ok=True)


def _intend_to_add(git: Repository, modes: dict[str, str]) -> None:
    """Only `git add` makes such entries, and only for files that exist, so it gets stand-ins."""
    with tempfile.TemporaryDirectory() as top:
        for path, mode in modes.items():
            stand_in = Path(top, path)
            stand_in.parent.mkdir(parents=True, exist_ok=True)
            if mode == "120000":
                stand_in.symlink_to(".")
            else:
                stand_in.touch(0o755 if mode == "100755" else 0o644)
        git = replace(git, top=Path(top)).with_env(GIT_DIR=str(git.git_dir), GIT_WORK_TREE=top)
        options = "--intent-to-add", "--force", "--sparse", "--pathspec-from-file=-"
        paths = terminated(f":(literal){path}" for path in modes)
        git.run("add", *options, "--pathspec-file-nul", stdin=paths)


def _create(path: Path) -> int:
    give_up = time.monotonic() + _PATIENCE_SECS
    while time.monotonic() < give_up:
        with suppress(FileExistsError):
            return os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666)
        time.sleep(0.02)
    raise failed(
        f"another git command holds {path}",
        "Wait for it to end. If none is running, remove that file.",
    )
