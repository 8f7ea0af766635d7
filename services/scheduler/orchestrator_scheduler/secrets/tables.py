"""The tables of keys and of encrypted values. The keys themselves are only in files."""

from sqlalchemy import Column, Double, LargeBinary, Table, Text

from orchestrator_core.storage.database import Serial
from orchestrator_scheduler.tables import metadata, required

keys = Table(
    "secret_keys",
    metadata,
    Column("id", Text, primary_key=True),
    required("state", Text),
    required("fingerprint", Text),
    required("created_at", Double),
    Column("rotated_out_at", Double),
    Column("retired_at", Double),
    Column("revoked_at", Double),
)

key_events = Table(
    "secret_key_events",
    metadata,
    Column("id", Serial, primary_key=True),
    required("kind", Text),
    required("key_id", Text),
    required("fingerprint", Text),
    required("actor", Text),
    required("detail", Text),  # JSON.
    required("created_at", Double),
)

sealed_stores = Table(
    "sealed_stores",
    metadata,
    Column("project", Text, primary_key=True),
    Column("store", Text, primary_key=True),
    required("key_id", Text),
    required("ciphertext", LargeBinary),  # After its nonce.
)
