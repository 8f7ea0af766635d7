"""The values of SecretStores: AES-256-GCM in the database, and plain only in memory."""

import os
from contextlib import suppress
from typing import NamedTuple

from sqlalchemy import Connection, select

from orchestrator_bus.envelope import pack, unpack
from orchestrator_bus.errors import Code, OrchestratorError
from orchestrator_core.storage.database import Database
from orchestrator_core.storage.writer import Batch
from orchestrator_scheduler.secrets.keyring import Keyring
from orchestrator_scheduler.secrets.tables import sealed_stores

_NONCE_BYTES = 12


class Sealed(NamedTuple):
    project: str
    store: str
    key_id: str
    ciphertext: bytes

    @property
    def label(self) -> str:
        return f"secretstore/{self.store} (project: {self.project})"


class Vault:
    def __init__(self, database: Database, keyring: Keyring) -> None:
        self.keyring = keyring
        self.sealed: dict[tuple[str, str], Sealed] = {}  # By project and store.
        self._upsert = database.upsert(sealed_stores)
        self._opened: dict[tuple[str, str], dict[str, str]] = {}
        self._values: dict[str, tuple[str, ...]] = {}

    def load(self, connection: Connection) -> None:
        self.keyring.load(connection)
        rows = connection.execute(select(sealed_stores))
        self.sealed = {(row.project, row.store): Sealed(*row) for row in rows}
        self.forget()

    def forget(self) -> None:
        self._opened, self._values = {}, {}

    def under(self, key_id: str) -> list[Sealed]:
        return sorted(each for each in self.sealed.values() if each.key_id == key_id)

    def read(self, project: str, store: str) -> dict[str, str]:
        if (project, store) not in self._opened:
            sealed = self.sealed[project, store]
            if self.keyring.keys[sealed.key_id].state == "revoked":
                raise OrchestratorError(
                    Code.SECRET_UNREADABLE,
                    f"cannot read {sealed.label}: its key {sealed.key_id} is revoked",
                    "Apply it again, or run: orchestrator secret key rotate --resume",
                )
            self._opened[project, store] = self.unseal(sealed)
            self._values.pop(project, None)  # They may date from when its key file was away.
        return self._opened[project, store]

    def values(self, project: str) -> tuple[str, ...]:
        if project not in self._values:
            found: dict[str, None] = {}
            for owner, store in self.sealed:
                if owner == project:
                    with suppress(OrchestratorError):
                        found |= dict.fromkeys(self.read(project, store).values())
            self._values[project] = tuple(found)
        return self._values[project]

    def seal(self, project: str, store: str, data: dict[str, str]) -> Sealed:
        from cryptography.hazmat.primitives.ciphers.aead import AESGCM

        key, nonce = self.keyring.active(), os.urandom(_NONCE_BYTES)
        cipher = AESGCM(self.keyring.material(key))
        encrypted = cipher.encrypt(nonce, pack(data), pack([project, store, key.id]))
        return Sealed(project, store, key.id, nonce + encrypted)

    def unseal(self, sealed: Sealed) -> dict[str, str]:
        """Decrypt, whatever the state of the key."""
        from cryptography.exceptions import InvalidTag
        from cryptography.hazmat.primitives.ciphers.aead import AESGCM

        key = self.keyring.keys[sealed.key_id]
        nonce, encrypted = sealed.ciphertext[:_NONCE_BYTES], sealed.ciphertext[_NONCE_BYTES:]
        try:
            cipher = AESGCM(self.keyring.material(key))
            plain = cipher.decrypt(nonce, encrypted, pack([sealed.project, sealed.store, key.id]))
            return dict(unpack(plain))
        except OrchestratorError as error:
            problem, remedy = error.message, error.remedy
        except (InvalidTag, ValueError):
            self.keyring.complain("decrypt_failed", key, project=sealed.project, store=sealed.store)
            problem, remedy = "its stored data was changed or damaged", "Apply it again."
        message = f"cannot read {sealed.label}: {problem}"
        raise OrchestratorError(Code.SECRET_UNREADABLE, message, remedy)

    def change(self, batch: Batch, put: list[Sealed], remove: list[tuple[str, str]]) -> None:
        batch.write(self._upsert, [each._asdict() for each in put])
        self.sealed |= {(each.project, each.store): each for each in put}
        for project, store in remove:
            batch.connection.execute(sealed_stores.delete().filter_by(project=project, store=store))
            del self.sealed[project, store]
        for project, store in [*(each[:2] for each in put), *remove]:
            self._opened.pop((project, store), None)
            self._values.pop(project, None)
