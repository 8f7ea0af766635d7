"""auditd's entry point."""

import asyncio
from pathlib import Path

from orchestrator_auditd.auditd import Auditd
from orchestrator_auditd.copier import OUTBOXES, Copier
from orchestrator_auditd.recorder import Recorder
from orchestrator_bus.link import Link
from orchestrator_core.runtime.reads import Reads
from orchestrator_core.runtime.service import Service, in_background, load_handlers
from orchestrator_core.settings import Settings
from orchestrator_core.storage.database import Database

MIGRATIONS = Path(__file__).with_name("migrations")

load_handlers("orchestrator_auditd")


async def serve(settings: Settings, stop: asyncio.Event) -> None:
    link = Link(settings.data_dir.service_socket, "auditd", settings.instance)
    database = Database.open(settings, "auditd", MIGRATIONS)
    copier = Copier(database, link)
    recorder = Recorder(copier.writer)
    auditd = Auditd(settings.data_dir, database, copier, Reads(recorder))
    Service("auditd", link, auditd, recorder).open(lambda _presence: None)
    for source in OUTBOXES:
        in_background(copier.follow(source))
    await stop.wait()
    link.close()
