"""A real daemon in a directory of its own, driven as a user would drive it."""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from orchestrator_bus import Client, OrchestratorError, locks
from orchestrator_bus.data_dir import DataDir
from orchestrator_bus.operations.attention import ExecuteAction, ListAttention
from orchestrator_bus.operations.broker import ListServices
from orchestrator_bus.operations.resources import ApplyManifest
from orchestrator_bus.operations.tasks import CreateTask, FollowTask, GetTask
from support.repository import Repository

ROOT = Path(__file__).parents[2]


def wait_for(condition, seconds=30):
    """Return the first true result of `condition`."""
    give_up = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < give_up, "the condition never held"
        time.sleep(0.01)
    return result


def is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@contextmanager
def frozen(pid):
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        with suppress(ProcessLookupError):  # A test may kill it where it stands.
            os.kill(pid, signal.SIGCONT)


def resource(kind, name, /, **spec):
    head = {"apiVersion": "orchestrator.dev/v2", "kind": kind, "metadata": {"name": name}}
    return {**head, "spec": spec}


class Install:
    def __init__(self, home, data="data"):
        self.home = home
        self.data = DataDir(home / data)
        self.env = {
            "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
            "HOME": str(home),
            "LANG": "C.UTF-8",
            "ORCHESTRATORD_DATA_DIR": str(self.data.path),
            "ONLY_THE_DAEMON_HAS": "this",
        }
        self.client = Client(self.data.client_socket, patience=20)
        self.processes = []

    def start(self, *flags):
        self.daemon = self.spawn("orchestratord", "--foreground", "--drain-secs=1", *flags)
        self.ready()
        return self

    def ready(self):
        self.ok("daemon", "status", "--wait-ready")

    def spawn(self, *argv, cwd=None, **streams):
        with open(self.home / "log", "ab") as log:
            streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log, **streams}
            process = subprocess.Popen(argv, env=self.env, cwd=cwd or self.home, **streams)
        self.processes.append(process)
        return process

    def stop(self):
        self.client.close()
        for process in reversed(self.processes):
            process.send_signal(signal.SIGCONT)
            process.terminate()
            process.wait(40)
        if locks.running_pid(self.data.pid_file):
            self.ok("daemon", "stop")

    @property
    def log(self):
        return (self.home / "log").read_text()

    def run(self, *argv, stdin="", cwd=None, text=True, env=None):
        return subprocess.run(
            [*map(str, argv)],
            env=self.env | (env or {}),
            cwd=cwd or self.home,
            input=stdin if text else stdin.encode(),
            capture_output=True,
            text=text,
        )

    def cli(self, *args, **options):
        done = self.run("orchestrator", *args, **options)
        assert "Traceback (most" not in str(done.stderr)
        return done

    def ok(self, *args, **options):
        done = self.cli(*args, **options)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def fails(self, *args, **options):
        done = self.cli(*args, **options)
        assert done.returncode == 1, done
        return done.stderr

    def json(self, *args, **options):
        return json.loads(self.ok(*args, "-o", "json", **options))

    def pid(self, instance):
        """The process of a service, or None while it is not connected."""
        with suppress(OrchestratorError):
            services = self.client.call(ListServices())
            return next((each["pid"] for each in services if each["instance"] == instance), None)

    def kill(self, instance):
        """`kill -9` a service, and wait until the supervisor's next one is connected."""
        pid = wait_for(lambda: self.pid(instance))
        os.kill(pid, signal.SIGKILL)
        wait_for(lambda: self.pid(instance) not in (None, pid))


class Project:
    """A project whose one workspace is `path`."""

    def __init__(self, install, name, path):
        self.install, self.name, self.path = install, name, path
        self.call = install.client.call
        path.mkdir(exist_ok=True)
        self.apply(resource("Workspace", "default", work_dir=".", qa_targets=["items"]))

    def apply(self, *documents):
        manifest = json.dumps(documents, ensure_ascii=False).encode()
        return self.call(
            ApplyManifest(manifest=manifest, project=self.name, directory=str(self.path))
        )

    def workflow(self, *steps, **spec):
        self.apply(resource("Workflow", "default", steps=steps, **spec))

    def agent(self, command, name="agent", **spec):
        self.apply(resource("Agent", name, command=command, **{"capabilities": ["work"], **spec}))

    def allow_tasks(self, count):
        """Let several tasks work in the workspace at once."""
        spec = {"work_dir": ".", "qa_targets": ["items"], "max_concurrent_tasks": count}
        self.apply(resource("Workspace", "default", **spec))

    def items(self, count):
        (self.path / "items").mkdir()
        paths = [f"items/{number:04}.md" for number in range(count)]
        for path in paths:
            (self.path / path).touch()
        return paths

    def create(self, **fields):
        return self.call(CreateTask(project=self.name, **fields))["task_id"]

    def info(self, task):
        return self.call(GetTask(task=task))

    def wait(self, task):
        """The task's details once it has ended or paused, with its output added."""
        logs = [
            e for page in self.install.client.stream(FollowTask(task=task)) for e in page["logs"]
        ]
        streams = {
            stream: b"".join(entry["data"] for entry in logs if entry["stream"] == stream)
            for stream in ("stdout", "stderr")
        }
        details = self.info(task)
        return {**details, **streams, "status": details["task"]["status"]}

    def run(self, *steps, spec=None, **fields):
        """Run steps as the workflow, whose other fields are `spec`. A step may be its command."""
        self.workflow(
            *(
                {"id": f"s{at}", "command": s} if isinstance(s, str) else s
                for at, s in enumerate(steps)
            ),
            **(spec or {}),
        )
        return self.wait(self.create(**fields))

    def attention(self, **filters):
        return self.call(ListAttention(project=self.name, **filters))["items"]

    def next_item(self, task=None, **filters):
        """The first Attention item that is open, once there is one."""
        return wait_for(lambda: self.attention(task=task, **filters))[0]

    def act(self, item, action, **given):
        seen = {"attention_item": item["id"], "expected_version": item["version"]}
        return self.call(ExecuteAction(**seen, action=action, input=given))

    def write(self, name, text):
        (self.path / name).parent.mkdir(parents=True, exist_ok=True)
        (self.path / name).write_text(text)

    def git(self, *args):
        return Repository(self.path).git(*args)

    def commit_all(self):
        """Make the workspace a repository, if need be, with nothing uncommitted."""
        Repository.create(self.path).commit()

    def lines(self, name):
        file = self.path / name
        return file.read_text().splitlines() if file.exists() else []

    def cli(self, *args, **options):
        return self.install.cli(*args, "--project", self.name, cwd=self.path, **options)


def until(file):
    """A shell command that waits for a file, so that a test decides when a step goes on."""
    return f"until [ -e {file} ]; do sleep 0.02; done"


def events(details, kind):
    return [each["payload"] for each in details["events"] if each["event_type"] == kind]


def statuses(details):
    return details["status"], [item["status"] for item in details["items"]]
