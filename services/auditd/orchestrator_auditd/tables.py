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

# What a list can be filtered by. An earlier one usually leaves fewer records.
FILTERS = ("target_id", "action", "target_type", "actor", "status")
# These repeat fields of `record`.
SEARCHABLE = ("request_id", "project_id", *FILTERS, "created_at")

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
    Index("audit_chain_by_project", "project_id", "created_at", "sequence"),
    *(Index(f"audit_chain_by_{f}", "project_id", f, "created_at", "sequence") for f in FILTERS),
    Index("audit_chain_by_request", "request_id"),
)
