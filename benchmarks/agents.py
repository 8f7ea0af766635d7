"""Put 100 streaming agents on one worker, and print its memory and the time of `task list`.

Each agent is a shell script that prints what Claude Code does, far more often than a model would.
It exits 1 if a target is missed.
"""

import json
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import psutil

from engines import Orchestrator
from orchestrator_bus import Client
from orchestrator_bus.operations.broker import ListServices
from orchestrator_bus.operations.tasks import CreateTask, FollowTask

AGENTS = 100
TARGET_MIB = 500
TARGET_RATIO = 2
_STREAM_SECS = 30


def _line(kind: str, **block: object) -> str:
    return json.dumps({"type": kind, "message": {"content": [block]}})


# Three lines a second. `read` waits on its open stdin, so that the script starts no process.
PROGRAM = f"""#!/bin/bash
read -r
echo '{{"type": "system", "subtype": "init", "session_id": "session-'$$'", "mcp_servers": []}}'
echo $$ >> started
until [ -e stop ]; do
    echo '{_line("assistant", type="text", text="Let me look at that. " * 10)}'
    read -rt 0.33
    echo '{_line("assistant", type="tool_use", id="t", name="Bash", input={"command": "pytest"})}'
    read -rt 0.33
    echo '{_line("user", type="tool_result", tool_use_id="t", content="a line of output " * 120)}'
    read -rt 0.33
done
echo '{{"type": "result", "subtype": "success", "is_error": false, "total_cost_usd": 0.01}}'
"""


def measure(engine: Orchestrator, client: Client) -> dict[str, float]:
    program, started = engine.home / "claude", engine.home / "started"
    program.write_text(PROGRAM)
    program.chmod(0o755)
    started.touch()
    driver = {"provider": "claude", "binary": str(program)}
    specs = {
        "Workspace": {"work_dir": ".", "max_concurrent_tasks": AGENTS},
        "SecretStore": {"data": {"ANTHROPIC_API_KEY": "sk-benchmark-0123456789"}},
        "Agent": {"capabilities": ["work"], "driver": driver, "env": [{"fromRef": "default"}]},
        "Workflow": {"steps": [{"id": "work"}]},
    }
    engine.apply("agents", specs)
    tasks = [client.call(CreateTask(project="agents", goal="Work.")) for _ in range(AGENTS)]
    while len(started.read_text().split()) < AGENTS:
        time.sleep(0.1)
    busy = _time_task_list(engine, _STREAM_SECS)
    [worker] = (e["pid"] for e in client.call(ListServices()) if e["name"] == "worker")
    ours = [psutil.Process(worker), *psutil.Process(worker).children()]
    memory = [each.memory_full_info() for each in ours]
    (engine.home / "stop").touch()
    for task in tasks:
        *_, last = client.stream(FollowTask(task=task["task_id"], logs=False, events="none"))
        assert last["task"]["status"] == "completed"
    return {
        "pss": sum(each.pss for each in memory) / 2**20,
        "processes": len(ours),
        "busy": busy,
        "idle": _time_task_list(engine, 5),  # Of the same hundred tasks.
    }


def _time_task_list(engine: Orchestrator, secs: float) -> float:
    times, end = [], time.monotonic() + secs
    while time.monotonic() < end:
        times.append(1000 * engine.time_command("orchestrator", "task", "list"))
    return median(times)


def main() -> int:
    with tempfile.TemporaryDirectory(prefix="bench-") as home:
        engine = Orchestrator(Path(home))
        engine.env["ORCHESTRATORD_SLOTS"] = str(AGENTS)
        try:
            engine.start()
            with Client(engine.home / ".orchestratord" / "orchestrator.sock") as client:
                got = measure(engine, client)
        finally:
            engine.stop()
    ratio = got["busy"] / got["idle"]
    print(f"| With {AGENTS} streaming agents | Figure | Target |\n|---|---|---|")
    print(f"| PSS of {got['processes']} processes, MiB | {got['pss']:.0f} | under {TARGET_MIB} |")
    times = f"{ratio:.2f} ({got['busy']:.0f} ms, {got['idle']:.0f} ms)"
    print(f"| `task list` against its idle time | {times} | at most {TARGET_RATIO} |")
    return int(got["pss"] >= TARGET_MIB or ratio > TARGET_RATIO)


if __name__ == "__main__":
    sys.exit(main())
