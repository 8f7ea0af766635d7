"""Starting each engine in a directory of its own, and timing workloads on it."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from abc import ABC, abstractmethod
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

WIDTH = 8
# What the workload `rules` adds to the fan-out. Both finalize rules are evaluated for each item.
PER_ITEM = {
    "prehook": {"when": "cycle >= 1 && !qa_file_path.endsWith('.skip.md')"},
    "behavior": {"captures": [{"var": "said", "source": "stdout"}]},
}
FINALIZE_RULES = [
    {"id": "wrong", "when": "said != 'ok' || active_ticket_count > 0", "status": "unresolved"},
    {"id": "right", "when": "said == 'ok' && is_last_cycle", "status": "verified"},
]
TEMPORAL_SETTINGS = [
    "frontend.enableServerVersionCheck=false",
    "system.enableActivityEagerExecution=true",
    "matching.numTaskqueueReadPartitions=1",
    "matching.numTaskqueueWritePartitions=1",
    "history.transferProcessorMaxPollRPS=1000",  # The default of 20 paces every hop.
    "limit.numPendingActivities.error=100000",  # The default of 2,000 fails the fan-out.
]


class Engine(ABC):
    version: str

    def __init__(self, home: Path) -> None:
        self.home = home
        self.processes: list[subprocess.Popen[str]] = []
        # Built from nothing, so that no setting of the caller's points an engine elsewhere.
        self.env = {
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "HOME": str(home),
            "LANG": "C.UTF-8",
            "DO_NOT_TRACK": "1",
            "TEMPORAL_VERSION_CHECK_DISABLED": "1",
        }

    @abstractmethod
    def start(self) -> None:
        """Return once a workflow has run."""

    @abstractmethod
    def time(self, workload: str, n: int) -> float:
        """The seconds that `fanout` or `chain` takes for `n` steps."""

    def spawn(self, *argv: Any, **pipes: Any) -> subprocess.Popen[str]:
        with open(self.home / "log", "a") as log:
            streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log, **pipes}
            process = subprocess.Popen(
                argv, cwd=self.home, env=self.env, text=True, start_new_session=True, **streams
            )
        self.processes.append(process)
        return process

    def stop(self) -> None:
        for process in reversed(self.processes):
            process.terminate()
            with suppress(subprocess.TimeoutExpired):
                process.wait(15)
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


class Peer(Engine):
    def __init__(self, home: Path, name: str) -> None:
        super().__init__(home)
        self.name = name

    def start(self) -> None:
        url = self._start_temporal() if self.name == "temporal" else self.home / "peer.db"
        script = Path(__file__).with_name("peer.py")
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self._worker = self.spawn(sys.executable, script, self.name, url, **pipes)
        self.version = self._reply()

    def time(self, workload: str, n: int) -> float:
        print(json.dumps([workload, n]), file=self._worker.stdin, flush=True)
        return self._reply()

    def _reply(self) -> Any:
        if line := self._worker.stdout.readline():
            return json.loads(line)
        raise RuntimeError(f"{self.name} died:\n{(self.home / 'log').read_text()[-3000:]}")

    def _start_temporal(self) -> str:
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        self.spawn(
            *f"temporal server start-dev --headless --ip 127.0.0.1 --port {port}".split(),
            *("--db-filename", "temporal.db"),
            *("--sqlite-pragma=journal_mode=WAL", "--sqlite-pragma=synchronous=FULL"),
            *(f"--dynamic-config-value={setting}" for setting in TEMPORAL_SETTINGS),
        )
        return f"127.0.0.1:{port}"


class Orchestrator(Engine):
    """With default settings. A workload is one whole `orchestrator run`, start-up included."""

    def start(self) -> None:
        self._daemon = self.spawn("orchestratord", "--foreground")
        self.run("orchestrator", "daemon", "status", "--wait-ready")
        self.version = self.run("orchestrator", "--version").split()[-1]
        self.time("chain", 2)  # Ready means that a workflow has run, as for the peers.

    def time(self, workload: str, n: int) -> float:
        project = f"{workload}-{n}"
        self._apply(project, workload, n)
        started = time.perf_counter()
        output = self.run("orchestrator", "run", "--project", project)
        seconds = time.perf_counter() - started
        assert output == "ok\n" * n
        return seconds

    def run(self, *argv: str, stdin: str = "") -> str:
        done = subprocess.run(
            argv, cwd=self.home, env=self.env, input=stdin, capture_output=True, text=True
        )
        if done.returncode:
            raise RuntimeError(f"{argv} exited with {done.returncode}:\n{done.stderr[-3000:]}")
        return done.stdout

    def time_command(self, *argv: str) -> float:
        started = time.perf_counter()
        self.run(*argv)
        return time.perf_counter() - started

    def idle(self, seconds: float) -> float:
        """The share of one core that all of the daemon's processes use while nothing runs."""
        root = psutil.Process(self._daemon.pid)
        threads = [
            Path(f"/proc/{process.pid}/task/{thread.id}/schedstat")
            for process in (root, *root.children(recursive=True))
            for thread in process.threads()
        ]

        def used() -> float:
            # In nanoseconds; the usual counters move in steps of 10 ms.
            return sum(int(path.read_text().split()[0]) for path in threads) / 1e9

        before = used()
        time.sleep(seconds)
        return (used() - before) / seconds

    def _apply(self, project: str, workload: str, n: int) -> None:
        workflow: dict[str, Any] = {"max_parallel": WIDTH}
        if workload != "chain":
            (self.home / project).mkdir()
            for number in range(n):
                (self.home / project / f"{number}.md").touch()
            steps = [{"id": "echo", "scope": "item", "command": "echo ok"}]
        else:
            steps = [{"id": f"echo-{number}", "command": "echo ok"} for number in range(n)]
        if workload == "rules":
            steps[0] |= PER_ITEM
            workflow["finalize"] = {"rules": FINALIZE_RULES}
        specs = {
            "RuntimePolicy": {"runner": {"shell": "/bin/sh"}},
            "Workspace": {"work_dir": ".", "qa_targets": [project]},
            "Workflow": workflow | {"steps": steps},
        }
        self.apply(project, specs)

    def apply(self, project: str, specs: dict[str, Any]) -> None:
        """Each spec, by kind, becomes the resource `default`."""
        head = {"apiVersion": "orchestrator.dev/v2", "metadata": {"name": "default"}}
        manifest = json.dumps(
            [{**head, "kind": kind, "spec": spec} for kind, spec in specs.items()]
        )
        self.run("orchestrator", "apply", "-f", "-", "--project", project, stdin=manifest)
