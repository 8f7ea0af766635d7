"""The parts of the scheduler, as its handlers are given them."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import TypeVar

from sqlalchemy import Connection

from orchestrator_bus.errors import OrchestratorError
from orchestrator_bus.link import Link
from orchestrator_core import private_files
from orchestrator_core.runtime.call import Call
from orchestrator_core.runtime.notices import Notices
from orchestrator_core.runtime.outbox import Outbox
from orchestrator_core.schemas.checker import Checker
from orchestrator_core.settings import Settings
from orchestrator_core.storage.database import Database
from orchestrator_core.storage.writer import Batch, Writer
from orchestrator_scheduler import tables
from orchestrator_scheduler.attention.inbox import Inbox
from orchestrator_scheduler.budgets.books import Books
from orchestrator_scheduler.command_runner import CommandRunner
from orchestrator_scheduler.metrics.projector import Projector
from orchestrator_scheduler.metrics.samples import Samples
from orchestrator_scheduler.resources.catalog import Catalog
from orchestrator_scheduler.resources.file_sharing import FileSharing
from orchestrator_scheduler.secrets.keyring import Keyring
from orchestrator_scheduler.secrets.vault import Vault
from orchestrator_scheduler.subjects import IDENTIFIERS, LOCATORS, Locator
from orchestrator_scheduler.tasks.board import Board
from orchestrator_scheduler.tasks.log_files import LogFiles
from orchestrator_scheduler.workers.dispatch import Dispatcher
from orchestrator_scheduler.workers.fleet import Fleet

T = TypeVar("T")


class Scheduler:
    def __init__(self, settings: Settings, database: Database, link: Link) -> None:
        self.settings = settings
        self.database = database
        self.link = link
        self.writer = Writer(database, self)
        hash_key = private_files.key_at(settings.data_dir.secrets / "audit.key")
        self.outbox = Outbox(
            tables.outbox,
            database,
            self.writer,
            self._locate,
            hash_key,
            is_enforced=self._is_enforced,
        )
        self.notices = Notices()
        self.log_files = LogFiles(settings.data_dir.logs)
        self.keyring = Keyring(database, settings.data_dir.secrets / "keys")
        self.vault = Vault(database, self.keyring)
        self.catalog = Catalog(database, self.vault, FileSharing(settings.data_dir))
        self.fleet = Fleet(link)
        self.dispatcher = Dispatcher(database, self.catalog, self.fleet)
        self.inbox = Inbox(
            database, self.writer, self.notices, self.catalog, self.dispatcher.roster
        )
        self.books = Books(self.writer, self.catalog, self.dispatcher.roster, self.inbox.feed)
        self.board = Board(
            database,
            self.writer,
            self.dispatcher,
            self.catalog,
            self.notices,
            self.inbox,
            self.books,
        )
        self.projector = Projector(database, self.writer)
        self.samples = Samples(self.writer, self.catalog)
        self.checker = Checker()
        self.commands = CommandRunner(link, self.fleet, self.catalog, settings.data_dir.path)
        # Held from checking a change to custom resources, through its hooks, to its commit.
        self.custom_lock = asyncio.Lock()
        self.writer.post(self.keyring.begin)

    def load(self, connection: Connection) -> None:
        self.vault.load(connection)
        self.catalog.load(connection)
        self.board.load(connection)

    def save(self, batch: Batch) -> None:
        self.board.save(batch)
        self.keyring.save(batch)

    def look(self, at: Callable[[Batch], T]) -> Awaitable[T]:
        """Read memory. It goes through the writer, which knows when memory can be trusted."""
        return self.writer.submit(at)

    def commit(self, call: Call, change: Callable[[Batch], T]) -> Awaitable[T]:
        return self.outbox.commit(call, change)

    def excuse_caller(self, call: Call, awaited: str | None = None) -> None:
        """A step that waits for another task must not keep it from a slot, or from its seat."""
        run_id = call.caller.actor.removeprefix("run:")
        host = self.fleet.holder(run_id) if call.caller.project else None
        if host and host.id != awaited:
            self.fleet.excuse(run_id)
            if guest := self.board.tasks.get(awaited or ""):
                self.dispatcher.seats.lend(host, run_id, guest)
                self.books.lend(host, run_id)
            self.writer.wake()

    async def _locate(self, call: Call) -> None:
        await self._find_subject(call)
        if call.reason:
            project, text = call.subject.project, call.reason
            call.reason = await self.look(lambda _: self.catalog.mask(project, text))

    async def _find_subject(self, call: Call) -> None:
        request, target = call.request, call.request.declaration.target
        with suppress(OrchestratorError):
            if call.is_valid and (identifier := IDENTIFIERS.get(type(request))):
                await identifier(self, call, request)
                return
            for field in [target] if target else LOCATORS:
                if field in LOCATORS and (given := getattr(request, field, None)):
                    call.subject.target_type, call.subject.target_id = field, given
                    await self.look(partial(_run_locator, LOCATORS[field], call, given))
                    return

    async def _is_enforced(self, project: str) -> bool:
        policy = await self.look(lambda _: self.catalog.policy(project))
        return policy.action_audit_mode == "enforced"


def _run_locator(locator: Locator, call: Call, given: str, batch: Batch) -> None:
    locator(batch.connection, call, given)
