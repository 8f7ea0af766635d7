"""`debug sandbox-probe`: small programs that each run into one limit of a sandbox."""

import errno
import os
import socket
import sys
import time
from contextlib import ExitStack
from pathlib import Path
from typing import NoReturn

import click

from orchestrator_bus.operations.sandbox import PROXY_VARIABLE
from orchestrator_cli.command import Group

_POSITIVE = click.IntRange(min=1)
_host_option = click.option("--host", required=True, help="A name or an address.")
_PORT = click.IntRange(1, 65535)


@click.group("sandbox-probe", cls=Group)
def sandbox_probe() -> None:
    """Try one thing that a sandbox may forbid. Run it as a step's command; it needs no daemon."""


@sandbox_probe.command("write-file")
@click.option("--path", required=True, type=Path, metavar="PATH", help="The file to write.")
@click.option("--contents", default="probe", show_default=True, help="What to write.")
def write_file(path: Path, contents: str) -> None:
    """Write a file."""
    try:
        path.write_bytes(os.fsencode(contents))
    except OSError as error:
        if error.errno != errno.EROFS:
            raise
        _fail("write=denied reason_code=file_write_denied", error)
    click.echo(f"Wrote {click.format_filename(path)}")


@sandbox_probe.command("open-files")
@click.option("--count", type=_POSITIVE, default=256, show_default=True, help="How many.")
def open_files(count: int) -> None:
    """Hold many files open at once."""
    try:
        with ExitStack() as files:
            for _ in range(count):
                files.callback(os.close, os.open(os.devnull, os.O_RDONLY))
    except OSError as error:
        _exceeded("open_files", error)
    click.echo(f"Opened {count} files")


@sandbox_probe.command("cpu-burn")
@click.option("--secs", type=click.FloatRange(min=0), help="Stop after this much CPU time.")
def cpu_burn(secs: float | None) -> None:
    """Use the processor until something ends this command."""
    while secs is None or time.process_time() < secs:
        sum(range(100_000))
    click.echo(f"Used {secs:g} s of CPU time")


@sandbox_probe.command("alloc-memory")
@click.option("--total-mb", type=_POSITIVE, default=256, show_default=True, help="In all.")
@click.option("--chunk-mb", type=_POSITIVE, default=8, show_default=True, help="At a time.")
def alloc_memory(total_mb: int, chunk_mb: int) -> None:
    """Fill memory."""
    chunks = []
    try:
        for filled in range(0, total_mb, chunk_mb):
            chunks.append(b"x" * (min(chunk_mb, total_mb - filled) << 20))
    except MemoryError:
        chunks.clear()
        _exceeded("memory", "out of memory")
    click.echo(f"Allocated {total_mb} MiB")


@sandbox_probe.command("spawn-children")
@click.option("--count", type=_POSITIVE, default=64, show_default=True, help="How many.")
@click.option(
    "--sleep-secs", type=click.IntRange(min=0), default=60, show_default=True, help="For how long."
)
def spawn_children(count: int, sleep_secs: int) -> None:
    """Start processes that sleep, and wait for them."""
    import subprocess

    with ExitStack() as children:
        try:
            started = []
            for _ in range(count):
                started.append(children.enter_context(subprocess.Popen(["sleep", f"{sleep_secs}"])))
                children.callback(started[-1].kill)
        except BlockingIOError as error:
            _exceeded("processes", error)
        for child in started:
            child.wait()
    click.echo(f"Ran {count} processes")


@sandbox_probe.command("dns-resolve")
@_host_option
@click.option("--port", type=_PORT, default=443, show_default=True, help="The service's port.")
def dns_resolve(host: str, port: int) -> None:
    """Look a name up. Under an allowlist this fails for any name, since the proxy looks them up."""
    try:
        found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError) as error:
        _blocked("network_blocked", host, error)
    click.echo(f"Resolved {host}: {', '.join(str(each[4][0]) for each in found)}")


@sandbox_probe.command("tcp-connect")
@_host_option
@click.option("--port", type=_PORT, required=True, help="The port.")
@click.option("--timeout-secs", type=_POSITIVE, default=3, show_default=True, help="Then give up.")
def tcp_connect(host: str, port: int, timeout_secs: int) -> None:
    """Open a connection. Under an allowlist it goes through the sandbox's proxy."""
    host = host.strip("[]")
    target = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
    proxy, _, proxy_port = os.environ.get(PROXY_VARIABLE, "").partition(":")
    try:
        address = (proxy, int(proxy_port)) if proxy else (host, port)
        with socket.create_connection(address, timeout_secs) as connection:
            if proxy:
                connection.sendall(f"CONNECT {target} HTTP/1.1\r\n\r\n".encode())
                status = connection.makefile("rb").readline().decode().strip()
                if " 403 " in status:
                    _blocked("network_allowlist_blocked", target, status)
                if " 200 " not in status:
                    raise click.ClickException(f"{target} is allowed, but answers no connection")
    except (OSError, UnicodeError) as error:
        _blocked("network_blocked", target, error)
    click.echo(f"Connected to {target}")


def _exceeded(resource: str, error: object) -> NoReturn:
    _fail(f"resource={resource} reason_code={resource}_limit_exceeded", error)


def _blocked(reason: str, target: str, error: object) -> NoReturn:
    _fail(f"network=blocked reason_code={reason} target={target}", error)


def _fail(finding: str, error: object) -> NoReturn:
    """The worker reads this line."""
    click.echo(f"SANDBOX_PROBE {finding} ({error})", err=True)
    sys.exit(1)
