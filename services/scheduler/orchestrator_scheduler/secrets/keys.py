"""The operations of `secret key`."""

from collections.abc import Callable
from functools import partial
from typing import NoReturn

from sqlalchemy import select

from orchestrator_bus.errors import Code, OrchestratorError
from orchestrator_bus.operations.secrets import (
    BootstrapKey,
    GetKeys,
    KeyChange,
    KeyEvent,
    KeyInfo,
    KeyStatus,
    ListKeyEvents,
    RevokeKey,
    RotateKey,
    Rotation,
)
from orchestrator_core.runtime.call import Call
from orchestrator_core.runtime.service import handles
from orchestrator_core.storage.writer import Batch
from orchestrator_core.times import format_time
from orchestrator_scheduler.scheduler import Scheduler
from orchestrator_scheduler.secrets.keyring import Key, Keyring
from orchestrator_scheduler.secrets.tables import key_events
from orchestrator_scheduler.secrets.vault import Sealed, Vault

_RESUME = "orchestrator secret key rotate --resume"


@handles(GetKeys)
async def status(scheduler: Scheduler, call: Call, request: GetKeys) -> KeyStatus:
    vault, keyring = scheduler.vault, scheduler.keyring

    def describe(_: Batch) -> KeyStatus:
        checks: list[Callable[[], object]] = [lambda: keyring.material(keyring.active())]
        checks += [partial(vault.read, project, store) for project, store in vault.sealed]
        problems = []
        for check in checks:
            try:
                check()
            except OrchestratorError as error:
                problems.append(f"{error.message}. {error.remedy}")
        keys = [_describe(keyring, key) for key in keyring.keys.values()]
        active = next((key for key in keys if key["state"] == "active"), None)
        return KeyStatus(active_key=active, all_keys=keys, problems=problems)

    return await scheduler.look(describe)


@handles(ListKeyEvents)
async def history(scheduler: Scheduler, call: Call, request: ListKeyEvents) -> list[KeyEvent]:
    query = select(key_events).order_by(key_events.c.id.desc())
    if key_id := request.key_id:
        query = query.filter_by(key_id=key_id)
    # This also writes what was noted since the last batch.
    await scheduler.look(lambda _: key_id and _find(scheduler.keyring, key_id))
    rows = await scheduler.database.read(lambda db: db.execute(query.limit(request.limit)).all())
    return [
        KeyEvent(
            event_kind=row.kind,
            key_id=row.key_id,
            key_fingerprint=row.fingerprint,
            actor=row.actor,
            detail_json=row.detail,
            created_at=format_time(float(row.created_at)),
        )
        for row in rows
    ]


@handles(RotateKey)
async def rotate(scheduler: Scheduler, call: Call, request: RotateKey) -> Rotation:
    vault, keyring, actor = scheduler.vault, scheduler.keyring, call.caller.actor

    def change(batch: Batch) -> Rotation:
        active, outgoing = keyring.active(), keyring.having("decrypt_only")
        if request.resume:
            stores = _left_behind(vault, active)
            if not stores and not outgoing:
                _refuse("there is no rotation to finish", "Leave out --resume to begin one.")
            keyring.material(active)
        elif outgoing:
            _refuse(f"the rotation away from {outgoing.id} is not finished", f"Run: {_RESUME}")
        else:
            old, active = active, keyring.add(batch, actor)
            outgoing, stores = keyring.move(batch, old, "decrypt_only"), vault.under(old.id)
            keyring.note("rotate_started", old, actor, new_key_id=active.id)
        call.subject.target_id = active.id
        errors = _reseal(batch, vault, stores)
        moved = len(stores) - len(errors)
        message = f"Key {active.id} is active, and {moved} store(s) were encrypted with it"
        if outgoing and not vault.under(outgoing.id):
            keyring.move(batch, outgoing, "retired")
            message += f"; {outgoing.id} is retired"
        if errors:
            message += f"; {len(errors)} could not be. Fix that, then run: {_RESUME}"
        else:
            keyring.note("rotate_completed", active, actor, resources_updated=moved)
        return Rotation(
            key_id=active.id,
            resources_updated=moved,
            versions_updated=0,
            errors=errors,
            message=message,
            request_id=call.request_id,
        )

    return await scheduler.commit(call, change)


