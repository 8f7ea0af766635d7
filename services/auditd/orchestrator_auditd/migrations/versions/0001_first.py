"""The first schema."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "audit_chain",
        sa.Column("sequence", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("source", sa.Text(), nullable=False),
        sa.Column("source_id", sa.BigInteger(), nullable=False),
        sa.Column("request_id", sa.Text(), nullable=False),
        sa.Column("project_id", sa.Text(), nullable=False),
        sa.Column("target_id", sa.Text(), nullable=True),
        sa.Column("action", sa.Text(), nullable=False),
        sa.Column("target_type", sa.Text(), nullable=False),
        sa.Column("actor", sa.Text(), nullable=False),
        sa.Column("status", sa.Text(), nullable=False),
        sa.Column("created_at", sa.Text(), nullable=False),
        sa.Column("record", sa.Text(), nullable=False),
        sa.Column("hash", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("sequence"),
        sa.UniqueConstraint("source", "source_id", name="audit_chain_copied_once"),
    )
    op.create_index(
        "audit_chain_by_action",
        "audit_chain",
        ["project_id", "action", "created_at", "sequence"],
        unique=False,
    )
    op.create_index(
        "audit_chain_by_actor",
        "audit_chain",
        ["project_id", "actor", "created_at", "sequence"],
        unique=False,
    )
    op.create_index(
        "audit_chain_by_project",
        "audit_chain",
        ["project_id", "created_at", "sequence"],
        unique=False,
    )
    op.create_index("audit_chain_by_request", "audit_chain", ["request_id"], unique=False)
    op.create_index(
        "audit_chain_by_status",
        "audit_chain",
        ["project_id", "status", "created_at", "sequence"],
        unique=False,
    )
    op.create_index(
        "audit_chain_by_target_id",
        "audit_chain",
        ["project_id", "target_id", "created_at", "sequence"],
        unique=False,
    )
    op.create_index(
        "audit_chain_by_target_type",
        "audit_chain",
        ["project_id", "target_type", "created_at", "sequence"],
        unique=False,
    )
