"""`secret key`."""

import sys

import click

from orchestrator_bus.operations.secrets import (
    BootstrapKey,
    GetKeys,
    ListKeyEvents,
    RevokeKey,
    RotateKey,
)
from orchestrator_cli import output
from orchestrator_cli.command import Group, call, output_option

_KEYS: output.Columns = {
    "KEY": "key_id",
    "STATE": "state",
    "FINGERPRINT": "fingerprint",
    "CREATED": "created_at",
}
_EVENTS: output.Columns = {
    "TIME": "created_at",
    "EVENT": "event_kind",
    "KEY": "key_id",
    "ACTOR": "actor",
    "DETAIL": "detail_json",
}


@click.group(cls=Group)
def secret() -> None:
    """Look after the encryption of SecretStores."""


@secret.group(cls=Group, aliases={"ls": "list"})
def key() -> None:
    """Manage the keys that encrypt SecretStores."""


@key.command()
@output_option("yaml")
def status(form: str) -> None:
    """Show the active key, all others, and whatever keeps a secret from being read."""
    reply = call(GetKeys())
    output.show(
        reply, form, "\n".join([output.table(reply["all_keys"], _KEYS), *reply["problems"]])
    )


@key.command("list")
@output_option("table")
def list_keys(form: str) -> None:
    """List the keys, oldest first."""
    keys = call(GetKeys())["all_keys"]
    output.show({"keys": keys}, form, output.table(keys, _KEYS))


@key.command(mutates=True)
@click.option("--resume", is_flag=True, help="Make no key; move what is under an earlier one.")
@output_option("yaml")
def rotate(resume: bool, form: str) -> None:
    """Make a new key, encrypt every SecretStore with it, and retire the old one."""
    reply = call(RotateKey(resume=resume))
    output.show(reply, form, reply["message"])
    for error in reply["errors"]:
        output.note(f"Error: [secret_unreadable] {error}")
    sys.exit(1 if reply["errors"] else 0)


@key.command(mutates=True)
@click.argument("key_id")
@click.option("-f", "--force", is_flag=True, help="Even if it is active, or protects a store.")
@output_option("yaml")
def revoke(key_id: str, force: bool, form: str) -> None:
    """Stop using a key for good. Its file is kept."""
    reply = call(RevokeKey(secret_key=key_id, force=force))
    output.show(reply, form, reply["message"])


@key.command(mutates=True)
@output_option("yaml")
def bootstrap(form: str) -> None:
    """Make an active key when there is none."""
    reply = call(BootstrapKey())
    output.show(reply, form, reply["message"])


@key.command()
@click.option(
    "-n",
    "--limit",
    type=click.IntRange(1, 10_000),
    default=50,
    help="At most this many.",
    show_default=True,
)
@click.option("--key-id", help="Only this key's.")
@output_option("table")
def history(limit: int, key_id: str | None, form: str) -> None:
    """List what happened to the keys, newest first."""
    events = call(ListKeyEvents(key_id=key_id, limit=limit))
    output.show({"events": events}, form, output.table(events, _EVENTS))
