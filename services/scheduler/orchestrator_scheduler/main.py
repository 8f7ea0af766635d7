"""The scheduler's entry point."""

import asyncio
from pathlib import Path

from orchestrator_bus.link import Link
from orchestrator_core.runtime.service import Service, in_background, load_handlers
from orchestrator_core.settings import Settings
from orchestrator_core.storage.database import Database
from orchestrator_scheduler import daemon
from orchestrator_scheduler.history import trace
from orchestrator_scheduler.scheduler import Scheduler
from orchestrator_scheduler.tasks import errands, sent_events
from orchestrator_scheduler.upkeep import sweep
from orchestrator_scheduler.workers import leases

MIGRATIONS = Path(__file__).with_name("migrations")

load_handlers("orchestrator_scheduler")


async def serve(settings: Settings, stop: asyncio.Event) -> None:
    database = Database.open(settings, "scheduler", MIGRATIONS)
    link = Link(settings.data_dir.service_socket, "scheduler", settings.instance)
    scheduler = Scheduler(settings, database, link)
    await scheduler.look(lambda batch: trace.note_restart(scheduler, batch))  # It loads first.
    Service("scheduler", link, scheduler, scheduler.outbox).open(scheduler.fleet.note_presence)
    in_background(leases.keep(scheduler))
    in_background(errands.serve(scheduler))
    in_background(scheduler.projector.keep())
    in_background(scheduler.dispatcher.reviews.keep_sending(link))
    for sender in sent_events.SENDERS:
        in_background(sent_events.follow(scheduler, sender))
    swept = asyncio.Event()
    in_background(sweep.keep(scheduler, swept))
    if settings.on_demand:
        in_background(_stop_when_done(scheduler, swept, stop))
    await stop.wait()
    link.close()


async def _stop_when_done(scheduler: Scheduler, swept: asyncio.Event, stop: asyncio.Event) -> None:
    await swept.wait()  # Or a sweep that takes longer than the user's commands would never end.
    await daemon.stop_when_idle(scheduler, stop)
