"""The `file` provider: a directory for each store, and in it a file for each entry.

A file is named by the hash of its key, so that no key acts as a path. It holds one line of JSON
about the entry, and then the value.
"""

import asyncio
import hashlib
import json
import os
import time
from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, TypeVar
from weakref import WeakValueDictionary

from orchestrator_bus.errors import Code, OrchestratorError
from orchestrator_bus.operations.stores import Entry
from orchestrator_core import private_files
from orchestrator_core.manifests.stores import Retention
from orchestrator_core.times import format_time
from orchestrator_scheduler.stores.provider import Listing, one_page

T = TypeVar("T")

_SUFFIX = ".entry"
# Or a prune could judge an entry old, and then delete the value that has just replaced it.
_writing: WeakValueDictionary[Path, asyncio.Lock] = WeakValueDictionary()


class _Found(NamedTuple):
    updated_at: float
    key: str
    size: int
    value: str


class FileProvider:
    def __init__(self, directory: Path, before_write: Callable[[], Awaitable[None]]) -> None:
        self._directory = directory
        self._before_write = before_write

    async def get(self, key: str) -> Entry | None:
        return await self._in_thread(lambda: self._entry(key))

    async def list(self, limit: int, offset: int) -> Listing:
        def read() -> Listing:
            rest = self._newest_first()[offset:]
            page = one_page(rest, lambda each: each.size, limit)
            found = (self._entry(each.key) for each in page)
            return Listing([each for each in found if each], done=len(page) == len(rest))

        return await self._in_thread(read)

    async def put(self, key: str, value: str, task_id: str | None) -> None:
        def write() -> None:
            head = json.dumps({"key": key, "updated_at": time.time(), "task_id": task_id})
            private_files.write(self._file(key), head.encode(), b"\n", value.encode())

        await self._write(write)

    async def delete(self, key: str) -> None:
        await self._remove(lambda: [self._file(key)])

    async def prune(self, retention: Retention) -> None:
        def unwanted() -> Iterator[Path]:
            oldest_kept = time.time() - retention.ttl_secs if retention.ttl_secs else 0
            for rank, each in enumerate(self._newest_first(), 1):
                if each.updated_at < oldest_kept or rank > (retention.max_entries or rank):
                    yield self._file(each.key)

        await self._remove(unwanted)

    async def clear(self) -> None:
        """Remove only what we made: the root may be a directory of the user's."""
        await self._remove(self._files)
        with suppress(OSError):
            self._directory.rmdir()
            self._directory.parent.rmdir()

    def _file(self, key: str) -> Path:
        return self._directory / (hashlib.sha256(key.encode()).hexdigest() + _SUFFIX)

    def _files(self) -> Iterator[Path]:
        with suppress(FileNotFoundError):
            yield from (each for each in self._directory.iterdir() if each.suffix == _SUFFIX)

    def _newest_first(self) -> tuple[_Found, ...]:
        found = (_open(file, with_value=False) for file in self._files())
        return tuple(sorted(filter(None, found), reverse=True))

    def _entry(self, key: str) -> Entry | None:
        if found := _open(self._file(key), with_value=True):
            return Entry(key=key, value=found.value, updated_at=format_time(found.updated_at))
        return None

    async def _remove(self, files: Callable[[], Iterable[Path]]) -> None:
        def remove() -> None:
            for file in files():
                file.unlink(missing_ok=True)
            with suppress(FileNotFoundError):
                private_files.sync(self._directory)

        await self._write(remove)

    async def _write(self, work: Callable[[], None]) -> None:
        await self._before_write()
        lock = _writing.setdefault(self._directory, asyncio.Lock())
        async with lock:
            await self._in_thread(work)

    async def _in_thread(self, work: Callable[[], T]) -> T:
        try:
            return await asyncio.to_thread(work)
        except OSError as error:
            raise OrchestratorError(
                Code.STORE_PROVIDER_FAILED,
                f"cannot use {self._directory}: {error.strerror}",
                "Check the free disk space, the permissions and the store's base_path.",
            ) from None


def _open(path: Path, *, with_value: bool) -> _Found | None:
    try:
        with path.open("rb") as file:
            head, size = json.loads(file.readline()), os.fstat(file.fileno()).st_size
            value = file.read().decode() if with_value else ""
            return _Found(float(head["updated_at"]), str(head["key"]), size, value)
    except FileNotFoundError:
        return None
    except (ValueError, LookupError, TypeError):
        message = f"{path} is not a store entry"
        raise OrchestratorError(Code.STORE_PROVIDER_FAILED, message, "Remove that file.") from None
