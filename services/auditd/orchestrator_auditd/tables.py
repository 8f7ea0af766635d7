"""auditd's table."""

from sqlalchemy import (
    BigInteger,
    Column,
    Index,
    MetaData,
    Table,
    Text,
    UniqueConstraint,
)

metadata = MetaData()

# These repeat fields of `record`, for filtering.
SEARCHABLE = (
    *("request_id", "project_id", "actor", "target_type", "target_id", "action", "status"),
    "created_at",
)

chain = Table(
    "audit_chain",
    metadata,
    Column("sequence", BigInteger, primary_key=True, autoincrement=False),
    Column("source", Text, nullable=False),
    Column("source_id", BigInteger, nullable=False),  # Its place in that service's outbox.
    *(Column(name, Text, nullable=name == "target_id") for name in SEARCHABLE),
    Column("record", Text, nullable=False),  # JSON.
    Column("hash", Text, nullable=False),  # Of the other columns and the hash before.
    UniqueConstraint("source", "source_id", name="audit_chain_copied_once"),
    Index("audit_chain_by_project", "project_id", "sequence"),
    Index("audit_chain_by_request", "request_id"),
)
