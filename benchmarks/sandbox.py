"""Time what a sandbox adds to a step, and print the figures as Markdown.

Each figure is a chain of steps through the daemon, less the same chain on the host, divided by its
length: the median of several rounds in which all take turns. It exits 1 if a target is missed.
"""

import sys
import tempfile
import time
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

from engines import Orchestrator

STEPS, ROUNDS = 100, 5
DIRECTORIES = 2000


class Case(NamedTuple):
    label: str
    profile: dict[str, Any]
    target_ms: int | None = 15
    work_dir: str = "small"


SCOPED = {"mode": "sandbox", "fs_mode": "workspace_rw_scoped", "writable_paths": ["."]}
LIMITS = {"max_memory_mb": 512, "max_cpu_seconds": 60, "max_processes": 128, "max_open_files": 256}
ALLOWLIST = {"network_mode": "allowlist", "network_allowlist": ["localhost"]}
CASES = [
    Case("On the host", {"mode": "host"}),
    Case("Read-only workspace", {"mode": "sandbox", "fs_mode": "workspace_readonly"}),
    Case("Writable workspace", SCOPED),
    Case("Writable, no network", SCOPED | {"network_mode": "deny"}),
    Case("Writable, no network, four limits", SCOPED | {"network_mode": "deny"} | LIMITS),
    Case("Writable, with an allowlist", SCOPED | ALLOWLIST, 40),
    Case("Writable git worktree", SCOPED, work_dir="worktree"),
    Case(f"Writable workspace of {DIRECTORIES:,} directories", SCOPED, None, "large"),
]


def measure(engine: Orchestrator) -> list[float]:
    """The milliseconds that each case but the first adds."""
    _make_workspaces(engine)
    for number, case in enumerate(CASES):
        step = {"command": "echo ok", "execution_profile": "default"}
        specs = {
            "Workspace": {"work_dir": case.work_dir},
            "ExecutionProfile": case.profile,
            "Workflow": {"steps": [{"id": f"s{at}", **step} for at in range(STEPS)]},
        }
        engine.apply(f"case-{number}", specs)
    rounds = [[_time(engine, f"case-{n}") for n in range(len(CASES))] for _ in range(ROUNDS)]
    return [median(1000 * (e[n] - e[0]) / STEPS for e in rounds) for n in range(1, len(CASES))]


def _make_workspaces(engine: Orchestrator) -> None:
    for number in range(DIRECTORIES):
        (engine.home / f"large/{number % 50}/{number}").mkdir(parents=True)
    git = ["git", "-C", "small", "-c", "user.name=Benchmark", "-c", "user.email=a@localhost"]
    engine.run("git", "init", "--quiet", "small")
    engine.run(*git, "commit", "--quiet", "--allow-empty", "--message=First")
    engine.run(*git, "worktree", "add", "--quiet", "../worktree")


def _time(engine: Orchestrator, project: str) -> float:
    started = time.perf_counter()
    engine.run("orchestrator", "run", "--project", project)
    return time.perf_counter() - started


def main() -> int:
    with tempfile.TemporaryDirectory(prefix="bench-") as home:
        engine = Orchestrator(Path(home))
        try:
            engine.start()
            figures = measure(engine)
        finally:
            engine.stop()
    misses = 0
    print("| Sandbox | Added to a step, ms | Target |\n|---|---|---|")
    for case, added in zip(CASES[1:], figures, strict=True):
        is_missed = case.target_ms is not None and added > case.target_ms
        target = f"at most {case.target_ms}{', MISSED' * is_missed}" if case.target_ms else ""
        print(f"| {case.label} | {added:.1f} | {target} |")
        misses += is_missed
    return int(misses > 0)


if __name__ == "__main__":
    sys.exit(main())
