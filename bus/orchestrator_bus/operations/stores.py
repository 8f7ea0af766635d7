"""Entries that outlive their task: text, by project, store and key."""

from dataclasses import field
from typing import TypedDict

from orchestrator_bus.access import Access
from orchestrator_bus.operation import Operation, Page
from orchestrator_bus.operations.daemon import Message

MAX_KEY_BYTES = 512
MAX_VALUE_BYTES = 8 * 2**20
MAX_PAGE_ENTRIES = 1000


class Entry(TypedDict):
    key: str
    value: str
    updated_at: str | None  # None if a command provider does not say.


class EntryPage(Page):
    entries: list[Entry]


class GetEntry(Operation[Entry], name="store.get", access=Access.READ_ONLY, for_runs=True):
    """Read an entry."""

    store: str
    key: str
    project: str | None = None


class ListEntries(Operation[EntryPage], name="store.list", access=Access.READ_ONLY, for_runs=True):
    """List a store's entries, newest first. A page of large values has fewer than `limit`."""

    store: str
    project: str | None = None
    limit: int = field(default=100, metadata={"ge": 1, "le": MAX_PAGE_ENTRIES})
    cursor: int = field(default=0, metadata={"ge": 0, "le": 2**31 - 1})  # How many to skip.
    cut_at: int | None = field(default=None, metadata={"ge": 0})  # Characters of each value.


class PutEntry(
    Operation[Message], name="store.put", access=Access.OPERATOR, target="store", for_runs=True
):
    """Store a value under a key, in place of any earlier one."""

    store: str
    key: str
    value: str
    project: str | None = None
    task_id: str | None = None  # From a step, its own task by default.


class DeleteEntry(
    Operation[Message], name="store.delete", access=Access.OPERATOR, target="store", for_runs=True
):
    """Delete an entry, if it is there."""

    store: str
    key: str
    project: str | None = None


class PruneStore(
    Operation[Message], name="store.prune", access=Access.OPERATOR, target="store", for_runs=True
):
    """Delete the entries that the store's retention no longer keeps."""

    store: str
    project: str | None = None
