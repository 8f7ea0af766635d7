"""Operations on the install as a whole."""

import asyncio
from contextlib import suppress

from orchestrator_bus.errors import OrchestratorError
from orchestrator_bus.operations.audit import OutboxPage, ReadOutbox
from orchestrator_bus.operations.broker import ListServices, Ping
from orchestrator_bus.operations.daemon import GetReadiness, Message, SetMaintenance, Subsystem
from orchestrator_core.runtime.call import Call
from orchestrator_core.runtime.service import handles
from orchestrator_core.storage.writer import Batch
from orchestrator_scheduler import counters
from orchestrator_scheduler.scheduler import Scheduler
from orchestrator_scheduler.secrets.keyring import Keyring

_IDLE_SECS = 10


@handles(GetReadiness)
async def readiness(scheduler: Scheduler, call: Call, request: GetReadiness) -> list[Subsystem]:
    applied, known = await scheduler.database.read(scheduler.database.migration_counts)
    connected = {each["name"] for each in await scheduler.link.call(ListServices())}
    started, wanted = len(scheduler.fleet.online()), scheduler.settings.workers
    return [
        Subsystem(name="migrations", ready=applied == known, detail=f"{applied}/{known}"),
        await scheduler.look(lambda _: _keyring(scheduler.keyring)),
        _service("audit", "auditd", connected),
        _service("sessions", "sessiond", connected),
        Subsystem(name="workers", ready=started >= wanted, detail=f"{started}/{wanted} started"),
    ]


def _service(name: str, service: str, connected: set[str]) -> Subsystem:
    is_there = service in connected
    return Subsystem(name=name, ready=is_there, detail="connected" if is_there else f"no {service}")


def _keyring(keyring: Keyring) -> Subsystem:
    try:
        keyring.material(key := keyring.active())
    except OrchestratorError as error:
        return Subsystem(name="keyring", ready=False, detail=error.message)
    return Subsystem(name="keyring", ready=True, detail=f"active key {key.id}")


@handles(SetMaintenance)
async def set_maintenance(scheduler: Scheduler, call: Call, request: SetMaintenance) -> Message:
    def change(batch: Batch) -> Message:
        counters.write(batch.connection, "maintenance", int(request.enabled))
        state = "enabled: new tasks are refused" if request.enabled else "disabled"
        return Message(message=f"Maintenance mode {state}", request_id=call.request_id)

    return await scheduler.commit(call, change)


@handles(ReadOutbox)
async def read_outbox(scheduler: Scheduler, call: Call, request: ReadOutbox) -> OutboxPage:
    return await scheduler.outbox.read(request.cursor, request.wait_secs)


async def stop_when_idle(scheduler: Scheduler, stop: asyncio.Event) -> None:
    """End a daemon that was started on demand, soon after its last client and task."""
    while True:
        await asyncio.sleep(1)
        with suppress(OrchestratorError, TimeoutError):
            if await scheduler.link.call(Ping()) >= _IDLE_SECS and not scheduler.board.tasks:
                stop.set()
