"""Time the first page of each list on a full install and on a nearly empty one, as Markdown.

The full one is made by copying the rows of a few real tasks straight into its database, which
takes about 2 GB of disk. It exits 1 if a target is missed.
"""

import argparse
import json
import os
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

from engines import Orchestrator
from filling import PROJECTS, Seeds, fill
from orchestrator_bus import Client, operations
from orchestrator_bus.data_dir import DataDir

PROJECT = PROJECTS[0]
MOST_RATIO = 2
MOST_METRICS_SECS = 1


class Measure(NamedTuple):
    line: str  # For the CLI. `{task}` is the largest task.
    operation: str
    fields: dict[str, Any] = {}


MEASURES = {
    "tasks": [
        Measure("task list", "task.list"),
        Measure("task list --status failed", "task.list", {"status": "failed"}),
        Measure("task list --status running", "task.list", {"status": "running"}),  # None are.
        Measure(f"task list --project {PROJECT}", "task.list", {"project": PROJECT}),
        Measure(
            f"task list --project {PROJECT} --status paused",
            "task.list",
            {"project": PROJECT, "status": "paused"},
        ),
    ],
    "attention": [
        Measure("attention list", "attention.list"),
        Measure(f"attention list --project {PROJECT}", "attention.list", {"project": PROJECT}),
        Measure("attention list --state resolved", "attention.list", {"state": "resolved"}),
        Measure("attention list --kind stalled", "attention.list", {"kind": "stalled"}),  # None is.
    ],
    "timeline": [
        Measure("task timeline {task}", "task.timeline", {"task": "{task}"}),
        Measure(
            "task timeline {task} --category failure",  # Its only failure is at its very end.
            "task.timeline",
            {"task": "{task}", "categories": ["failure"]},
        ),
    ],
    "audit": [Measure(f"audit list --project {PROJECT}", "audit.list", {"project": PROJECT})],
    "metrics": [],
}
METRICS = f"metrics process --project {PROJECT} --window 30d --bucket 1d"


class Install(Orchestrator):
    def __init__(self, home: Path) -> None:
        super().__init__(home)
        home.mkdir()
        self.data = DataDir(home / "data")
        self.env["ORCHESTRATORD_DATA_DIR"] = str(self.data.path)
        self.client = Client(self.data.client_socket, timeout=600)

    def sow(self) -> Seeds:
        """Run the tasks whose rows are copied."""
        (self.home / "items").mkdir()
        for number in range(20):
            (self.home / "items" / f"{number:06}.md").touch()
        names = ("plan", "implement", "build", "unit_test", "review")
        steps = [{"id": name, "scope": "task", "command": "echo ok; {goal}"} for name in names]
        check = {
            "id": "check",
            "scope": "item",
            "prehook": {"when": "cycle >= 1"},
            "command": "echo ok; [ {rel_path} != items/000019.md ]",
        }
        specs = [
            ("Workspace", "default", {"work_dir": ".", "qa_targets": ["items"]}),
            ("Workflow", "narrow", {"steps": steps}),
            ("Workflow", "wide", {"steps": [check]}),
        ]
        head = {"apiVersion": "orchestrator.dev/v2"}
        manifest = [{**head, "kind": k, "metadata": {"name": n}, "spec": s} for k, n, s in specs]
        for project in PROJECTS:
            self.run("orchestrator", "apply", "-f", "-", "-p", project, stdin=json.dumps(manifest))
        seeds = Seeds(
            completed=self._finish("narrow", "true"),
            failed=self._finish("narrow", "false"),
            wide=self._finish("wide", "Check every document"),
        )
        self.task = seeds.wide
        return seeds

    def start_again(self) -> float:
        started = time.perf_counter()
        self.spawn("orchestratord", "--foreground")
        self.run("orchestrator", "daemon", "status", "--wait-ready")
        return time.perf_counter() - started

    def settle(self) -> None:
        """Wait for what a start sets going: the copy of the audit records, and the sweep."""
        self.client.call(operations.load_all()["audit.list"](project=PROJECT))
        while not json.loads(self.run("orchestrator", "debug", "-o", "json"))["upkeep"][
            "last_sweep"
        ]:
            time.sleep(0.2)

    def stop(self) -> None:
        self.client.close()
        super().stop()
        self.processes.clear()

    def time_line(self, line: str) -> float:
        return self.time_command("orchestrator", *line.format(task=self.task).split())

    def time_call(self, measure: Measure) -> float:
        fields = measure.fields | ({"task": self.task} if "task" in measure.fields else {})
        request = operations.load_all()[measure.operation](**fields)
        started = time.perf_counter()
        self.client.call(request)
        return time.perf_counter() - started

    def _finish(self, workflow: str, goal: str) -> str:
        declared = operations.load_all()
        create = declared["task.create"](project=PROJECT, workflow=workflow, goal=goal)
        task = self.client.call(create)["task_id"]
        for _ in self.client.stream(declared["task.follow"](task=task)):
            pass
        return task


