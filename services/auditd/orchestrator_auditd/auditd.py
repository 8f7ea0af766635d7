"""The parts of auditd, as its handlers are given them."""

from typing import NamedTuple

from orchestrator_auditd.copier import Copier
from orchestrator_bus.data_dir import DataDir
from orchestrator_core.runtime.reads import Reads
from orchestrator_core.storage.database import Database


class Auditd(NamedTuple):
    data_dir: DataDir
    database: Database
    copier: Copier
    reads: Reads
