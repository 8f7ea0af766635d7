"""A worker's entry point."""

import asyncio

from orchestrator_bus import locks
from orchestrator_bus.errors import Code, OrchestratorError
from orchestrator_bus.link import Link
from orchestrator_core.runtime.service import Service, in_background, load_handlers
from orchestrator_core.settings import Settings
from orchestrator_worker import processes
from orchestrator_worker.home import Home
from orchestrator_worker.relay import Relay
from orchestrator_worker.sandbox import aftermath
from orchestrator_worker.slot import GRACE_SECS
from orchestrator_worker.slots import Slots
from orchestrator_worker.worker import Worker

load_handlers("orchestrator_worker")


async def serve(settings: Settings, stop: asyncio.Event) -> None:
    home = Home(settings.data_dir, settings.instance)
    slots = Slots(_succeed_predecessor(settings, home))
    aftermath.settle_leftovers(home)
    home.create()
    processes.adopt_orphans()
    link = Link(settings.data_dir.worker_socket, "worker", settings.instance)
    worker = Worker(settings, link, home, slots)
    Service("worker", link, worker).open(worker.note_presence)
    relay = Relay(home.relay_socket, link, worker.token_holder)
    in_background(worker.keep_beating())
    await stop.wait()
    await worker.drain()
    slots.close()
    relay.close()
    link.close()


def _succeed_predecessor(settings: Settings, home: Home) -> int:
    """Our first heartbeat declares the last incarnation's runs dead, so see that they are."""
    path = settings.data_dir.lock_file(f"{settings.instance}.slots")
    lock = locks.acquire(path, patience=2 * GRACE_SECS)
    if lock is None:
        raise OrchestratorError(
            Code.RESOURCE_IN_USE,
            f"a slot of an earlier worker {settings.instance} is still alive",
            f"Find the process that holds {path}, and end it.",
        )
    processes.kill_marked(home.mark)
    return lock
