"""A workspace's state, kept as a commit.

Files are stored byte for byte, because a filter or a line-ending rule may drop something. The
commit's tree holds them, for people to look at. Its parents are, in this order: HEAD, unless that
is unborn; the index; `state.json`, which is all that we read back; and whatever else `git gc` must
keep.
"""

import json
import os
import stat
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from orchestrator_worker import git_index
from orchestrator_worker.git import (
    OWN_IDENTITY,
    SUBMODULE_MODE,
    Repository,
    failed,
    pathspec,
    terminated,
)
from orchestrator_worker.git_index import Entry, Index
from orchestrator_worker.paths import Stamp, is_within, parents, stamp

# Where git keeps a merge, cherry-pick or revert that waits to be committed.
_MERGE_HEADS = "MERGE_HEAD", "CHERRY_PICK_HEAD", "REVERT_HEAD"
MERGE_FILES = *_MERGE_HEADS, "MERGE_MODE", "MERGE_MSG", "SQUASH_MSG"
_C_ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"', "\n": "\\n"})


class File(NamedTuple):
    mode: int  # Its type and permissions, as `stat` gives them.
    object: str


@dataclass
class Snapshot:
    prefix: str
    branch: str | None
    head: str | None
    merge: dict[str, str]  # The text of those MERGE_FILES that exist.
    index: Index
    files: dict[str, File]
    directories: list[str]  # Those that are empty.
    spared: list[str]
    unrecorded: list[str]  # What is ignored or spared, and other repositories.
    restores: str | None = None  # In a rescue, the commit of the checkpoint.


