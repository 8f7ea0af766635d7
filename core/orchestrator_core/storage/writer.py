"""The group commit: every change that is waiting goes into one transaction.

Nothing is replied or dispatched before its commit, and nothing waits for a batch to fill. The
commit runs on the event loop on purpose: what arrives meanwhile becomes the next batch, and
between callbacks a service's memory always equals its database.
"""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from contextvars import Context
from functools import lru_cache
from operator import itemgetter
from typing import Any, NamedTuple, Protocol, TypeVar

import structlog
from sqlalchemy import Connection, Dialect
from sqlalchemy.sql.compiler import SQLCompiler
from sqlalchemy.sql.dml import UpdateBase

from orchestrator_bus.errors import Code, OrchestratorError
from orchestrator_core.storage.database import Database, unavailable

T = TypeVar("T")
Row = dict[str, Any]

log = structlog.get_logger()
_RETRY_SECS = 1.0


class Batch:
    """One transaction, as the changes in it see it."""

    def __init__(self, connection: Connection) -> None:
        connection.begin()
        self.connection = connection
        self._cursor = connection.connection.cursor()
        self.followups: list[Callable[[], object]] = []

    def write(self, statement: UpdateBase, rows: list[Row]) -> None:
        """Run a long-lived statement for rows of plain values that all have the same keys.

        It is compiled once and given to the driver, because for a step's few small rows
        `Connection.execute` costs more than the write itself.
        """
        if rows:
            sql, order = _compiled(statement, self.connection.dialect, tuple(rows[0]))
            self._cursor.executemany(sql, list(map(order, rows)) if order else rows)

    def after_commit(self, followup: Callable[[], object]) -> None:
        self.followups.append(followup)


class Memory(Protocol):
    """The state that a service keeps beside its tables."""

    def load(self, connection: Connection) -> None:
        """Forget everything, and read what is committed."""

    def save(self, batch: Batch) -> None:
        """Write what the batch's changes did."""


class _Waiting(NamedTuple):
    change: Callable[[Batch], Any]
    future: asyncio.Future[Any] | None


class Writer:
    """Applies changes in order.

    A change may run twice, so it looks up what it works on afresh. It refuses by raising
    OrchestratorError before it has touched anything; the rest of its batch then goes on.
    """

    def __init__(self, database: Database, memory: Memory | None = None) -> None:
        self._database = database
        self._memory = memory
        self._loop = asyncio.get_running_loop()
        self._waiting: list[_Waiting] = []
        self._due = False
        self._connection: Connection | None = None  # None while memory cannot be trusted.

    def submit(self, change: Callable[[Batch], T]) -> asyncio.Future[T]:
        """The future has the change's result once it is committed."""
        future = self._loop.create_future()
        self._waiting.append(_Waiting(change, future))
        self.wake()
        return future

    def post(self, change: Callable[[Batch], object]) -> None:
        """Submit a change whose sender will repeat it if it is not committed."""
        self._waiting.append(_Waiting(change, None))
        self.wake()

    def wake(self) -> None:
        """Run a batch soon, even one without changes."""
        if not self._due:
            self._due = True
            # A batch belongs to no one request, so it must not log under the first one's id.
            self._loop.call_soon(self._flush, context=Context())

    def _flush(self) -> None:
        waiting, self._waiting, self._due = self._waiting, [], False
        self._commit(waiting)

    def _commit(self, waiting: list[_Waiting]) -> None:
        is_committing = False
        try:
            batch = Batch(self._connection or self._connect())
            outcomes = [_attempt(each.change, batch) for each in waiting]
            if self._memory:
                self._memory.save(batch)
            is_committing = True
            batch.connection.commit()
        except Exception as error:
            self._recover(waiting, error, may_have_committed=is_committing)
            return
        for followup in batch.followups:
            try:
                followup()
            except Exception:  # It is committed all the same, and the others must hear of it.
                log.exception("followup_failed")
        for each, outcome in zip(waiting, outcomes, strict=True):
            _settle(each, outcome)

    def _recover(
        self, waiting: list[_Waiting], error: Exception, *, may_have_committed: bool
    ) -> None:
        self._disconnect()
        if self._database.is_outage(error):
            refusal = unavailable(error)
            log.error("database_unavailable", error=refusal.message)
            if may_have_committed and not self._database.is_sqlite:
                refusal.code = Code.OUTCOME_UNKNOWN  # Only the server's answer may have been lost.
            self._give_up(waiting, refusal)
        elif isinstance(error, OrchestratorError):
            self._give_up(waiting, error)
        elif len(waiting) <= 1:
            log.error("batch_failed", exc_info=error)
            self._give_up(waiting, error)
        else:
            for each in waiting:  # One bad change must not take the others with it.
                self._commit([each])

    def _connect(self) -> Connection:
        self._connection = self._database.connect_writer()
        if self._memory:
            with self._database.transaction() as snapshot:
                self._memory.load(snapshot)
        return self._connection

    def _disconnect(self) -> None:
        if self._connection:
            # Closing alone would keep SQLite's write lock for as long as a cursor is referenced.
            with suppress(Exception):
                self._connection.connection.rollback()
            self._connection.invalidate()
            self._connection.close()
            self._connection = None

    def _give_up(self, waiting: list[_Waiting], error: Exception) -> None:
        for each in waiting:
            _settle(each, error)
        self._loop.call_later(_RETRY_SECS, self.wake)


def _attempt(change: Callable[[Batch], Any], batch: Batch) -> Any:
    try:
        return change(batch)
    except OrchestratorError as refusal:
        return refusal


def _settle(waiting: _Waiting, outcome: Any) -> None:
    if waiting.future is None or waiting.future.done():
        return
    if isinstance(outcome, Exception):
        waiting.future.set_exception(outcome)
    else:
        waiting.future.set_result(outcome)


@lru_cache(maxsize=256)
def _compiled(
    statement: UpdateBase, dialect: Dialect, keys: tuple[str, ...]
) -> tuple[str, Callable[[Row], Any] | None]:
    """The SQL and, if the driver takes values by position, what puts a row in that order."""
    compiled = statement.compile(dialect=dialect, column_keys=list(keys), for_executemany=True)
    assert isinstance(compiled, SQLCompiler)
    names = compiled.positiontup
    if names and len(names) == 1:  # For one name, `itemgetter` would give the value bare.
        return str(compiled), lambda row: (row[names[0]],)
    return str(compiled), itemgetter(*names) if names else None
