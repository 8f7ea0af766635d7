"""`agent session attach --interactive`: this terminal, joined to a session's."""

import os
import select
import signal
import sys
import threading
import time
from contextlib import suppress
from typing import Any

import click

from orchestrator_bus import Client, Code, OrchestratorError
from orchestrator_bus.operation import Operation
from orchestrator_bus.operations.sessions import (
    CHUNK_BYTES,
    LAST_OFFSET,
    MOST_INPUT_BYTES,
    AttachWriter,
    DetachWriter,
    GetSession,
    ReadTranscript,
    RenewLease,
    SendInput,
)
from orchestrator_cli import output
from orchestrator_cli.command import call, connect, setting
from orchestrator_cli.raw_terminal import RawTerminal

_LIVE = ("detached", "active")
_RELEASE_KEY = b"\x1d"  # Ctrl-]
_HEARTBEAT_SECS = 10
_PATIENCE_SECS = 15  # For a service to restart. The lease outlasts it.
_LAST_OUTPUT_SECS = 7  # A session that is being closed is over by then.


def take_over(request: AttachWriter) -> None:
    if not sys.stdin.isatty():
        raise click.UsageError("--interactive needs a terminal. In a script, use `send-input`.")
    client, session = connect(), request.session
    size = client.call(ReadTranscript(session=session, cursor=LAST_OFFSET))["size"]
    for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT):
        signal.signal(number, lambda number, _: sys.exit(128 + number))
    token = call(request)["fencing_token"] or 0
    lease: dict[str, Any] = {**vars(request), "fencing_token": token}
    patience, client.patience = client.patience, _PATIENCE_SECS
    try:
        output.note(f"Attached to session {session}. Ctrl-] releases it.")
        with RawTerminal() as terminal:
            screen = _Screen(terminal, session, size)
            is_released = _type(client, lease, terminal, screen)
    finally:
        client.patience = patience
        with suppress(OrchestratorError):  # The lease has ended already, or soon will.
            client.call(DetachWriter(**lease))
    if is_released:
        output.note(f"\nReleased session {session}, which goes on.")
    else:
        ended = client.call(GetSession(session=session))
        code = "" if ended["exit_code"] is None else f" with exit code {ended['exit_code']}"
        output.note(f"\nSession {session} is {ended['state']}{code}.")


class _Screen(threading.Thread):
    """Shows the transcript, from a little before its end. `over` is readable once it stops."""

    def __init__(self, terminal: RawTerminal, session: str, size: int) -> None:
        super().__init__(daemon=True)
        self.over, self._going = os.pipe()
        self.error: Exception | None = None
        self._client = Client(config=setting("control_plane_config"))
        start = max(size - CHUNK_BYTES, 0)
        self._request = ReadTranscript(session=session, cursor=start, follow=True)
        self._terminal = terminal
        self._size = size
        self.start()

    def run(self) -> None:
        try:
            for page in self._client.stream(self._request):
                is_old = page["cursor"] - len(page["data"]) < self._size
                self._terminal.show(page["data"], is_old=is_old)
        except (OrchestratorError, OSError) as error:
            self.error = error
        finally:
            os.close(self._going)


def _type(client: Client, lease: dict[str, Any], terminal: RawTerminal, screen: _Screen) -> bool:
    """True if the person released the session, and False if it ended."""
    beat_at = time.monotonic() + _HEARTBEAT_SECS

    def attempt(request: Operation[Any]) -> None:
        try:
            client.call(request)
        except OrchestratorError as error:
            if error.code == Code.SIDE_EFFECT_UNAVAILABLE:
                terminal.show(f"\n[{error.message}]\n".encode())
            elif client.call(GetSession(session=lease["session"]))["state"] in _LIVE:
                raise
            else:
                screen.join(_LAST_OUTPUT_SECS)

    while True:
        wait_secs = max(beat_at - time.monotonic(), 0)
        ready = select.select([terminal.keyboard, screen.over], [], [], wait_secs)[0]
        if screen.over in ready:
            if screen.error:
                raise screen.error
            return False
        if ready:  # What is typed while a request is under way goes with the next.
            typed = os.read(terminal.keyboard, MOST_INPUT_BYTES)
            keys, release, _ = typed.partition(_RELEASE_KEY)
            if keys:
                attempt(SendInput(**lease, data=keys, is_keystrokes=True))
            if release or not typed:
                return True
        if time.monotonic() >= beat_at:
            beat_at = time.monotonic() + _HEARTBEAT_SECS
            attempt(RenewLease(**lease))
