"""A workspace's tickets. Each answer looks at every file's stamp, and reads only what changed."""

import asyncio
import os
import re
import stat
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from functools import lru_cache, partial
from itertools import count
from pathlib import Path, PurePosixPath

from orchestrator_bus.errors import Code, OrchestratorError
from orchestrator_bus.operations.workspaces import ANCHOR, ReadTickets, Tickets
from orchestrator_core.runtime.call import Call
from orchestrator_core.runtime.service import handles
from orchestrator_worker import ticket_text
from orchestrator_worker.paths import Stamp, printable, stamp
from orchestrator_worker.ticket_text import Failure, Ticket
from orchestrator_worker.workspace import inside

__all__ = ["Failure", "active", "close", "read", "write"]

_READ_BYTES = 8 * 2**20
_STEM_BYTES = 150  # A file's name has at most 255.
_SECOND_NS = 10**9
_NO_LINK = os.O_DIRECTORY | os.O_NOFOLLOW


@handles(ReadTickets)
async def handle_read(_: object, call: Call, request: ReadTickets) -> Tickets:
    return await asyncio.to_thread(read, request)


def read(request: ReadTickets) -> Tickets:
    if request.document is not None:
        return {request.document: active(request.work_dir, request.ticket_dir, request.document)}
    with _folder(request.work_dir, request.ticket_dir) as folder:
        found = folder.active()
    tickets: Tickets = {}
    for path in sorted(found):
        document = found[path].document
        for key in {document, document if _is_file(request.work_dir, document) else ANCHOR}:
            tickets.setdefault(key, []).append(printable(path))
    return tickets


def active(work_dir: str, ticket_dir: str, document: str) -> list[str]:
    """The paths of a document's active tickets. ANCHOR has those that name no existing file."""
    with _folder(work_dir, ticket_dir) as folder:
        return [printable(path) for path in folder.active_of(document)]


def write(work_dir: str, ticket_dir: str, document: str, failure: Failure) -> str:
    """Write a ticket, whether or not the document has one, and return its path."""
    now = datetime.now(UTC)
    stem = re.sub(r"[^\w.-]+", "_", PurePosixPath(document).stem) or "item"
    stem = stem.encode()[:_STEM_BYTES].decode(errors="ignore")
    is_generated = document != ANCHOR and not _is_file(work_dir, document)
    text = ticket_text.compose(document, is_generated, stem, now, failure)
    with (
        _folder(work_dir, ticket_dir) as folder,
        _opened(work_dir, inside(work_dir, ticket_dir)) as directory,
        _draft(directory, text.encode(errors="replace")) as draft,
    ):
        for number in count(1):
            name = f"auto_{stem}_{now:%y%m%d_%H%M%S}{f'_{number}' if number > 1 else ''}.md"
            with suppress(FileExistsError):  # Unlike a rename, a link replaces nothing.
                os.link(
                    draft, name, src_dir_fd=directory, dst_dir_fd=directory, follow_symlinks=False
                )
                break
        return folder.path + name


def close(work_dir: str, ticket_dir: str, document: str) -> list[str]:
    """Close the active tickets that the engine wrote for a document, and return their paths."""
    closed = []
    with _folder(work_dir, ticket_dir) as folder:
        for path, ticket in folder.active_of(document).items():
            # A generated item's id is no file, yet its tickets are not the anchor's to close.
            is_anothers = ticket.is_for_generated_item and ticket.document != document
            if ticket.is_ours and not is_anothers and _close(work_dir, path, ticket):
                closed.append(printable(path))
    return closed


