"""The broker's entry point. The bus itself knows nothing of the daemon's settings."""

import asyncio

from orchestrator_bus.broker import Broker
from orchestrator_bus.local_role import LocalRole
from orchestrator_core.settings import Settings


async def serve(settings: Settings, stop: asyncio.Event) -> None:
    broker = Broker(settings.data_dir, LocalRole(settings.control_plane_dir, settings.uds_max_role))
    await stop.wait()
    broker.close()
