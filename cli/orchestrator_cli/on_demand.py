"""Starting a daemon for the length of a job."""

import os
import sys

from orchestrator_bus import locks
from orchestrator_bus.data_dir import DataDir
from orchestrator_bus.discovery import SOCKET_VARIABLE
from orchestrator_bus.errors import Code, OrchestratorError


def start() -> None:
    import subprocess

    data_dir = DataDir()
    if locks.running_pid(data_dir.pid_file) and not data_dir.on_demand_marker.exists():
        return  # The user's own daemon is starting, or restarting its broker.
    command = [sys.executable, "-P", "-m", "orchestrator_supervisor", "--on-demand"]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if done.returncode:
        problem = done.stderr.strip().removeprefix("Error: ")
        raise OrchestratorError(Code.NOT_CONNECTED, f"could not start a daemon: {problem}")


def restart() -> None:
    """Start one only if the last was started on demand too."""
    if DataDir().on_demand_marker.exists():
        start()


def own_path() -> str | None:
    """Our PATH, if the daemon's is only that of whichever command happened to start it."""
    is_ours = SOCKET_VARIABLE not in os.environ and DataDir().on_demand_marker.exists()
    return os.environ.get("PATH") if is_ours else None