class _Folder:
    def __init__(self, work_dir: str, ticket_dir: str) -> None:
        self._work_dir = work_dir
        # Empty, or with a slash at its end.
        self.path = f"{os.path.relpath(Path(work_dir, ticket_dir), work_dir)}/".removeprefix("./")
        self.lock = threading.Lock()
        self._known: dict[str, tuple[Stamp | None, Ticket]] = {}
        self._active: dict[str, Ticket] = {}
        # A scan that began after a caller came answers that caller too.
        self.scans = self.last_finished = 0
        self.is_current = False

    def active_of(self, document: str) -> dict[str, Ticket]:
        owned = [
            (path, ticket)
            for path, ticket in self.active().items()
            if ticket.document == document
            or (document == ANCHOR and not _is_file(self._work_dir, ticket.document))
        ]
        return dict(sorted(owned))

    def active(self) -> dict[str, Ticket]:
        if self.is_current:
            return self._active
        now, found = time.time_ns(), {}
        self.scans += 1
        for path, status in self._files():
            known = self._known.get(path)
            if not known or known[0] != stamp(status):
                try:
                    with open(os.path.join(self._work_dir, path), "rb") as file:
                        ticket = ticket_text.parse(file.read(min(status.st_size, _READ_BYTES)))
                except FileNotFoundError:
                    continue
                known = stamp(status) if _has_settled(status, now) else None, ticket
            found[path] = known
        self._known = found
        self._active = {path: ticket for path, (_, ticket) in found.items() if ticket.is_active}
        self.last_finished = self.scans
        return self._active

    def _files(self) -> Iterator[tuple[str, os.stat_result]]:
        pending = [self.path]
        while pending:
            directory = pending.pop()
            try:
                # Through a descriptor, the kernel need not walk the whole path for each file.
                descriptor = os.open(os.path.join(self._work_dir, directory), os.O_DIRECTORY)
            except (FileNotFoundError, NotADirectoryError):
                continue
            try:
                for entry in list(os.scandir(descriptor)):
                    name = entry.name
                    if entry.is_dir(follow_symlinks=False):
                        pending += [] if name == ".git" else [f"{directory}{name}/"]
                    elif name.endswith(".md") and name.lower() != "readme.md":
                        try:
                            status = entry.stat()
                        except PermissionError:
                            raise
                        except OSError:  # Just removed, or a link that leads nowhere.
                            continue
                        if stat.S_ISREG(status.st_mode):
                            yield directory + name, status
            finally:
                os.close(descriptor)


_cached_folder = lru_cache(maxsize=64)(_Folder)
_cache_lock = threading.Lock()


@contextmanager
def _folder(work_dir: str, ticket_dir: str) -> Iterator[_Folder]:
    inside(work_dir, ticket_dir)
    with _cache_lock:
        folder = _cached_folder(work_dir, ticket_dir)
    try:
        begun = folder.scans
        with folder.lock:
            folder.is_current = folder.last_finished > begun
            yield folder
    except OSError as error:
        raise OrchestratorError(
            Code.SIDE_EFFECT_UNAVAILABLE,
            f"cannot use the tickets in {Path(work_dir, ticket_dir)}: {error}",
            "Make ticket_dir a directory whose files the worker may read and write.",
        ) from error


def _has_settled(status: os.stat_result, now: int) -> bool:
    """Until the file system's clock has moved on, another write could leave the same stamp."""
    tick = _SECOND_NS // 50 if status.st_ctime_ns % _SECOND_NS else 2 * _SECOND_NS
    return now - status.st_ctime_ns > tick


def _is_file(work_dir: str, document: str) -> bool:
    is_inside = not document.startswith("/") and ".." not in document.split("/")
    return is_inside and os.path.isfile(f"{work_dir}/{document}")


def _close(work_dir: str, name: str, expected: Ticket) -> bool:
    path = inside(work_dir, name).resolve()
    with suppress(FileNotFoundError):
        content = path.read_bytes()
        if ticket_text.parse(content) == expected:
            mode = stat.S_IMODE(path.stat().st_mode)
            with (
                _opened(work_dir, path.parent) as directory,
                _draft(directory, ticket_text.closed(content), mode) as draft,
            ):
                os.replace(draft, path.name, src_dir_fd=directory, dst_dir_fd=directory)
            return True
    return False


@contextmanager
def _opened(work_dir: str, path: Path) -> Iterator[int]:
    """A directory, made if need be. A step that runs meanwhile cannot lead us out with a link."""
    root = Path(work_dir).resolve()
    directory = os.open(root, os.O_DIRECTORY)
    try:
        for name in path.resolve().relative_to(root).parts:
            with suppress(FileExistsError):
                os.mkdir(name, dir_fd=directory)
            parent, directory = directory, os.open(name, _NO_LINK, dir_fd=directory)
            os.close(parent)
        yield directory
    finally:
        os.close(directory)


@contextmanager
def _draft(directory: int, content: bytes, mode: int | None = None) -> Iterator[str]:
    """Half a ticket would count as an active one, so it gets its name only when it is whole."""
    name = f".{uuid.uuid4().hex}.draft"
    try:
        with open(name, "xb", opener=partial(os.open, mode=0o666, dir_fd=directory)) as file:
            if mode is not None:
                os.fchmod(file.fileno(), mode)
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        yield name
    finally:
        with suppress(FileNotFoundError):
            os.unlink(name, dir_fd=directory)
