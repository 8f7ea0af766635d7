"""The group commit, on SQLite and on PostgreSQL."""

import asyncio
from types import SimpleNamespace

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import event, select

from orchestrator_auditd import main as auditd
from orchestrator_auditd import tables as audit_tables
from orchestrator_bus import Code, OrchestratorError
from orchestrator_bus.data_dir import DataDir
from orchestrator_core.storage.database import Database
from orchestrator_core.storage.writer import Writer
from orchestrator_scheduler import main as scheduler
from orchestrator_scheduler import tables
from orchestrator_sessiond import main as sessiond
from orchestrator_sessiond import tables as session_tables

INSERT = tables.counters.insert()


@pytest.fixture
def settings(tmp_path, database_url):
    data_dir = DataDir(tmp_path)
    data_dir.create()
    return SimpleNamespace(data_dir=data_dir, database_url=database_url)


@pytest.fixture
def database(settings):
    database = Database.open(settings, "scheduler", scheduler.MIGRATIONS)
    yield database
    database.engine.dispose()


class Names:
    """A memory of the names in the counters table."""

    def load(self, connection):
        self.names = list(connection.scalars(select(tables.counters.c.name)))

    def save(self, batch):
        pass

    def add(self, name):
        def change(batch):
            if name == "refused":
                raise OrchestratorError(Code.INVALID_ARGUMENT, name)
            self.names.append(name)
            batch.write(INSERT, [{"name": name, "value": 0}])
            return name

        return change


def submit_together(database, *names):
    memory, commits = Names(), []
    event.listen(database.engine, "commit", commits.append)

    async def go():
        writer = Writer(database, memory)
        await writer.submit(lambda _: None)
        commits.clear()
        outcomes = await asyncio.gather(
            *(writer.submit(memory.add(n)) for n in names), return_exceptions=True
        )
        return [each if isinstance(each, str) else type(each) for each in outcomes]

    return asyncio.run(go()), sorted(memory.names), len(commits)


def test_what_is_waiting_shares_one_commit_and_a_refusal_spoils_nothing(database):
    assert submit_together(database, "a", "refused", "b") == (
        ["a", OrchestratorError, "b"],
        ["a", "b"],
        1,
    )


def test_a_change_with_bad_data_fails_alone_and_leaves_no_trace_in_memory(database):
    outcomes, in_memory, _ = submit_together(database, "a", "a", "b")

    assert issubclass(outcomes.pop(1), database.engine.dialect.loaded_dbapi.IntegrityError)
    assert outcomes == in_memory == ["a", "b"]


@pytest.mark.parametrize(
    ("service", "migrations", "metadata"),
    [
        ("scheduler", scheduler.MIGRATIONS, tables.metadata),
        ("auditd", auditd.MIGRATIONS, audit_tables.metadata),
        ("sessiond", sessiond.MIGRATIONS, session_tables.metadata),
    ],
)
def test_the_migrations_build_the_declared_tables(settings, service, migrations, metadata):
    database = Database.open(settings, service, migrations)
    with database.transaction() as connection:
        context = MigrationContext.configure(
            connection, opts={"version_table": f"{service}_schema"}
        )
        assert compare_metadata(context, metadata) == []
    database.engine.dispose()


def test_commits_are_synced(database):
    query = "PRAGMA synchronous" if database.is_sqlite else "SHOW synchronous_commit"
    with database.transaction() as connection:
        assert connection.exec_driver_sql(query).scalar() in (2, "on")


def test_a_database_from_a_newer_version_is_refused(database):
    with database.transaction() as connection:
        connection.exec_driver_sql("UPDATE scheduler_schema SET version_num = '9999'")

    with pytest.raises(OrchestratorError, match="newer version"):
        database.migrate()
