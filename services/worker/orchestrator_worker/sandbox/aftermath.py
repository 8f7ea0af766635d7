"""What has to be done on the host once a sandbox that could write to its workspace has ended.

It is written down before the step starts, so that the next worker does it if this one dies.
"""

import json
import os
import shutil
import stat
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import structlog

from orchestrator_bus.errors import OrchestratorError
from orchestrator_worker.home import Home
from orchestrator_worker.sandbox import nested, private_git
from orchestrator_worker.sandbox.checkout import Checkout
from orchestrator_worker.sandbox.layout import Layout

log = structlog.get_logger()

PREFIX = "sandbox-"  # Of a sandbox's files in the worker's directory. Their suffixes differ.


@dataclass
class Aftermath:
    trees: list[str]
    spared: list[str]  # What it could not write, or was expressly allowed to.
    checkout: Checkout | None
    loan: private_git.Loan | None = None

    @classmethod
    def prepare(cls, layout: Layout, trees: list[str], stem: Path) -> "Aftermath":
        mounts, found = layout.mounts, layout.checkout
        spared = {*mounts.of_kind("read"), *mounts.of_kind("hidden")}
        spared |= {e for e in mounts.of_kind("write") if e.endswith(".git")} - {layout.directory}
        for tree in trees:
            for path in nested.find(tree, spared):
                if not os.path.islink(path):
                    mounts.guard(path)
                    spared.update([path] if mounts.kind_at(path) == "read" else [])
        made = cls(trees, sorted(spared), found)
        is_lent = found and found.is_linked and mounts.kind_at(found.git_dir) != "write"
        if found and is_lent and layout.directory in trees:
            made.loan = private_git.lend(found, stem.with_suffix(".git"))
            if made.loan:
                mounts.substitute(found.git_dir, f"{stem}.git")
        stem.with_suffix(".json").write_text(json.dumps(vars(made)))
        return made

    def settle(self, stem: Path) -> list[str]:
        """Return the refs of commits that could not go onto the worktree's branch."""
        try:
            return self._settle(stem)
        finally:
            stem.with_suffix(".json").unlink()

    def _settle(self, stem: Path) -> list[str]:
        own_git_dir, spared = self.checkout.common_dir if self.checkout else None, set(self.spared)
        for path in {path for tree in self.trees for path in nested.find(tree, spared)}:
            log.info("repository_disarmed", path=ascii(path))
            with suppress(FileNotFoundError):  # It lay in one that was set aside.
                nested.disarm(path, own_git_dir)
        if self.checkout and self.loan:
            return private_git.take_back(self.checkout, stem.with_suffix(".git"), self.loan)
        return []


def settle_leftovers(home: Home) -> None:
    for note in home.path.glob(f"{PREFIX}*.json"):
        try:
            trees, spared, checkout, loan = json.loads(note.read_text()).values()
            found, lent = checkout and Checkout(*checkout), loan and private_git.Loan(*loan)
            Aftermath(trees, spared, found, lent).settle(note.with_suffix(""))
        except (OSError, ValueError, OrchestratorError):
            log.exception("sandbox_not_settled")


def discard(stem: Path) -> None:
    with suppress(OSError, RecursionError):  # The next worker clears its directory.
        stem.with_suffix(".index").unlink(missing_ok=True)
        remove_tree(stem.with_suffix(".git"))


def remove_tree(directory: str | Path) -> None:
    """Steps leave directories that cannot be written, as Go's module cache does."""
    shutil.rmtree(directory, ignore_errors=True)
    if os.path.isdir(directory):
        os.chmod(directory, stat.S_IRWXU)
        for parent, names, _ in os.walk(directory):
            for path in (os.path.join(parent, name) for name in names):
                if not os.path.islink(path):
                    os.chmod(path, stat.S_IRWXU)
        shutil.rmtree(directory)
