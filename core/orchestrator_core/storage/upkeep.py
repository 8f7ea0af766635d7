"""Measuring, compacting and copying one service's database while the service goes on."""

import asyncio
import os
import sqlite3
import subprocess
import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import TypeVar

from sqlalchemy import Connection, MetaData, func, select
from sqlalchemy.exc import DBAPIError

from orchestrator_bus.errors import Code, OrchestratorError
from orchestrator_bus.operations.upkeep import Migration, ServiceDatabase
from orchestrator_core.storage.database import Database, unavailable
from orchestrator_core.storage.files import file_size
from orchestrator_core.storage.writer import Batch, Writer

T = TypeVar("T")

_PAGES_AT_ONCE = 256
_CHECKPOINT_ATTEMPTS = 20


async def in_turn(writer: Writer, change: Callable[[Batch], T]) -> T:
    """Commit one short slice of a long job, and leave the writer to others for as long again."""
    started = time.monotonic()
    result = await writer.submit(change)
    await asyncio.sleep(time.monotonic() - started)
    return result


async def describe(database: Database, metadata: MetaData) -> ServiceDatabase:
    def read(connection: Connection) -> ServiceDatabase:
        applied, known = database.migration_counts(connection)
        return ServiceDatabase(
            service=database.service,
            db_path=database.location,
            current_version=applied,
            target_version=known,
            db_size_bytes=_size(database, metadata, connection),
            migrations=[
                Migration(version=at, name=name, applied=at <= applied, service=database.service)
                for at, name in enumerate(database.migration_names(), 1)
            ],
        )

    return await database.read(read)


async def vacuum(database: Database, metadata: MetaData, writer: Writer | None = None) -> None:
    """Reclaim space. A service that deletes rows has to give its writer.

    SQLite's VACUUM and PostgreSQL's VACUUM FULL would lock the writer out until they are done.
    """
    if not database.is_sqlite:
        await _in_thread(lambda: _vacuum_postgres(database, metadata))
        return
    while writer is not None and await in_turn(writer, _release_pages):
        pass
    await _in_thread(lambda: _empty_journal(database))


async def dump(database: Database, metadata: MetaData, directory: Path) -> Path:
    """Write the tables, as they are at one moment, to a private file in `directory`."""
    file = directory / f"{database.service}.{'db' if database.is_sqlite else 'dump'}"
    file.unlink(missing_ok=True)
    file.touch(mode=0o600)
    try:
        if database.is_sqlite:
            await asyncio.to_thread(_dump_sqlite, database, file)
        else:
            await asyncio.to_thread(_dump_postgres, database, metadata, file)
    except Exception:
        file.unlink()
        raise
    return file


def _tables(database: Database, metadata: MetaData) -> list[str]:
    return [*metadata.tables, database.version_table]


def _size(database: Database, metadata: MetaData, connection: Connection) -> int:
    if database.is_sqlite:
        return file_size(database.location) + file_size(f"{database.location}-wal")
    tables = _tables(database, metadata)
    sizes = select(*(func.pg_total_relation_size(func.to_regclass(name)) for name in tables))
    return sum(connection.execute(sizes).one())


async def _in_thread(work: Callable[[], None]) -> None:
    try:
        await asyncio.to_thread(work)
    except (DBAPIError, sqlite3.OperationalError) as error:
        raise unavailable(error) from None


def _release_pages(batch: Batch) -> bool:
    """Give some free pages back to the file system, and say whether there were any."""
    run = batch.connection.exec_driver_sql
    free = run("PRAGMA freelist_count").scalar_one()
    # The driver would begin only at a write, and it takes this pragma one page at a time.
    run("SAVEPOINT vacuum_slice")
    with closing(batch.connection.connection.cursor()) as cursor:
        for _ in range(min(free, _PAGES_AT_ONCE)):
            cursor.execute("PRAGMA incremental_vacuum(1)")
    return bool(run("PRAGMA freelist_count").scalar_one() < free)


def _empty_journal(database: Database) -> None:
    # With a timeout it would keep the writer out while it waits for a slow reader.
    with closing(sqlite3.connect(database.location, timeout=0)) as connection:
        for _ in range(_CHECKPOINT_ATTEMPTS):
            connection.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchone()
            is_busy, _, _ = connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()
            if not is_busy:
                return
            time.sleep(0.05)


def _vacuum_postgres(database: Database, metadata: MetaData) -> None:
    names = map(database.engine.dialect.identifier_preparer.quote, _tables(database, metadata))
    with database.engine.connect().execution_options(isolation_level="AUTOCOMMIT") as connection:
        connection.exec_driver_sql(f"VACUUM (ANALYZE) {', '.join(names)}")


def _dump_sqlite(database: Database, file: Path) -> None:
    try:
        with database.engine.connect() as connection:
            connection.exec_driver_sql("VACUUM INTO ?", (str(file),))
    except DBAPIError as error:
        raise OrchestratorError(
            Code.RESOURCE_EXHAUSTED,
            f"cannot copy the {database.service}'s database: {error.orig}",
            f"Check the free space for {file.parent}.",
        ) from None


def _dump_postgres(database: Database, metadata: MetaData, file: Path) -> None:
    from psycopg.conninfo import make_conninfo

    _, options = database.engine.dialect.create_connect_args(database.engine.url)
    options = {name: value for name, value in options.items() if name != "context"}
    # Every user of the machine can read a command line.
    password = {"PGPASSWORD": options.pop("password")} if "password" in options else {}
    command = ["pg_dump", "--format=custom", "--no-password", f"--file={file}"]
    command += [f"--table={name}" for name in _tables(database, metadata)]
    command += [f"--dbname={make_conninfo(**options)}"]
    try:
        done = subprocess.run(
            command, env=os.environ | password, stdin=subprocess.DEVNULL, capture_output=True
        )
        problem = done.stderr.decode(errors="replace").strip() or f"exit code {done.returncode}"
        if not done.returncode:
            return
    except FileNotFoundError:
        problem = "pg_dump is not on the daemon's PATH"
    raise OrchestratorError(
        Code.SIDE_EFFECT_UNAVAILABLE,
        f"cannot copy the {database.service}'s tables: {problem}",
        "The daemon needs free space, and a pg_dump that is no older than the server.",
    )
