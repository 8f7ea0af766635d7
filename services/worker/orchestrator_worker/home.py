"""A worker's private directory, and what it adds to the environment of every step."""

import os
import shlex
import shutil
import sys
from pathlib import Path

from orchestrator_bus.data_dir import DataDir
from orchestrator_bus.discovery import SOCKET_VARIABLE, TOKEN_VARIABLE
from orchestrator_worker.processes import MARK_VARIABLE


class Home:
    def __init__(self, data_dir: DataDir, worker: str) -> None:
        self.data_dir = data_dir.path
        self.path = data_dir.private / "workers" / worker
        self.relay_socket = self.path / "relay.sock"
        self.mark = str(self.path)  # On every process of this worker's steps.
        self.tools = os.fsencode(self.path / "bin")
        self._env = {
            SOCKET_VARIABLE.encode(): os.fsencode(self.relay_socket),
            MARK_VARIABLE.encode(): os.fsencode(self.mark),
        }

    def create(self) -> None:
        shutil.rmtree(self.path, ignore_errors=True)
        (self.path / "bin").mkdir(parents=True)
        # Our own bin directory would put our Python ahead of the workspace's.
        command = self.path / "bin" / "orchestrator"
        command.write_text(
            f'#!/bin/sh\nexec {shlex.quote(sys.executable)} -P -m orchestrator_cli "$@"\n'
        )
        command.chmod(0o700)

    def agent_state(self, task: str) -> Path:
        """Where agent programs keep a task's sessions. It outlasts the worker."""
        return self.data_dir / "agents" / task

    def step_env(self, token: str) -> dict[bytes, bytes]:
        return {**self._env, TOKEN_VARIABLE.encode(): token.encode()}
