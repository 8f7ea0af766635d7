"""Git repositories inside a workspace.

Git runs what a repository's settings and hooks name, even for `git status` in the one around it.
So those that were there are read-only to a step, and those that it made are disarmed after it.
"""

import os
import re
import subprocess
import time
from collections.abc import Collection, Iterator
from functools import lru_cache
from typing import NamedTuple

from orchestrator_worker.paths import Stamp, stamp
from orchestrator_worker.sandbox import checkout

SET_ASIDE = ".sandboxed"

_SETTLED_NS = 2 * 10**9  # A change within one tick of a file system's clock leaves no trace.
_HARMLESS = re.compile(
    r"(core\.(repositoryformatversion|filemode|bare|logallrefupdates|ignorecase|symlinks)"
    r"|extensions\.(objectformat|refstorage)|user\.(name|email)"
    r"|remote\.[\w.-]+\.fetch|branch\.[\w./-]+\.(merge|remote(?=\n\w+$)))\n[\w ./:@*+-]*"
    r"|remote\.[\w.-]+\.url\n(https://|git@)[\w./:@~-]*"
)


class _Listing(NamedTuple):
    stamp: Stamp
    directories: tuple[str, ...]
    repositories: tuple[str, ...]  # Its `.git`, or itself if it has the looks of one.


def find(tree: str, spared: Collection[str]) -> Iterator[str]:
    """Every git directory and `.git` file. Only directories that have changed are read again."""
    earlier, listings, settled_before = _listings(tree), {}, time.time_ns() - _SETTLED_NS
    pending = [tree]
    while pending:
        path = pending.pop()
        if path in spared:
            continue
        try:
            found, listing = stamp(os.lstat(path)), earlier.get(path)
            if not listing or listing.stamp != found:
                listing = _list(path, found)
        except OSError:
            continue
        if found[0] < settled_before:
            listings[path] = listing
        pending += listing.directories
        if listing.repositories:
            yield from (each for each in listing.repositories if each not in spared)
    earlier.clear()
    earlier.update(listings)


def disarm(path: str, own_git_dir: str | None) -> None:
    """Its history stays, and what is taken out is kept under another name."""
    if os.path.islink(path):
        if os.path.realpath(path) != own_git_dir:
            _set_aside(path)
        return
    if not os.path.isdir(path):
        # We may have made an item's worktree meanwhile.
        if os.path.dirname(checkout.pointer(path)) != f"{own_git_dir}/worktrees" or not own_git_dir:
            _set_aside(path)
        return
    os.chmod(path, os.stat(path).st_mode | 0o700)
    for name in ("commondir", "config.worktree", "hooks", "rebase-merge"):
        _set_aside(f"{path}/{name}")
    if original := _set_aside(f"{path}/config"):
        with open(f"{path}/config", "x") as config:
            config.writelines(_harmless_settings(original))


@lru_cache(maxsize=16)
def _listings(tree: str) -> dict[str, _Listing]:
    return {}


def _list(path: str, as_of: Stamp) -> _Listing:
    entries = list(os.scandir(path))
    names = {entry.name for entry in entries}
    found = [f"{path}/.git"] * (".git" in names)
    if "HEAD" in names and ("commondir" in names or {"objects", "refs"} <= names):
        found.append(path)
    directories = (entry.path for entry in entries if entry.is_dir(follow_symlinks=False))
    return _Listing(as_of, tuple(directories), tuple(found))


def _set_aside(path: str) -> str | None:
    if not os.path.lexists(path):
        return None
    parent = os.path.dirname(path)
    os.chmod(parent, os.stat(parent).st_mode | 0o700)
    aside = path + SET_ASIDE
    while os.path.lexists(aside):
        aside += "~"
    os.rename(path, aside)
    return aside


def _harmless_settings(file: str) -> Iterator[str]:
    if os.path.islink(file) or not os.path.isfile(file):
        return
    argv = ["git", "config", "--no-includes", "--null", "--list", "--file", file]
    listed = subprocess.run(argv, capture_output=True, cwd="/").stdout.decode(errors="replace")
    for setting in filter(_HARMLESS.fullmatch, listed.split("\0")):
        key, value = setting.split("\n")
        section, _, name = key.rpartition(".")
        group, _, member = section.partition(".")
        yield f'[{group} "{member}"]\n' if member else f"[{group}]\n"
        yield f"\t{name} = {value}\n"
