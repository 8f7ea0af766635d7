"""Reading a list page by page, with the last key as the cursor."""

from collections.abc import Sequence
from typing import Any, Protocol

from sqlalchemy import Column, Connection, Select

from orchestrator_bus.operation import Page
from orchestrator_core.storage.database import Record


class PageRequest(Protocol):
    cursor: int  # 0 for the first page.
    limit: int


def read_page(
    connection: Connection,
    query: Select[Any],
    key: Column[int],
    request: PageRequest,
    *,
    newest_first: bool,
) -> tuple[Sequence[Record], Page]:
    if request.cursor:
        query = query.where(key < request.cursor if newest_first else key > request.cursor)
    query = query.order_by(key.desc() if newest_first else key).limit(request.limit + 1)
    found = connection.execute(query).all()
    rows = found[: request.limit]
    cursor = rows[-1]._mapping[key] if rows else request.cursor
    return rows, Page(cursor=cursor, done=len(found) == len(rows))
