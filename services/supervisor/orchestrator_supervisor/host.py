"""Running one service in this process."""

import asyncio
import gc
import importlib
import os
import signal
import sys
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import structlog
import uvloop

from orchestrator_bus import locks
from orchestrator_bus.errors import Code, OrchestratorError
from orchestrator_core.settings import Settings
from orchestrator_supervisor import logs, retention

Serve = Callable[[Settings, asyncio.Event], Awaitable[None]]

# Each module has `async def serve(settings, stop)`.
ENTRY_POINTS = {
    "broker": "orchestrator_supervisor.broker",
    "scheduler": "orchestrator_scheduler.main",
    "sessiond": "orchestrator_sessiond.main",
    "auditd": "orchestrator_auditd.main",
    "worker": "orchestrator_worker.main",
}

log = structlog.get_logger()


def load(service: str) -> Serve:
    serve: Serve = importlib.import_module(ENTRY_POINTS[service]).serve
    return serve


def run(service: str, settings: Settings, lifeline: int | None = None) -> None:
    """Serve until SIGTERM or SIGINT, or until the pipe `lifeline` has no writer left."""
    logs.configure(settings)
    # Binding a socket takes it over from whoever has it, and two writers would part ways.
    if locks.acquire(settings.data_dir.lock_file(settings.instance), patience=1) is None:
        raise OrchestratorError(
            Code.RESOURCE_IN_USE,
            f"{settings.instance} is already running on {settings.data_dir.path}",
            "Give this worker another --name." if service == "worker" else "Stop that one first.",
        )
    if service == "scheduler" and not settings.on_demand:
        retention.remember(settings)
    serve = load(service)
    gc.set_threshold(50_000)  # With the default, loading a large task is mostly collections.
    # While a thread parses a manifest or writes an archive, the loop waits this long after each
    # of its system calls. The default of 5 ms makes a step take thirty times as long.
    sys.setswitchinterval(0.0001)
    uvloop.run(_serve(serve, settings, lifeline))


async def _serve(serve: Serve, settings: Settings, lifeline: int | None) -> None:
    loop, stop = asyncio.get_running_loop(), asyncio.Event()
    loop.set_default_executor(ThreadPoolExecutor(64))  # For waiting on files, so not one per core.
    loop.set_exception_handler(_log_failure)
    for number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(number, stop.set)
    if lifeline is not None:

        def cut() -> None:
            loop.remove_reader(lifeline)
            stop.set()

        loop.add_reader(lifeline, cut)
    log.info("service_started", pid=os.getpid())
    await serve(settings, stop)
    log.info("service_stopped")


def _log_failure(_loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    log.error("callback_failed", detail=context["message"], exc_info=context.get("exception"))
