"""The few numbers that belong to the install as a whole."""

from typing import Literal

from sqlalchemy import Connection, select

from orchestrator_scheduler.tables import counters

Name = Literal[
    "attention_changes",
    "attention_changes_pruned",
    "configuration_version",
    "maintenance",
    "reserved_ids",
]


def read(connection: Connection, name: Name) -> int:
    return connection.scalar(select(counters.c.value).where(counters.c.name == name)) or 0


def write(connection: Connection, name: Name, value: int) -> None:
    connection.execute(counters.delete().where(counters.c.name == name))
    connection.execute(counters.insert().values(name=name, value=value))
