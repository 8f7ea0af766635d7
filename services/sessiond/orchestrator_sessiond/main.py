"""sessiond's entry point."""

import asyncio
from functools import partial
from pathlib import Path

from orchestrator_bus.link import Link
from orchestrator_core.runtime.service import Service, in_background, load_handlers
from orchestrator_core.settings import Settings
from orchestrator_core.storage.database import Database
from orchestrator_sessiond import removal, review
from orchestrator_sessiond.sessiond import Sessiond

MIGRATIONS = Path(__file__).with_name("migrations")

load_handlers("orchestrator_sessiond")


async def serve(settings: Settings, stop: asyncio.Event) -> None:
    database = Database.open(settings, "sessiond", MIGRATIONS)
    link = Link(settings.data_dir.service_socket, "sessiond", settings.instance)
    sessiond = Sessiond(settings, database, link)
    await sessiond.writer.submit(lambda _: None)  # Load before serving.
    service = Service("sessiond", link, sessiond, sessiond.outbox)
    service.open(partial(review.note_presence, sessiond))
    in_background(removal.finish_purges(sessiond))
    await stop.wait()
    link.close()
