"""`daemon`, `service` and `version`."""

import os
import signal
import sys
import time

import click

from orchestrator_bus import Client, locks
from orchestrator_bus.data_dir import DataDir
from orchestrator_bus.errors import Code, OrchestratorError
from orchestrator_bus.operations.broker import ListServices
from orchestrator_bus.operations.daemon import GetReadiness, SetMaintenance, Subsystem
from orchestrator_bus.version import VERSION
from orchestrator_cli import output
from orchestrator_cli.command import Command, Group, call, output_option, setting

_POLL_SECS = 0.02
_NOT_RUNNING = "orchestratord is not running"


def _client(timeout: float = 5, patience: float = 0) -> Client:
    """One that never starts a daemon."""
    return Client(config=setting("control_plane_config"), timeout=timeout, patience=patience)


@click.group(cls=Group)
def daemon() -> None:
    """Look at the daemon, or stop it."""


@daemon.command()
@click.option("--wait-ready", is_flag=True, help="Wait until every subsystem can serve.")
@click.option(
    "--timeout", type=click.FloatRange(0), default=30, show_default=True, help="For --wait-ready."
)
@output_option()
def status(wait_ready: bool, timeout: float, form: str) -> None:
    """Say whether the daemon is running. Exits 1 if it is not."""
    if wait_ready:
        _wait_ready(timeout, form)
    pid = locks.running_pid(DataDir().pid_file)
    running = pid is not None or _bus_answers()
    how = f"PID {pid}" if pid else "its services were started one by one"
    if not pid and _was_killed():
        how = "its supervisor was killed, and its services are stopping"
    output.show(
        {"running": running, "pid": pid},
        form,
        f"orchestratord is running ({how})" if running else _NOT_RUNNING,
    )
    sys.exit(0 if running else 1)


@daemon.command()
@output_option()
def stop(form: str) -> None:
    """Stop the daemon, and wait until it is gone. Running steps get its --drain-secs."""
    pid_file = DataDir().pid_file
    pid = locks.running_pid(pid_file)
    if pid:
        os.kill(pid, signal.SIGTERM)
        while locks.running_pid(pid_file) == pid:
            time.sleep(_POLL_SECS)
    elif _was_killed():
        while _bus_answers():
            time.sleep(_POLL_SECS)
    elif _bus_answers():
        raise OrchestratorError(
            Code.INVALID_ARGUMENT,
            "the services were not started by orchestratord's supervisor",
            "Stop them with your service manager, such as systemctl or docker compose.",
        )
    message = f"orchestratord stopped (PID {pid})" if pid else _NOT_RUNNING
    output.show({"message": message}, form, message)


@daemon.command(mutates=True)
@click.option(
    "--enable/--disable", "enabled", default=None, required=True, help="Refuse, or accept."
)
@output_option("yaml")
def maintenance(enabled: bool | None, form: str) -> None:
    """Refuse new tasks, or accept them again."""
    if enabled is None:
        raise click.UsageError("Give --enable or --disable.")
    with _client(timeout=60, patience=3) as client:
        request = SetMaintenance(enabled=enabled)
        reply = client.call(
            request, idempotency_key=setting("idempotency_key"), reason=setting("reason")
        )
    output.show(reply, form, reply["message"])


@click.group(cls=Group, aliases={"ls": "list"})
def service() -> None:
    """Look at the daemon's processes."""


@service.command("list")
@output_option("table")
def list_services(form: str) -> None:
    """List the broker and everything that is connected to it."""
    keys = ("name", "instance", "host", "pid", "version", "ready")
    output.show_rows(call(ListServices()), form, {key.upper(): key for key in keys})


@click.command(cls=Command)
@click.option("--json", "as_json", is_flag=True, hidden=True)
@output_option()
def version(as_json: bool, form: str) -> None:
    """Print the version and the commit that it was built from."""
    import json
    from importlib.metadata import distribution

    stamp = json.loads(
        distribution("agent-orchestrator").read_text("extra_metadata/build.json") or ""
    )
    commit = stamp["git_hash"] or "unknown"
    text = f"orchestrator {VERSION} (commit {commit}, built {stamp['build_time']})"
    output.show({"version": VERSION, **stamp}, "json" if as_json else form, text)


def _was_killed() -> bool:
    """A supervisor that stops in good order empties its PID file."""
    pid_file = DataDir().pid_file
    return pid_file.exists() and pid_file.stat().st_size > 0


def _bus_answers() -> bool:
    try:
        with _client() as client:
            return bool(client.call(ListServices()))
    except OrchestratorError:
        return False


def _wait_ready(timeout: float, form: str) -> None:
    give_up = time.monotonic() + timeout
    while True:
        try:
            with _client(timeout=max(give_up - time.monotonic(), 1)) as client:
                subsystems = client.call(GetReadiness())
        except OrchestratorError as error:
            subsystems = [
                Subsystem(name="bus", ready=False, detail=error.message.partition("\n")[0])
            ]
        ready = all(each["ready"] for each in subsystems)
        if ready or time.monotonic() >= give_up:
            break
        time.sleep(_POLL_SECS)
    pid = locks.running_pid(DataDir().pid_file)
    states = (
        f"{each['name']}={'ready' if each['ready'] else 'not ready'} ({each['detail']})"
        for each in subsystems
    )
    verdict = "ready" if ready else f"not ready after {timeout:g} s"
    text = f"orchestratord is {verdict} ({', '.join(states)})"
    running = pid is not None or _bus_answers()
    output.show(
        {"running": running, "pid": pid, "ready": ready, "subsystems": subsystems}, form, text
    )
    sys.exit(0 if ready else 1)
