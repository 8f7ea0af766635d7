"""Removing the entries of a project that is being deleted."""

import asyncio
import shutil

from orchestrator_bus.errors import OrchestratorError
from orchestrator_core.manifests.stores import WorkflowStore
from orchestrator_core.runtime.call import Call
from orchestrator_scheduler.scheduler import Scheduler
from orchestrator_scheduler.stores.commands import CommandProvider
from orchestrator_scheduler.stores.files import FileProvider
from orchestrator_scheduler.stores.store import Store


async def clear_outside(scheduler: Scheduler, call: Call, project: str) -> None:
    """Do this first: while the project exists, a deletion that was cut short can be repeated."""
    try:
        stores = await scheduler.look(
            lambda _: [
                Store(scheduler, project, name, call)
                for name in scheduler.catalog.specs(project, WorkflowStore)
            ]
        )
        # Commands go first, since they are the likelier to fail.
        for store in sorted(stores, key=lambda each: each.spec.provider == "file"):
            if isinstance(store.provider, CommandProvider | FileProvider):
                await store.provider.clear()
    except OrchestratorError as error:
        error.remedy += (
            "\nTo leave a store's entries where they are, delete its WorkflowStore first."
        )
        raise


async def remove_directory(scheduler: Scheduler, project: str) -> None:
    """It may hold the files of stores that are no longer declared."""
    directory = scheduler.settings.data_dir.stores / project
    await asyncio.to_thread(shutil.rmtree, directory, ignore_errors=True)
