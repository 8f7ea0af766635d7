"""Time a failure's way from its step's last instruction to a reader of `attention follow`."""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from engines import Orchestrator

TARGET_MS = 50


def failure_to_follow(engine: Orchestrator, count: int = 50) -> float:
    """The median, in milliseconds."""
    steps = [{"id": "fail", "command": "date +%s.%N > failed-at; exit 1"}]
    engine.apply("failures", {"Workspace": {"work_dir": "."}, "Workflow": {"steps": steps}})
    follow = ("orchestrator", "attention", "follow", "--project", "failures")
    follower = engine.spawn(*follow, stdout=subprocess.PIPE)
    times = []
    for _ in range(count + 1):
        # Not waited for here, or its exit could come between the line and our look at the clock.
        creator = engine.spawn("orchestrator", "task", "create", "--project", "failures")
        line, seen_at = follower.stdout.readline(), time.time()
        assert json.loads(line)["item"]["kind"] == "step_failed" and creator.wait() == 0
        times.append(seen_at - float((engine.home / "failed-at").read_text()))
        engine.processes.remove(creator)
    return 1000 * median(times[1:])  # The first waits for the follower to start.


def main() -> int:
    with tempfile.TemporaryDirectory(prefix="bench-") as home:
        engine = Orchestrator(Path(home))
        try:
            engine.start()
            figure = failure_to_follow(engine)
        finally:
            engine.stop()
    print(f"From a failure to `attention follow`: {figure:.1f} ms (target: at most {TARGET_MS})")
    return int(figure > TARGET_MS)


if __name__ == "__main__":
    sys.exit(main())
