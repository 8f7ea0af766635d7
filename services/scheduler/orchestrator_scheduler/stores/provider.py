"""What a provider does for one store."""

from collections.abc import Callable, Iterable
from typing import NamedTuple, Protocol, TypeVar

from orchestrator_bus.operations.stores import Entry
from orchestrator_core.manifests.stores import Retention
from orchestrator_core.storage.writer import Batch

T = TypeVar("T")

PAGE_BYTES = 16 * 2**20  # Of values: half a bus message, and twice the largest value.

# What is left of a write for the database, in the transaction of its audit record.
Change = Callable[[Batch], object]


class Listing(NamedTuple):
    entries: list[Entry]
    done: bool


class Provider(Protocol):
    async def get(self, key: str) -> Entry | None: ...
    async def list(self, limit: int, offset: int) -> Listing: ...
    async def put(self, key: str, value: str, task_id: str | None) -> Change | None: ...
    async def delete(self, key: str) -> Change | None: ...
    async def prune(self, retention: Retention) -> Change | None: ...


def one_page(candidates: Iterable[T], size: Callable[[T], int], limit: int) -> list[T]:
    page: list[T] = []
    total = 0
    for each in candidates:
        total += size(each)
        if len(page) == limit or (page and total > PAGE_BYTES):
            break
        page.append(each)
    return page