class Recorder:
    def __init__(self, git: Repository, spared: list[str], scratch: Path) -> None:
        self.git = git
        self.spared = git.spared(spared)
        self.scratch = scratch
        self.stamps: dict[str, Stamp] = {}  # Of each recorded file, from before it was read.

    def covers(self, path: str) -> bool:
        return path.startswith(self.git.prefix) and not is_within(path, self.spared)

    def record(self, also: Iterable[str] = (), leave: Iterable[str] = ()) -> Snapshot:
        """Store the files, with `also` though ignored, and without `leave` unless tracked."""
        git = self.git
        index = git_index.read(git)
        listed, unrecorded = self._list()
        unrecorded |= {*self.spared, *leave}
        unrecorded |= {path for path in index if index[path][0].mode == SUBMODULE_MODE}
        paths = {path for path in listed if not is_within(path, unrecorded)}
        merge = {}
        for name in MERGE_FILES:
            with suppress(FileNotFoundError):
                merge[name] = os.fsdecode((git.git_dir / name).read_bytes())
        return Snapshot(
            prefix=git.prefix,
            branch=git.branch(),
            head=git.commit_of("HEAD"),
            merge=merge,
            index=index,
            files=self._store(paths.union(filter(self.covers, [*index, *also]))),
            directories=self._empty_directories(unrecorded),
            spared=sorted(self.spared),
            unrecorded=sorted(unrecorded),
        )

    def save(self, snapshot: Snapshot, ref: str, title: str, earlier: str | None) -> None:
        """Point `ref` at a new commit, from which the `earlier` one is reachable too."""
        git = self.git.with_env(**OWN_IDENTITY)

        def commit(tree: dict[str, str], message: str, *ancestors: str | None) -> str:
            options = [word for each in ancestors if each for word in ("-p", each)]
            return git.run("commit-tree", self._tree(tree), *options, stdin=message)

        staged, conflicts = {}, {}
        for path, entries in snapshot.index.items():
            for entry in entries:
                if entry.stage != "0":
                    conflicts[f"stage-{entry.stage}/{path}"] = f"{entry.mode} {entry.object}"
                elif not entry.intent_to_add:
                    staged[path] = f"{entry.mode} {entry.object}"
        files = {path: f"{_git_mode(mode)} {name}" for path, (mode, name) in snapshot.files.items()}
        # Without these, `git diff` would say that the rest of the repository was deleted.
        taken = {parent for path in files for parent in parents(path)}
        others = {
            path: line
            for path, line in staged.items()
            if not self.covers(path) or line.startswith(SUBMODULE_MODE)
            if path not in taken and not is_within(path, files)
        }
        state = git.run("hash-object", "-w", "--stdin", stdin=json.dumps(vars(snapshot)))
        state_commit = commit({"state.json": f"100644 {state}"} | conflicts, "State")
        merging = [each for name in _MERGE_HEADS for each in snapshot.merge.get(name, "").split()]
        made = commit(
            others | files,
            f"{title}\n\nState: {state_commit}\n",
            snapshot.head,
            commit(staged, "Index"),
            state_commit,
            *merging,
            earlier,
        )
        git.run("update-ref", ref, made)

    def _list(self) -> tuple[set[str], set[str]]:
        """The files that no rule ignores, and what is ignored or is another repository."""
        # With no index, git compares no content, and so runs no filter.
        git = self.git.with_env(GIT_INDEX_FILE=str(self.scratch / "no-index"))
        listed, unrecorded = set(), set()
        options = "--porcelain", "--ignored=matching"
        for record in git.status(*options, *pathspec(git.prefix, self.spared)):
            if record.startswith("!!") or record.endswith("/"):
                unrecorded.add(record[3:].removesuffix("/"))
            elif record.startswith("??"):
                listed.add(record[3:])
        return listed, unrecorded

    def _empty_directories(self, unrecorded: Collection[str]) -> list[str]:
        empty, start = [], len(os.path.join(self.git.top, ""))
        for parent, directories, files in os.walk(self.git.top / self.git.prefix):
            if not directories and not files:
                empty.append(parent[start:])
            directories[:] = [
                name
                for name in directories
                if name != ".git" and os.path.join(parent, name)[start:] not in unrecorded
            ]
        return sorted(empty)

    def _store(self, paths: Collection[str]) -> dict[str, File]:
        top = self.git.top
        directories = {parent for path in paths for parent in parents(path)}
        links = {each for each in directories if os.path.islink(top / each)}
        modes: dict[str, int] = {}
        sources: list[str] = []
        for path in sorted(paths):
            if links and not links.isdisjoint(parents(path)):
                continue
            source = f"{top}/{path}"
            try:
                status = os.lstat(source)
            except (FileNotFoundError, NotADirectoryError):
                continue
            if stat.S_ISLNK(status.st_mode):  # Git would read what it points to.
                target, source = os.readlink(source), f"{self.scratch}/link-{len(sources)}"
                Path(source).write_bytes(os.fsencode(target))
            elif not stat.S_ISREG(status.st_mode):
                continue
            modes[path], self.stamps[path] = status.st_mode, stamp(status)
            sources.append(source)
        lines = "".join(f'"{source.translate(_C_ESCAPES)}"\n' for source in sources)
        names = self.git.run("hash-object", "-w", "--no-filters", "--stdin-paths", stdin=lines)
        return {
            path: File(mode, name)
            for (path, mode), name in zip(modes.items(), names.split(), strict=True)
        }

    def _tree(self, entries: dict[str, str]) -> str:
        index = self.scratch / "tree-index"
        index.unlink(missing_ok=True)
        git = self.git.with_env(GIT_INDEX_FILE=str(index))
        lines = (f"{entries[path]}\t{path}" for path in sorted(entries))
        git.run("update-index", "-z", "--index-info", stdin=terminated(lines))
        # Git passes over a name that it dislikes, such as `.GIT`, and still succeeds.
        if dropped := entries.keys() - git.records("ls-files", "-z"):
            raise failed(f"git cannot store {git.top / min(dropped)}", "Rename it, or ignore it.")
        return git.run("write-tree", "--missing-ok")  # A partial clone lacks some on purpose.


def load(git: Repository, commit: str) -> Snapshot:
    state_commit = git.run("cat-file", "commit", commit).rpartition("State: ")[2]
    snapshot = Snapshot(**json.loads(git.run("cat-file", "blob", f"{state_commit}:state.json")))
    snapshot.files = {path: File(*file) for path, file in snapshot.files.items()}
    snapshot.index = {
        path: [Entry(*entry) for entry in entries] for path, entries in snapshot.index.items()
    }
    return snapshot


def _git_mode(mode: int) -> str:
    return "120000" if stat.S_ISLNK(mode) else "100755" if mode & stat.S_IXUSR else "100644"
