"""The parts of sessiond, as its handlers are given them."""

from orchestrator_bus.link import Link
from orchestrator_bus.operations.terminals import AskForReport
from orchestrator_core import private_files
from orchestrator_core.settings import Settings
from orchestrator_core.storage.database import Database
from orchestrator_sessiond.audit import SessionOutbox
from orchestrator_sessiond.lifecycle import Session
from orchestrator_sessiond.policy import Policy
from orchestrator_sessiond.registry import Registry
from orchestrator_sessiond.streams import Streams


class Sessiond:
    def __init__(self, settings: Settings, database: Database, link: Link) -> None:
        self.data_dir = settings.data_dir
        self.database = database
        self.link = link
        self.registry = Registry(database)
        self.writer = self.registry.writer
        self.policy = Policy(link)
        self.streams = Streams()
        hash_key = private_files.key_at(settings.data_dir.secrets / "session-audit.key")
        self.outbox = SessionOutbox(database, self.registry, self.policy, hash_key)

    def prompt_worker(self, session: Session) -> None:
        """If this is lost, one of us has reconnected, and then the worker reports unasked."""
        self.link.tell(AskForReport(run=session.run_id), to=session.worker)
