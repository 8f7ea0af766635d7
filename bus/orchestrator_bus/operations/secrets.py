"""The keys that encrypt SecretStores, and single secret values."""

from dataclasses import field
from typing import Literal, TypedDict

from orchestrator_bus.access import Access
from orchestrator_bus.operation import Operation
from orchestrator_bus.operations.daemon import Message

KeyState = Literal["active", "decrypt_only", "retired", "revoked"]


class KeyInfo(TypedDict):
    key_id: str
    state: KeyState
    fingerprint: str
    file_path: str
    created_at: str
    activated_at: str | None
    rotated_out_at: str | None
    retired_at: str | None
    revoked_at: str | None


class KeyStatus(TypedDict):
    active_key: KeyInfo | None
    all_keys: list[KeyInfo]
    problems: list[str]  # Key files that are missing, and stores that cannot be read.


class KeyEvent(TypedDict):
    event_kind: str
    key_id: str
    key_fingerprint: str
    actor: str
    detail_json: str
    created_at: str


class Rotation(TypedDict):
    key_id: str  # The active key.
    resources_updated: int
    versions_updated: int  # Always 0: no earlier version of a SecretStore is kept.
    errors: list[str]
    message: str
    request_id: str


class KeyChange(TypedDict):
    key_id: str
    state: KeyState
    message: str
    request_id: str


class GetKeys(Operation[KeyStatus], name="secret_key.status", access=Access.READ_ONLY):
    """List the keys, oldest first, and whatever keeps a secret from being read."""


class ListKeyEvents(Operation[list[KeyEvent]], name="secret_key.history", access=Access.READ_ONLY):
    """List what happened to the keys, newest first."""

    key_id: str | None = None
    limit: int = field(default=50, metadata={"ge": 1, "le": 10_000})


class RotateKey(
    Operation[Rotation], name="secret_key.rotate", access=Access.ADMIN, target="secret_key"
):
    """Make a new active key, encrypt every SecretStore with it, and retire the old one."""

    resume: bool = False  # Make no key, and move what is still under an earlier one.


class RevokeKey(
    Operation[KeyChange], name="secret_key.revoke", access=Access.ADMIN, target="secret_key"
):
    """Stop using a key for good."""

    secret_key: str
    force: bool = False  # Even if it is active, or still protects a store.


class BootstrapKey(
    Operation[KeyChange], name="secret_key.bootstrap", access=Access.ADMIN, target="secret_key"
):
    """Make an active key when there is none."""


class SetSecret(
    Operation[Message], name="secret_store.set", access=Access.OPERATOR, target="secret_store"
):
    """Set one value of a SecretStore, and keep its others."""

    secret_store: str
    key: str
    value: str
    project: str | None = None
