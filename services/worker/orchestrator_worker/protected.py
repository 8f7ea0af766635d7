"""Hashing the files that an invariant protects. Git is not needed."""

import asyncio
import fnmatch
import hashlib
import os
import re
import stat
from collections.abc import Iterator
from itertools import takewhile

from orchestrator_bus.errors import Code, OrchestratorError
from orchestrator_bus.operations.workspaces import DigestFiles
from orchestrator_core.runtime.call import Call
from orchestrator_core.runtime.service import handles
from orchestrator_worker.paths import is_within, printable, spared_paths

_ELEMENT = re.compile(r"\[!?+\]?+[^\]]*\]|.", re.DOTALL)  # What stands for one character, or `*`.
_ANY_DIRECTORIES = re.compile(r"(?<![^/])(?:\*\*/)+")


@handles(DigestFiles)
async def handle_digest(_: object, call: Call, request: DigestFiles) -> dict[str, str]:
    return await asyncio.to_thread(digest, request)


def digest(request: DigestFiles) -> dict[str, str]:
    root = os.path.realpath(request.work_dir)
    if not os.path.isdir(root):
        message = f"{request.work_dir} is not a directory"
        raise OrchestratorError(Code.WORK_DIR_NOT_FOUND, message, "Put the workspace back.")
    globs = [_Glob(each) for pattern in request.patterns for each in _readings(pattern, request)]
    digests: dict[str, str] = {}
    for path in sorted(_matches(root, globs, spared_paths(root, request.spared))):
        name = printable(path)  # Two paths may print alike, and then share an entry.
        summary = f"{digests.get(name, '')}\0{path}\0{_summary(os.path.join(root, path))}"
        digests[name] = hashlib.sha256(os.fsencode(summary)).hexdigest()
    return digests


class _Glob:
    def __init__(self, pattern: str) -> None:
        self.matches = re.compile(fnmatch.translate(pattern)).match
        self._start = list(takewhile(lambda each: each != "*", _ELEMENT.findall(pattern)))

    def may_match_below(self, directory: str) -> bool:
        path = f"{directory}/"
        return fnmatch.fnmatchcase(path[: len(self._start)], "".join(self._start[: len(path)]))

    def spells_out(self, directory: str) -> bool:
        return len(directory) <= len(self._start) and bool(
            self.matches(directory) or self.may_match_below(directory)
        )


def _readings(pattern: str, request: DigestFiles) -> set[str]:
    """`**/` may stand for no directory, and `app/[id]` may be a name and not a choice."""
    relative = os.path.normpath(pattern.removeprefix(f"{request.work_dir}/").lstrip("/"))
    if relative.partition("/")[0] == "..":
        raise OrchestratorError(
            Code.PATH_OUTSIDE_WORKSPACE,
            f"the protected pattern {pattern} leads out of the workspace {request.work_dir}",
            "Use a pattern inside work_dir.",
        )
    first, *rest = _ANY_DIRECTORIES.split("*" if relative == "." else relative, maxsplit=6)
    readings = {first}
    for part in rest:
        readings = {start + between + part for start in readings for between in ("", "*/")}
    return readings | {each.replace("[", "[[]") for each in readings} if pattern else set()


def _matches(root: str, globs: list[_Glob], spared: set[str]) -> Iterator[str]:
    followed = {root}

    def should_follow(link: str, is_covered: bool) -> bool:
        """Links may go round in circles, or lead to the whole disk."""
        target = os.path.realpath(os.path.join(root, link))
        inner = os.path.relpath(target, root)
        if ".git" in inner.split("/") or is_within(inner, spared):
            return False
        if any(glob.spells_out(link) for glob in globs):
            return True
        is_new = is_covered and target not in followed and inner.partition("/")[0] != ".."
        if is_new:
            followed.add(target)
        return is_new

    pending = [("", False)]
    while pending:
        directory, is_all_covered = pending.pop()
        try:
            entries = sorted(os.scandir(os.path.join(root, directory)), key=lambda e: e.name)
        except (FileNotFoundError, NotADirectoryError):
            continue
        except OSError:
            yield directory  # It may hide protected files, so it counts as one.
            continue
        for entry in entries:
            path = f"{directory}/{entry.name}" if directory else entry.name
            if entry.name == ".git" or path in spared:
                continue
            is_covered = is_all_covered or any(glob.matches(path) for glob in globs)
            if entry.is_dir(follow_symlinks=False):
                if is_covered or any(glob.may_match_below(path) for glob in globs):
                    pending.append((path, is_covered))
                continue
            if is_covered:
                yield path
            if entry.is_symlink() and os.path.isdir(entry) and should_follow(path, is_covered):
                pending.append((path, is_covered))


def _summary(path: str) -> str:
    link = ""
    try:
        if os.path.islink(path):
            link = os.readlink(path)
        mode = os.stat(path).st_mode
        if not stat.S_ISREG(mode):
            return f"{link}\0type {stat.S_IFMT(mode)}"
        with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
            content = hashlib.file_digest(file, "sha256").hexdigest()
    except PermissionError:
        return f"{link}\0unreadable since {_changed_at(path)}"
    except OSError as error:
        return f"{link}\0error {error.errno}"
    return f"{link}\0{bool(mode & stat.S_IXUSR)} {content}"


def _changed_at(path: str) -> float | None:
    return os.path.getctime(path) if os.path.exists(path) else None
