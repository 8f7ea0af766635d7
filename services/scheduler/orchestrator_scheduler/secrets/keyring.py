"""The keys: their states, their files and their history."""

import hashlib
import json
import os
import time
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import structlog
from sqlalchemy import Connection, select

from orchestrator_bus.errors import Code, OrchestratorError
from orchestrator_bus.operations.secrets import KeyState
from orchestrator_core import private_files
from orchestrator_core.storage.database import Database
from orchestrator_core.storage.writer import Batch
from orchestrator_scheduler.secrets import tables

log = structlog.get_logger()

_FIRST_KEY = "primary"
_OURSELVES = "scheduler"
_INSERT_EVENT = tables.key_events.insert()
_ENTERED_AT = {"decrypt_only": "rotated_out_at", "retired": "retired_at", "revoked": "revoked_at"}


@dataclass(frozen=True)
class Key:
    id: str
    state: KeyState
    fingerprint: str
    created_at: float  # It is active from the start.
    rotated_out_at: float | None = None
    retired_at: float | None = None
    revoked_at: float | None = None


class Keyring:
    def __init__(self, database: Database, directory: Path) -> None:
        self.keys: dict[str, Key] = {}  # Oldest first.
        self._directory = directory
        self._upsert = database.upsert(tables.keys)
        self._unsaved: list[dict[str, Any]] = []
        self._complaints: set[tuple[str, ...]] = set()

    def load(self, connection: Connection) -> None:
        rows = connection.execute(select(tables.keys).order_by(tables.keys.c.created_at))
        self.keys = {row.id: Key(**row._asdict()) for row in rows}
        self._unsaved, self._complaints = [], set()

    def save(self, batch: Batch) -> None:
        if self._unsaved:
            batch.write(_INSERT_EVENT, self._unsaved)
            self._unsaved = []

    def begin(self, batch: Batch) -> None:
        """Make the first key, on the first start only."""
        if not self.keys:
            try:
                self.add(batch, _OURSELVES, _FIRST_KEY)
            except OrchestratorError as error:
                log.error("first_key_not_made", error=error.message)

    def having(self, state: KeyState) -> Key | None:
        return next((key for key in self.keys.values() if key.state == state), None)

    def active(self) -> Key:
        if key := self.having("active"):
            return key
        remedy = "Make one with: orchestrator secret key bootstrap"
        raise OrchestratorError(Code.SECRET_UNREADABLE, "there is no active secret key", remedy)

    def file(self, key_id: str) -> Path:
        return self._directory / f"{key_id}.key"

    def material(self, key: Key) -> bytes:
        """Read the file each time: what a lost key encrypted would be lost at the next start."""
        try:
            material = self.file(key.id).read_bytes()
            if _fingerprint(material) == key.fingerprint:
                return material
            problem = "it holds another key"
        except OSError as error:
            problem = str(error.strerror).lower()
        self.complain("missing_key_diagnostic", key, problem=problem)
        raise OrchestratorError(
            Code.SECRET_UNREADABLE,
            f"cannot use key {key.id} at {self.file(key.id)}: {problem}",
            "Restore the file from a backup. If it is lost for good, revoke the key, "
            "bootstrap another, and apply the SecretStores again.",
        )

    def add(self, batch: Batch, actor: str, key_id: str | None = None) -> Key:
        """Make an active key. A file of that name stays as it is: it may protect a backup."""
        key_id = key_id or f"k-{time.strftime('%Y%m%d%H%M%S', time.gmtime())}-{os.urandom(2).hex()}"
        try:
            material = private_files.key_at(self.file(key_id))
        except OSError as error:
            message, remedy = f"cannot make a key: {error}", "Check the disk and the permissions."
            raise OrchestratorError(Code.SECRET_UNREADABLE, message, remedy) from None
        key = self._put(batch, Key(key_id, "active", _fingerprint(material), time.time()))
        self.note("key_created", key, actor)
        self.note("key_activated", key, actor)
        return key

    def move(self, batch: Batch, key: Key, state: KeyState) -> Key:
        stamp: dict[str, Any] = {_ENTERED_AT[state]: time.time()}
        return self._put(batch, replace(key, state=state, **stamp))

    def note(self, kind: str, key: Key, actor: str, **detail: object) -> None:
        """Add to the history. It is written with this batch, or else with the next."""
        about = {"kind": kind, "key_id": key.id, "fingerprint": key.fingerprint, "actor": actor}
        self._unsaved.append({**about, "detail": json.dumps(detail), "created_at": time.time()})

    def complain(self, kind: str, key: Key, **detail: str) -> None:
        """Note a fault once, however many steps run into it."""
        if (complaint := (kind, key.id, *detail.values())) not in self._complaints:
            self._complaints.add(complaint)
            self.note(kind, key, _OURSELVES, **detail)
            log.error(kind, key_id=key.id, **detail)

    def _put(self, batch: Batch, key: Key) -> Key:
        batch.write(self._upsert, [vars(key)])
        self.keys[key.id] = key
        return key


def _fingerprint(material: bytes) -> str:
    return hashlib.sha256(material).hexdigest()[:16]
