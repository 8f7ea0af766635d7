"""Bringing a workspace back to a checkpoint.

Making a `Rollback` changes nothing, and refuses what could not be finished. `apply` removes or
overwrites only what `present` holds, which the caller saves in between.
"""

import os
import shutil
import stat
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from orchestrator_bus.errors import OrchestratorError
from orchestrator_worker import git_index
from orchestrator_worker.git import failed
from orchestrator_worker.paths import is_within, parents, stamp
from orchestrator_worker.snapshots import MERGE_FILES, Recorder, Snapshot

_BLOCK_BYTES = 2**20


class Rollback:
    def __init__(self, recorder: Recorder, checkpoint: Snapshot, last_rescue: Snapshot | None):
        self._recorder, self._git, self._checkpoint = recorder, recorder.git, checkpoint
        self._require_same_place()
        recorder.spared.update(checkpoint.spared)  # It has no copy of those.
        wanted = {path: file for path, file in checkpoint.files.items() if recorder.covers(path)}
        self._obstacles = {each for path in wanted for each in self._in_the_way(path)}
        # Restoring a .gitignore lays bare what it ignored, which a repeat must not then remove.
        self.present = present = recorder.record(
            also=[*wanted, *checkpoint.index, *self._obstacles],
            leave=[*checkpoint.unrecorded, *(last_rescue.unrecorded if last_rescue else ())],
        )
        if self._git.prefix and present.merge != checkpoint.merge:
            raise failed(
                f"a merge has begun or ended since the checkpoint, in all of {self._git.top}",
                "Finish or abort it. A rollback changes nothing outside the workspace.",
            )
        unrecorded = set(checkpoint.unrecorded)
        self._removed = self._obstacles | {
            path
            for path in present.files.keys() - wanted.keys()
            if path in checkpoint.index or not is_within(path, unrecorded)
        }
        self._written = {
            path: file for path, file in wanted.items() if present.files.get(path) != file
        }
        self._restaged = {
            path
            for path in present.index.keys() | checkpoint.index.keys()
            if recorder.covers(path) and present.index.get(path) != checkpoint.index.get(path)
        }
        self._drafts = self._draft_files()
        for path in [*self._removed, *self._written]:
            self._require_writable(path)
            self._require_as_recorded(path)

    def loses_nothing_but(self, rescue: Snapshot) -> bool:
        """Whether a rescue holds all that this would replace, as it does for a repeated request."""
        present, checkpoint = self.present, self._checkpoint
        replaced = present.files.keys() & {*self._removed, *self._written}
        return (
            present.head in (checkpoint.head, rescue.head)
            and all(
                text in (checkpoint.merge.get(name), rescue.merge.get(name))
                for name, text in present.merge.items()
            )
            and all(present.files[path] == rescue.files.get(path) for path in replaced)
            and all(
                present.index[path] == rescue.index.get(path)
                for path in self._restaged & present.index.keys()
            )
        )

    def apply(self, rescue_ref: str) -> None:
        self._move_head()  # First, since git may refuse it.
        try:
            self._restore_files()
            self._restore_index()
        except (OSError, OrchestratorError) as error:
            raise failed(
                f"the rollback stopped part of the way: {error}",
                f"What it has replaced is in {rescue_ref}.",
            ) from error

    def _require_same_place(self) -> None:
        git, checkpoint = self._git, self._checkpoint
        git.require_at_rest()
        if git.prefix != checkpoint.prefix:
            message = f"the checkpoint is of another directory, {git.top / checkpoint.prefix}"
            raise failed(message, "Point work_dir back at it.")
        if (branch := git.branch()) != checkpoint.branch:
            then, now = (
                each.removeprefix("refs/heads/") if each else "a detached HEAD"
                for each in (checkpoint.branch, branch)
            )
            message = f"the branch was switched from {then} to {now} since the checkpoint"
            raise failed(message, f"Switch back to {then}.")

    def _in_the_way(self, path: str) -> Iterator[str]:
        """The files that stand where a file or its directories belong, be they ignored or not."""
        for place in reversed([path, *parents(path)]):
            try:
                mode = os.lstat(f"{self._git.top}/{place}").st_mode
            except FileNotFoundError:
                return
            if stat.S_ISDIR(mode) == (place == path):
                yield from self._files_at(place, path)
            elif place == path:
                self._require_storable(place, mode, path)
            if not stat.S_ISDIR(mode):
                return

    def _files_at(self, place: str, wanted: str) -> Iterator[str]:
        mode = os.lstat(self._git.top / place).st_mode
        self._require_storable(place, mode, wanted)
        if stat.S_ISDIR(mode):
            for name in os.listdir(self._git.top / place):
                yield from self._files_at(f"{place}/{name}", wanted)
        else:
            yield place

    def _require_storable(self, place: str, mode: int, wanted: str) -> None:
        is_ordinary = stat.S_ISREG(mode) or stat.S_ISLNK(mode) or stat.S_ISDIR(mode)
        if not is_ordinary or place.endswith("/.git") or place in self._recorder.spared:
            raise failed(
                f"{self._git.top / place} is in the way of {wanted}, and cannot be rescued",
                "Move it elsewhere.",
            )

    def _require_writable(self, path: str) -> None:
        directory = next(each for each in (self._git.top / path).parents if each.is_dir())
        if not os.access(directory, os.W_OK | os.X_OK) and not is_within(path, self._obstacles):
            raise failed(f"cannot change the files in {directory}", "Make it writable.")

    def _require_as_recorded(self, path: str) -> None:
        """Someone may be editing, and their latest save is in no rescue."""
        if not self._obstacles.isdisjoint(parents(path)):
            return
        with suppress(FileNotFoundError):
            status = os.lstat(self._git.top / path)
            # Not by ctime, which we change ourselves by removing another hard link to the file.
            is_same = stamp(status)[1:] == self._recorder.stamps.get(path, ())[1:]
            if not is_same and not stat.S_ISDIR(status.st_mode):
                raise failed(
                    f"{self._git.top / path} was changed during the rollback",
                    "Stop what writes to it, and try again.",
                )

    def _draft_files(self) -> dict[str, Path]:
        """Write them elsewhere first, so that a full disk or a lost object changes nothing."""
        scratch, drafts = self._recorder.scratch, {}
        with tempfile.TemporaryFile(dir=scratch) as objects:
            names = "".join(f"{file.object}\n" for file in self._written.values())
            self._git.run_into(objects, "cat-file", "--batch=%(objectsize)", stdin=names)
            for number, (path, file) in enumerate(self._written.items()):
                header = objects.readline().strip()
                if not header.isdigit():
                    raise failed(f"the checkpoint's copy of {path} is lost", "Run `git fsck`.")
                drafts[path] = draft = scratch / f"draft-{number}"
                size = int(header)
                if stat.S_ISLNK(file.mode):
                    os.symlink(objects.read(size), draft)
                else:
                    with open(draft, "wb") as copy:
                        for left in range(size, 0, -_BLOCK_BYTES):
                            copy.write(objects.read(min(left, _BLOCK_BYTES)))
                    draft.chmod(stat.S_IMODE(file.mode))
                objects.readline()
        return drafts

    def _move_head(self) -> None:
        now, then = self.present.head, self._checkpoint.head
        if now != then:
            change = ("HEAD", then) if then else ("-d", "HEAD")
            self._git.run("update-ref", "-m", "orchestrator: roll back", *change, now or "")

    def _restore_files(self) -> None:
        top = self._git.top
        for path in self._removed:
            self._require_as_recorded(path)
            (top / path).unlink(missing_ok=True)
        for path, draft in self._drafts.items():
            target = top / path
            target.parent.mkdir(parents=True, exist_ok=True)
            self._require_as_recorded(path)
            if target.is_dir() and not target.is_symlink():
                for directory, _, _ in os.walk(target, topdown=False):
                    os.rmdir(directory)
            target.unlink(missing_ok=True)
            shutil.move(draft, target)
        kept = set(self._checkpoint.directories)
        emptied = {parent for path in self._removed for parent in parents(path)} - kept
        for directory in sorted(filter(self._recorder.covers, emptied), reverse=True):
            if os.path.realpath(top / directory) == str(top / directory):
                with suppress(OSError):
                    os.rmdir(top / directory)

    def _restore_index(self) -> None:
        git, checkpoint = self._git, self._checkpoint
        # An entry remembers its file's size, and git would take a new size for a change.
        if paths := self._restaged | (self._written.keys() & checkpoint.index.keys()):
            draft = self._recorder.scratch / "index"
            git_index.put(git.with_index_copy(draft), checkpoint.index, paths)
            with open(draft, "rb") as file:
                os.fsync(file.fileno())
            os.replace(draft, git.git_dir / "index")
        for name in MERGE_FILES:
            if name in checkpoint.merge:
                (git.git_dir / name).write_bytes(os.fsencode(checkpoint.merge[name]))
            else:
                (git.git_dir / name).unlink(missing_ok=True)
