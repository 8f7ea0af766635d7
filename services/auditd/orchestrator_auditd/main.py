"""auditd's entry point."""

import asyncio
from pathlib import Path

from orchestrator_auditd import queries  # noqa: F401  Importing registers its handlers.
from orchestrator_auditd.copier import OUTBOXES, Copier
from orchestrator_bus.link import Link
from orchestrator_core.runtime.service import Service, in_background
from orchestrator_core.settings import Settings
from orchestrator_core.storage.database import Database

MIGRATIONS = Path(__file__).with_name("migrations")


async def serve(settings: Settings, stop: asyncio.Event) -> None:
    link = Link(settings.data_dir.service_socket, "auditd", settings.instance)
    copier = Copier(Database.open(settings, "auditd", MIGRATIONS), link)
    Service("auditd", link, copier).open(lambda _presence: None)
    for source in OUTBOXES:
        in_background(copier.follow(source))
    await stop.wait()
    link.close()