def restart(install: Install) -> float:
    install.stop()
    secs = install.start_again()
    install.settle()
    return secs


def compare(
    installs: list[Install], take: Callable[[Install], float], rounds: int
) -> tuple[float, str]:
    """The ratio, and it with its medians. The installs take turns, so that load hits both."""
    pairs = [[take(install) for install in installs] for _ in range(rounds)]
    full, empty = (1000 * median(side) for side in zip(*pairs, strict=True))
    return full / empty, f"{full / empty:.2f} ({full:.1f} / {empty:.1f} ms)"


def report(installs: list[Install], chosen: list[str], rounds: int) -> bool:
    """Print the figures, and say whether every target is met."""
    are_met = True
    print(
        f"| First page, full / empty | CLI, at most {MOST_RATIO} | Python client |\n|---|---|---|"
    )
    for measure in (each for name in chosen for each in MEASURES[name]):
        ratio, by_cli = compare(installs, partial(Install.time_line, line=measure.line), rounds)
        _, by_client = compare(installs, partial(Install.time_call, measure=measure), rounds)
        are_met &= ratio <= MOST_RATIO
        missed = "" if ratio <= MOST_RATIO else ", MISSED"
        print(f"| `{measure.line.format(task='ID')}` | {by_cli}{missed} | {by_client} |")
    print("\n| Measure | Figure | Target |\n|---|---|---|")
    if "metrics" in chosen:
        secs = median(installs[0].time_line(METRICS) for _ in range(rounds))
        are_met &= secs < MOST_METRICS_SECS
        missed = "" if secs < MOST_METRICS_SECS else ", MISSED"
        print(f"| `{METRICS}` | {secs:.2f} s | under {MOST_METRICS_SECS} s{missed} |")
    print(f"| Daemon start, full / empty | {compare(installs, restart, 3)[1]} | |")
    return are_met


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--measures", nargs="+", choices=MEASURES, default=list(MEASURES))
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--tasks", type=int, default=100_000, help="each with 16 events")
    parser.add_argument("--items", type=int, default=100_000, help="of one task, 4 events each")
    options = parser.parse_args()

    with tempfile.TemporaryDirectory(prefix="bench-") as home, ExitStack() as stack:
        full, empty = installs = [Install(Path(home) / name) for name in ("full", "empty")]
        for install in installs:
            stack.callback(install.stop)
            install.start_again()
        empty.sow()
        seeds = full.sow()
        full.stop()
        database = full.data.databases / "scheduler.db"
        full.task, counts = fill(database, seeds, options.tasks, options.items)
        full.start_again()
        for install in installs:
            install.settle()
        stored = ", ".join(f"{count:,} {name}" for name, count in counts.items())
        print(f"{os.cpu_count()} cores, median of {options.rounds}. Full: {stored}\n")
        return int(not report(installs, options.measures, options.rounds))


if __name__ == "__main__":
    sys.exit(main())
