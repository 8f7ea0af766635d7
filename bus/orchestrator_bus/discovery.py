"""Finding the daemon, and saying exactly what is wrong when it cannot be reached."""

import os
import shlex
from pathlib import Path
from typing import NamedTuple

from orchestrator_bus import sockets
from orchestrator_bus.data_dir import DataDir
from orchestrator_bus.errors import Code, OrchestratorError

SOCKET_VARIABLE = "ORCHESTRATOR_SOCKET"
CONFIG_VARIABLE = "ORCHESTRATOR_CONTROL_PLANE_CONFIG"
TOKEN_VARIABLE = "ORCHESTRATOR_RUN_TOKEN"
CONNECT_ATTEMPTS = 3

_START = "Start it with: orchestratord --foreground --workers 2"


class Address(NamedTuple):
    socket: Path
    chosen: bool  # The user named it, so no daemon is started in its place.


def discover(socket: str | os.PathLike[str] | None = None, config: str | None = None) -> Address:
    """Take the first of: a named socket, a named configuration, the data directory's socket."""
    if socket := socket or os.environ.get(SOCKET_VARIABLE):
        return Address(Path(socket), chosen=True)
    if config := config or os.environ.get(CONFIG_VARIABLE):
        raise _remote_only(config, f"Leave out --control-plane-config and {CONFIG_VARIABLE}.")
    default = DataDir().client_socket
    usual_config = os.path.expanduser("~/.orchestrator/control-plane/config.yaml")
    if os.path.exists(usual_config) and sockets.probe(default):
        raise _remote_only(usual_config, f"To use a local daemon, run it first. {_START}")
    return Address(default, chosen=False)


def explain(address: Address, problem: OSError) -> OrchestratorError:
    path = address.socket
    if isinstance(problem, ConnectionRefusedError):
        message = (
            f"failed to connect to daemon at {path} after {CONNECT_ATTEMPTS} attempts.\n"
            f"The socket exists but nothing is listening at {path} —\n"
            "the daemon that created it exited without cleaning up, which is what a crash or\n"
            "SIGKILL leaves behind."
        )
        remedy = f"{_START}\nOr remove the stale socket: rm {shlex.quote(str(path))}"
    elif isinstance(problem, PermissionError):
        message = f"failed to connect to daemon at {path}: permission denied."
        remedy = "The local socket admits only the user who runs the daemon."
    else:
        message = f"daemon socket not found at {path}. The daemon is not running."
        remedy = _START
    if address.chosen and os.environ.get(SOCKET_VARIABLE):
        remedy += f"\n{SOCKET_VARIABLE} chose this path; unset it to use the default."
    return OrchestratorError(Code.NOT_CONNECTED, message, remedy)


def _remote_only(config: str, remedy: str) -> OrchestratorError:
    return OrchestratorError(
        Code.NOT_CONNECTED,
        f"{config} asks for a TCP connection, and this version has only the local socket.",
        remedy,
    )
