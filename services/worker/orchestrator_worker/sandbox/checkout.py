"""Where a workspace's git repository keeps its files. Starting git to ask would take too long."""

import os
import re
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from orchestrator_worker.sandbox.mounts import above

_HOOKS_PATH = re.compile(r'^\s*hookspath\s*=\s*"?(.+?)"?\s*$', re.IGNORECASE | re.MULTILINE)


class Checkout(NamedTuple):
    top: str
    git_dir: str
    common_dir: str

    @property
    def is_linked(self) -> bool:
        return self.git_dir != self.common_dir

    def hook_directories(self) -> list[str]:
        """Those that `core.hooksPath` names. Husky's is `_`, and runs the scripts beside it."""
        named = _HOOKS_PATH.findall(_text(f"{self.common_dir}/config"))
        paths = (os.path.join(self.top, os.path.expanduser(each)) for each in named)
        return [os.path.realpath(each).removesuffix("/_") for each in paths]


def find(directory: str, homes: list[str]) -> Checkout | None:
    """A repository of a whole home directory is not that of a workspace inside it."""
    for top in above(directory):
        if top in homes and top != directory:
            break
        git_dir = os.path.realpath(os.path.join(top, pointer(f"{top}/.git") or ".git"))
        if os.path.isfile(f"{git_dir}/HEAD"):
            common_dir = os.path.join(git_dir, _text(f"{git_dir}/commondir"))
            return Checkout(top, git_dir, os.path.realpath(common_dir))
    return None


def pointer(dot_git: str) -> str:
    """The git directory that a `.git` file names. Empty if it is no file."""
    return _text(dot_git).removeprefix("gitdir: ").replace("\0", "")


def _text(path: str) -> str:
    with suppress(OSError):
        if os.path.isfile(path):  # Opening a named pipe would never end.
            with Path(path).open("rb") as file:
                return os.fsdecode(file.read(2**20)).rstrip("\r\n")
    return ""
