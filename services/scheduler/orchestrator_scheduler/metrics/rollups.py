"""Optional samples, summed up by the minute."""

from sqlalchemy import Connection, func, select

from orchestrator_scheduler.metrics.sheet import Sheet, Sum
from orchestrator_scheduler.metrics.tables import rollups, samples

_KEY = samples.c.project, samples.c.minute, samples.c.name, samples.c.band
_SUMS = func.count(), *(each(samples.c.value) for each in (func.sum, func.min, func.max))


def roll_up(connection: Connection, project: str, first: int, last: int) -> int:
    """Compute these minutes again, and count the rollups that they now have."""
    connection.execute(
        rollups.delete().where(rollups.c.project == project, rollups.c.minute.between(first, last))
    )
    sums = select(*_KEY, *_SUMS).where(
        samples.c.project == project, samples.c.minute.between(first, last)
    )
    insert = rollups.insert().from_select(list(rollups.c), sums.group_by(*_KEY))
    return connection.execute(insert.execution_options(preserve_rowcount=True)).rowcount


def measure(connection: Connection, project: str, sheet: Sheet) -> None:
    """The window begins within a minute, so that one is read from the samples themselves."""
    start, cut_minute = sheet.window.start, int(sheet.window.start // 60)
    edge = select(samples.c.name, samples.c.created_at, samples.c.value).where(
        samples.c.project == project, samples.c.minute == cut_minute, samples.c.created_at >= start
    )
    for name, at, value in connection.execute(edge):
        sheet.observe(name, at, value)
    row = rollups.c
    key = row.name, row.band, (row.minute // (sheet.window.bucket_secs // 60)).label("bucket")
    sums = func.sum(row.samples), func.sum(row.total), func.min(row.least), func.max(row.most)
    rest = select(*key, *sums).where(row.project == project, row.minute > cut_minute)
    for name, band, bucket, *part in connection.execute(rest.group_by(*key[:2], "bucket")):
        sheet.merge(name, bucket * sheet.window.bucket_secs, band, Sum(*part))
