"""Where an install keeps its files."""

import os
import stat
from pathlib import Path

DATA_DIR_VARIABLE = "ORCHESTRATORD_DATA_DIR"


class DataDir:
    def __init__(self, path: str | os.PathLike[str] | None = None) -> None:
        chosen = path or os.environ.get(DATA_DIR_VARIABLE) or "~/.orchestratord"
        self.path = Path(os.path.abspath(os.path.expanduser(chosen)))
        self.client_socket = self.path / "orchestrator.sock"
        self.pid_file = self.path / "orchestratord.pid"
        self.log_file = self.path / "orchestratord.log"
        self.on_demand_marker = self.path / "on-demand"
        self.control_plane = self.path / "control-plane"
        self.databases = self.path / "db"
        self.logs = self.path / "logs"
        self.secrets = self.path / "secrets"
        self.stores = self.path / "stores"  # The file provider's root, unless a store names one.
        self.plugin_policy = self.path / "plugin-policy.yaml"
        self.private = self.path / "run"  # Locks, spools, and the sockets that are not for clients.
        self.service_socket = self.private / "services.sock"
        self.worker_socket = self.private / "workers.sock"

    def create(self) -> None:
        self.path.mkdir(parents=True, exist_ok=True)
        # A directory that everyone shares, such as /tmp, is not ours to close.
        if not self.path.stat().st_mode & stat.S_ISVTX:
            self.path.chmod(0o700)
        for directory in (self.databases, self.logs, self.private):
            directory.mkdir(mode=0o700, exist_ok=True)

    def lock_file(self, instance: str) -> Path:
        return self.private / f"{instance}.lock"
