"""Looking after what is stored: sizes, clean-ups and backups.

`older_than_days` counts from the moment a task ended, and 0 means every task that has ended.
"""

from dataclasses import field
from typing import TypedDict

from orchestrator_bus.access import Access
from orchestrator_bus.operation import Operation

MOST_DAYS = 36_500
_DAYS = {"ge": 0, "le": MOST_DAYS}


class StatusCount(TypedDict):
    status: str
    count: int


class EventStats(TypedDict):
    total_rows: int
    earliest: str | None
    latest: str | None
    by_task_status: list[StatusCount]


class EventCleanup(TypedDict):
    affected_count: int
    dry_run: bool
    archived: bool
    message: str


class EventsRemoved(EventCleanup):
    request_id: str


class LogsRemoved(TypedDict):
    files_deleted: int
    bytes_freed: int  # In files and in the database.
    message: str
    request_id: str


class Migration(TypedDict):
    version: int
    name: str
    applied: bool
    service: str


class ServiceDatabase(TypedDict):
    service: str
    db_path: str  # A file, or a URL without its password.
    current_version: int
    target_version: int
    db_size_bytes: int
    migrations: list[Migration]


class Versions(TypedDict):
    """Of the scheduler's database."""

    db_path: str
    current_version: int
    target_version: int


class Migrations(Versions):
    migrations: list[Migration]  # Of every service.


class DatabaseStatus(Versions):
    pending_versions: list[int]
    pending_names: list[str]
    is_current: bool
    db_size_bytes: int
    logs_size_bytes: int
    archive_size_bytes: int
    services: list[ServiceDatabase]


class Vacuumed(TypedDict):
    size_before: int
    size_after: int
    message: str
    request_id: str


class BackedUp(TypedDict):
    path: str
    size_bytes: int
    includes_keys: bool
    message: str
    request_id: str


class GetEventStats(Operation[EventStats], name="event.stats", access=Access.READ_ONLY):
    """Count the stored events, by the status of their tasks."""


class CleanUpEvents(
    Operation[EventsRemoved], name="event.cleanup", access=Access.OPERATOR, target="daemon"
):
    """Delete the events of tasks that ended long enough ago."""

    older_than_days: int = field(default=30, metadata=_DAYS)
    archive: bool = False  # A daemon with --event-archive-enabled archives in any case.


class PreviewEventCleanup(
    Operation[EventCleanup], name="event.preview_cleanup", access=Access.OPERATOR
):
    """Count the events that `event.cleanup` would delete."""

    older_than_days: int = field(default=30, metadata=_DAYS)


class CleanUpLogs(
    Operation[LogsRemoved], name="db.cleanup", access=Access.OPERATOR, target="daemon"
):
    """Delete the output of tasks that ended long enough ago."""

    older_than_days: int = field(default=30, metadata=_DAYS)


class GetDatabaseStatus(Operation[DatabaseStatus], name="db.status", access=Access.READ_ONLY):
    """Read the schema versions, and the sizes of the databases, the logs and the archive."""


class ListMigrations(Operation[Migrations], name="db.migrations", access=Access.READ_ONLY):
    """List every service's migrations."""


class Vacuum(Operation[Vacuumed], name="db.vacuum", access=Access.OPERATOR, target="daemon"):
    """Reclaim the space of deleted rows in every service's database, while tasks go on."""


class BackUp(Operation[BackedUp], name="db.backup", access=Access.OPERATOR, target="daemon"):
    """Copy every service's data to a new directory on the daemon's host, while tasks go on."""

    path: str  # Absolute.
    include_keys: bool = False  # Needs the role admin.


class DescribeAuditDatabase(
    Operation[ServiceDatabase], name="auditd.describe", service="auditd", access=Access.SERVICE
):
    """Read auditd's part of `db.status`."""


class VacuumAuditDatabase(
    Operation[None], name="auditd.vacuum", service="auditd", access=Access.SERVICE
):
    """Do auditd's part of `db.vacuum`."""


class DumpAuditDatabase(
    Operation[str], name="auditd.dump", service="auditd", access=Access.SERVICE
):
    """Copy auditd's database to a file under `run/`, whose name is the reply, for `db.backup`."""