@handles(RevokeKey)
async def revoke(scheduler: Scheduler, call: Call, request: RevokeKey) -> KeyChange:
    def change(batch: Batch) -> KeyChange:
        key = _find(scheduler.keyring, request.secret_key)
        if key.state in ("retired", "revoked"):
            _refuse(f"key {key.id} is already {key.state}", "It is not in use.")
        stores = ", ".join(each.label for each in scheduler.vault.under(key.id))
        if not request.force and (stores or key.state == "active"):
            raise OrchestratorError(
                Code.RESOURCE_IN_USE,
                f"key {key.id} is {key.state}, and protects {stores or 'no store yet'}",
                "Replace it with `orchestrator secret key rotate`, or add --force.",
            )
        message = f"Key {key.id} is revoked."
        if stores:
            message += f" These cannot be read until they are under another key: {stores}."
        if key.state == "active":
            message += " Make a new key with: orchestrator secret key bootstrap"
        key = scheduler.keyring.move(batch, key, "revoked")
        scheduler.keyring.note("key_revoked", key, call.caller.actor, force=request.force)
        scheduler.vault.forget()
        return KeyChange(
            key_id=key.id, state=key.state, message=message, request_id=call.request_id
        )

    return await scheduler.commit(call, change)


@handles(BootstrapKey)
async def bootstrap(scheduler: Scheduler, call: Call, request: BootstrapKey) -> KeyChange:
    def change(batch: Batch) -> KeyChange:
        if active := scheduler.keyring.having("active"):
            remedy = "Replace it with: orchestrator secret key rotate"
            _refuse(f"key {active.id} is active already", remedy)
        key = scheduler.keyring.add(batch, call.caller.actor)
        scheduler.keyring.note("key_bootstrapped", key, call.caller.actor)
        call.subject.target_id = key.id
        message = f"Key {key.id} is active."
        if stores := _left_behind(scheduler.vault, key):
            message += f" {len(stores)} store(s) are under another key; move them with: {_RESUME}"
        return KeyChange(
            key_id=key.id, state=key.state, message=message, request_id=call.request_id
        )

    return await scheduler.commit(call, change)


def _left_behind(vault: Vault, active: Key) -> list[Sealed]:
    return [each for each in vault.sealed.values() if each.key_id != active.id]


def _reseal(batch: Batch, vault: Vault, stores: list[Sealed]) -> list[str]:
    """Move stores to the active key, and say of each that could not be moved why not."""
    moved, errors = [], []
    for each in stores:
        try:
            moved.append(vault.seal(each.project, each.store, vault.unseal(each)))
        except OrchestratorError as error:
            errors.append(f"{error.message}. {error.remedy}")
    vault.change(batch, moved, [])
    return errors


def _describe(keyring: Keyring, key: Key) -> KeyInfo:
    return KeyInfo(
        key_id=key.id,
        state=key.state,
        fingerprint=key.fingerprint,
        file_path=str(keyring.file(key.id)),
        created_at=format_time(key.created_at),
        activated_at=format_time(key.created_at),
        rotated_out_at=format_time(key.rotated_out_at),
        retired_at=format_time(key.retired_at),
        revoked_at=format_time(key.revoked_at),
    )


def _find(keyring: Keyring, key_id: str) -> Key:
    if key_id not in keyring.keys:
        remedy = "List them with: orchestrator secret key list"
        raise OrchestratorError(Code.NOT_FOUND, f"key not found: {key_id:.60}", remedy)
    return keyring.keys[key_id]


def _refuse(message: str, remedy: str) -> NoReturn:
    raise OrchestratorError(Code.STALE_STATE, message, remedy)
