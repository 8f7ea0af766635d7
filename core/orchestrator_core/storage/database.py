"""A service's database: one connection that writes, and a pool that reads snapshots."""

import asyncio
import re
import sqlite3
import time
import zlib
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import alembic.command
import alembic.config
from alembic import context
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import (
    URL,
    BigInteger,
    Connection,
    Integer,
    Row,
    Table,
    create_engine,
    event,
    func,
    make_url,
    select,
)
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.exc import ArgumentError, DBAPIError
from sqlalchemy.sql.dml import Insert

from orchestrator_bus.errors import Code, OrchestratorError
from orchestrator_core.settings import Settings

T = TypeVar("T")
Record = Row[*tuple[Any, ...]]

# SQLite numbers rows by itself only in a column that is declared INTEGER.
Serial = BigInteger().with_variant(Integer, "sqlite")

# Commits run on the event loop, so a server that has vanished must not be waited for long.
_POSTGRES_TIMEOUTS = {"connect_timeout": 5, "tcp_user_timeout": 15_000, "keepalives_idle": 5}
_LOCK_PATIENCE_SECS = 2


class Database:
    def __init__(self, url: URL, service: str, migrations: Path) -> None:
        self.service = service
        self.version_table = _version_table(service)
        self._migrations = migrations
        self._readers = ThreadPoolExecutor(4)  # Apart from the threads that steps wait for.
        self.is_sqlite = url.get_backend_name() == "sqlite"
        self.location = str(url.database) if self.is_sqlite else _masked(url)
        if self.is_sqlite:
            self.engine = create_engine(url, connect_args={"timeout": 30})
            event.listen(self.engine, "connect", _configure_sqlite)
        else:
            self.engine = create_engine(url, pool_pre_ping=True, connect_args=_POSTGRES_TIMEOUTS)

    @classmethod
    def open(cls, settings: Settings, service: str, migrations: Path) -> "Database":
        """Connect to the service's own tables, and bring them up to date."""
        url = URL.create("sqlite", database=str(settings.data_dir.databases / f"{service}.db"))
        try:
            database = cls(_postgres(settings.database_url) or url, service, migrations)
            database.migrate()
        except ModuleNotFoundError:
            raise OrchestratorError(
                Code.INVALID_ARGUMENT,
                "PostgreSQL support is not installed",
                "In a checkout, run: pip install '.[postgres]'",
            ) from None
        except DBAPIError as error:
            raise unavailable(error) from None
        return database

    def migrate(self) -> None:
        config = alembic.config.Config()
        config.set_main_option("script_location", str(self._migrations).replace("%", "%%"))
        with self.transaction() as connection:
            config.attributes.update(connection=connection, service=self.service)
            try:
                alembic.command.upgrade(config, "head")
            except alembic.util.CommandError as error:
                raise OrchestratorError(
                    Code.STALE_STATE,
                    f"the {self.service}'s database was written by a newer version: {error}",
                    "Install that version again.",
                ) from None

    def migration_counts(self, connection: Connection) -> tuple[int, int]:
        """How many migrations are applied, and how many this version has."""
        scripts = ScriptDirectory(self._migrations)
        options = {"version_table": self.version_table}
        current = MigrationContext.configure(connection, opts=options).get_current_revision()
        applied = list(scripts.iterate_revisions(current, "base")) if current else []
        return len(applied), len(list(scripts.walk_revisions()))

    def migration_names(self) -> list[str]:
        """The oldest first."""
        scripts = ScriptDirectory(self._migrations).walk_revisions()
        return [Path(script.path).stem for script in scripts][::-1]

    def connect_writer(self) -> Connection:
        """The one connection that may write. For SQLite, the service's file lock sees to that."""
        connection = self.engine.connect()
        claim = select(func.pg_try_advisory_lock(zlib.crc32(self.service.encode())))
        give_up = time.monotonic() + _LOCK_PATIENCE_SECS
        while not self.is_sqlite and not connection.scalar(claim):
            if time.monotonic() > give_up:
                connection.close()
                raise OrchestratorError(
                    Code.RESOURCE_IN_USE,
                    f"another {self.service} is using this database",
                    "Stop it, or give each daemon a database of its own.",
                )
            time.sleep(0.05)
        connection.commit()
        return connection

    @contextmanager
    def transaction(self) -> Iterator[Connection]:
        """A transaction in which every read sees the same moment."""
        with self.engine.connect() as connection:
            if self.is_sqlite:
                connection.exec_driver_sql("BEGIN")  # The driver would begin only at a write.
            else:
                connection.execution_options(isolation_level="REPEATABLE READ")
            yield connection
            connection.commit()

    async def read(self, query: Callable[[Connection], T]) -> T:
        """Run `query` in a thread, so that a slow read never holds up a step."""

        def run() -> T:
            try:
                with self.transaction() as connection:
                    return query(connection)
            except DBAPIError as error:
                if self.is_outage(error):
                    raise unavailable(error) from error
                raise

        return await asyncio.get_running_loop().run_in_executor(self._readers, run)

    def is_outage(self, error: Exception) -> bool:
        """Whether the database or the disk failed, and not the data that it was given."""
        driver = self.engine.dialect.loaded_dbapi
        return isinstance(
            getattr(error, "orig", error), driver.OperationalError | driver.InterfaceError
        )

    def upsert(self, table: Table, *changing: str) -> Insert:
        """Insert a row, or update the `changing` columns (by default all) of the one there."""
        insert = sqlite.insert(table) if self.is_sqlite else postgresql.insert(table)
        names = changing or [column.name for column in table.c if not column.primary_key]
        return insert.on_conflict_do_update(
            index_elements=list(table.primary_key),
            set_={name: insert.excluded[name] for name in names},
        )


def run_migrations() -> None:
    """The whole of each service's Alembic `env.py`."""
    given = context.config.attributes
    context.configure(
        connection=given["connection"],
        version_table=_version_table(given["service"]),
        transactional_ddl=True,
    )
    context.run_migrations()


class Outage(OrchestratorError):
    """The database failed, so not even that can be recorded."""


def unavailable(error: BaseException) -> OrchestratorError:
    cause = str(getattr(error, "orig", error)).partition("\n")[0]
    return Outage(
        Code.SIDE_EFFECT_UNAVAILABLE,
        f"the database is not usable: {cause}",
        "Check the free disk space and the database server, then try again.",
    )


def _version_table(service: str) -> str:
    return f"{service}_schema"


def _postgres(text: str | None) -> URL | None:
    if text is None:
        return None
    try:
        url = make_url(text)
        if url.get_backend_name() in ("postgresql", "postgres"):
            return url.set(drivername="postgresql+psycopg")
    except (ArgumentError, ValueError):
        pass
    raise OrchestratorError(
        Code.INVALID_ARGUMENT,
        "--database-url is not a PostgreSQL URL",
        "Write it as postgresql://user:password@host/database, or leave it out for SQLite.",
    )


def _masked(url: URL) -> str:
    hidden = {name: "***" for name in url.query if re.search("password|secret|scram", name)}
    shown = url.set(drivername="postgresql").update_query_dict(hidden)
    return shown.render_as_string(hide_password=True).replace("%2A%2A%2A", "***")


def _configure_sqlite(connection: sqlite3.Connection, _record: object) -> None:
    # It lets `db vacuum` work in slices. Only a new file can take it, and setting it is a write.
    if connection.execute("PRAGMA page_count").fetchone() == (0,):
        connection.execute("PRAGMA auto_vacuum=INCREMENTAL")
    connection.execute("PRAGMA journal_mode=WAL")
    connection.execute("PRAGMA synchronous=FULL")
