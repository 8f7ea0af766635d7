"""Starting the supervisor, in the foreground or the background."""

import os
import sys
import time
from contextlib import suppress

import click

from orchestrator_bus import Client, locks, sockets
from orchestrator_bus.errors import Code, OrchestratorError
from orchestrator_bus.operations.daemon import GetReadiness
from orchestrator_core.settings import Settings
from orchestrator_supervisor import logs
from orchestrator_supervisor.supervisor import Supervisor

_READY_SECS = 60
_HANDOVER_SECS = 30


def start(settings: Settings, *, foreground: bool) -> int:
    pid_lock = _claim(settings)
    if pid_lock is None:
        return 0
    data_dir = settings.data_dir
    if settings.on_demand:
        data_dir.on_demand_marker.touch()
    else:
        data_dir.on_demand_marker.unlink(missing_ok=True)
    if foreground:
        return _supervise(settings, pid_lock)
    log_file = os.open(data_dir.log_file, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
    log_start = os.lseek(log_file, 0, os.SEEK_END)
    if pid := os.fork():
        os.close(pid_lock)
        _await_ready(settings, pid, log_start)
        click.echo(f"orchestratord started (pid {pid}); its log is {data_dir.log_file}")
        return 0
    os.setsid()
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(log_file, 1)
    os.dup2(log_file, 2)
    # A pipe that we were handed would keep its reader waiting for as long as we live.
    os.closerange(3, pid_lock)
    os.closerange(pid_lock + 1, os.sysconf("SC_OPEN_MAX"))
    sys.exit(_supervise(settings, pid_lock))


def forget_killed_supervisor(settings: Settings) -> None:
    """Its PID would make services that were started one by one look like its leftovers."""
    pid_file = settings.data_dir.pid_file
    if pid_file.exists() and (pid_lock := locks.acquire(pid_file, patience=0)):
        os.ftruncate(pid_lock, 0)
        os.close(pid_lock)


def _claim(settings: Settings) -> int | None:
    """Lock the PID file. None if the daemon is wanted on demand and another already serves."""
    data_dir = settings.data_dir
    give_up = time.monotonic() + _HANDOVER_SECS
    while (pid_lock := locks.acquire(data_dir.pid_file, patience=0.2)) is None:
        if settings.on_demand and not sockets.probe(data_dir.client_socket):
            return None
        if not settings.on_demand or time.monotonic() > give_up:
            raise OrchestratorError(
                Code.RESOURCE_IN_USE,
                f"orchestratord is already running (pid {locks.running_pid(data_dir.pid_file)})",
                "Stop it with: orchestrator daemon stop",
            )
    # A PID that is still in the file was killed, and its services may be draining.
    was_killed = os.fstat(pid_lock).st_size > 0
    os.ftruncate(pid_lock, 0)
    broker_lock = locks.acquire(data_dir.lock_file("broker"), patience=_HANDOVER_SECS * was_killed)
    if broker_lock is None:
        raise OrchestratorError(
            Code.RESOURCE_IN_USE,
            f"a broker is already running on {data_dir.path}",
            "Stop the services that were started one by one, or use another data directory.",
        )
    os.close(broker_lock)
    return pid_lock


def _supervise(settings: Settings, pid_lock: int) -> int:
    os.chdir("/")
    logs.configure(settings)
    supervisor = Supervisor(settings, pid_lock)
    os.pwrite(pid_lock, f"{os.getpid()}\n".encode(), 0)
    exit_code = supervisor.run()
    os.ftruncate(pid_lock, 0)  # Removing the file would let two daemons lock two different files.
    return exit_code


def _await_ready(settings: Settings, pid: int, log_start: int) -> None:
    data_dir = settings.data_dir
    give_up = time.monotonic() + _READY_SECS
    with Client(data_dir.client_socket, timeout=5, patience=0) as client:
        while not os.waitpid(pid, os.WNOHANG)[0] and time.monotonic() < give_up:
            with suppress(OrchestratorError):
                is_bound = not sockets.probe(data_dir.client_socket)
                # A daemon with no usable key still serves, if only to be given one.
                states = client.call(GetReadiness()) if is_bound else []
                if states and all(each["ready"] or each["name"] == "keyring" for each in states):
                    return
            time.sleep(0.02)
    with open(data_dir.log_file, errors="replace") as log_file:
        log_file.seek(log_start)
        lines = log_file.read().splitlines()
    told = [line for line in lines if "service_cannot_start" in line] or lines[-20:]
    raise OrchestratorError(
        Code.SERVICE_UNAVAILABLE,
        "\n".join(["orchestratord did not become ready:", *told]),
        f"The whole log is in {data_dir.log_file}.",
    )
