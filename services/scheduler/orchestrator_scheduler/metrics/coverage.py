"""How far back a project's metrics are complete."""

from sqlalchemy import Column, ColumnElement, Connection, func, select

from orchestrator_scheduler.metrics.tables import coverage


def note_loss(connection: Connection, time: Column[float], *doomed: ColumnElement[bool]) -> None:
    """Call it before retention deletes the rows of `time`'s table that are `doomed`."""
    owner = time.table.c.project
    newest = select(owner, func.max(time)).where(*doomed).group_by(owner)
    for project, moment in connection.execute(newest).all():
        if moment > lost_up_to(connection, project):
            connection.execute(coverage.delete().filter_by(project=project))
            connection.execute(coverage.insert().values(project=project, lost_up_to=moment))


def lost_up_to(connection: Connection, project: str) -> float:
    return connection.scalar(select(coverage.c.lost_up_to).filter_by(project=project)) or 0
