"""How `orchestratord` was started, as each service needs to know it."""

from dataclasses import dataclass
from pathlib import Path

from orchestrator_bus.access import Access
from orchestrator_bus.data_dir import DataDir


@dataclass(frozen=True, kw_only=True)
class Settings:
    data_dir: DataDir
    control_plane_dir: Path
    uds_max_role: Access
    database_url: str | None  # None gives each service a SQLite file.
    workers: int
    slots: int
    drain_secs: float
    lease_secs: float
    stall_timeout_mins: float
    event_retention_days: int  # 0 keeps them for ever, as for logs and tasks.
    log_retention_days: int
    task_retention_days: int
    event_cleanup_interval_secs: int
    event_archive_enabled: bool
    event_archive_dir: Path
    log_level: str
    log_format: str
    on_demand: bool = False
    instance: str = ""  # This process: a service's name, or a worker's.
