"""Time the echo of input through a session, and print the figures as Markdown.

The clock runs from `session.send_input` to the echo's arrival at a reader that follows the
transcript, both with the Python client. It exits 1 if the target is missed.
"""

import sys
import tempfile
import time
from pathlib import Path
from queue import SimpleQueue
from statistics import median
from threading import Thread

from engines import Orchestrator
from orchestrator_bus import Client
from orchestrator_bus.operations.sessions import (
    AttachWriter,
    CloseSession,
    ListSessions,
    ReadTranscript,
    SendInput,
)

TARGET_MS = 20
_PAUSE_SECS = 0.03  # As between a person's keys, so that each process has gone back to sleep.


def measure_echo(engine: Orchestrator, count: int = 200) -> dict[str, float]:
    """The median milliseconds for a `line`, and for a `key` as `attach --interactive` sends it."""
    socket = engine.home / ".orchestratord" / "orchestrator.sock"
    arrivals: SimpleQueue[tuple[float, bytes]] = SimpleQueue()

    def follow() -> None:
        with Client(socket) as reader:
            for page in reader.stream(ReadTranscript(session=session, follow=True)):
                arrivals.put((time.perf_counter(), page["data"]))

    def echo(data: bytes, *, is_keystrokes: bool) -> float:
        time.sleep(_PAUSE_SECS)
        request = SendInput(**writer, fencing_token=token, data=data, is_keystrokes=is_keystrokes)
        seen, started = b"", time.perf_counter()
        client.call(request)
        while seen != data:
            arrived, more = arrivals.get(timeout=30)
            seen += more
        return 1000 * (arrived - started)

    with Client(socket) as client:
        session = _open_session(engine, client)
        writer = {"session": session, "client_id": "benchmark"}
        token = client.call(AttachWriter(**writer))["fencing_token"]
        (reading := Thread(target=follow, daemon=True)).start()
        lines = [echo(b"print(%d)\n" % n, is_keystrokes=False) for n in range(count)]
        keys = [echo(b"%d" % (n % 10), is_keystrokes=True) for n in range(count)]
        client.call(CloseSession(session=session), reason="measured")
        reading.join()
    return {"line": median(lines), "key": median(keys)}


def _open_session(engine: Orchestrator, client: Client) -> str:
    engine.run("orchestratord", "control-plane", "set-local-role", "admin")
    engine.apply("_system", {"RuntimePolicy": {"session_control_enabled": True}})
    specs = {
        "Workspace": {"work_dir": "."},
        "Workflow": {"steps": [{"id": "listen", "tty": True, "command": "cat > /dev/null"}]},
        "SecretStore": {"data": {"API_KEY": "sk-benchmark-0123456789"}},
    }
    engine.apply("echo", specs)
    engine.run("orchestrator", "task", "create", "--project", "echo")
    while not (found := client.call(ListSessions(project="echo", state="detached"))["sessions"]):
        time.sleep(0.01)
    return found[0]["session_id"]


def main() -> int:
    with tempfile.TemporaryDirectory(prefix="bench-") as home:
        engine = Orchestrator(Path(home))
        try:
            engine.start()
            figures = measure_echo(engine)
        finally:
            engine.stop()
    is_met = figures["line"] <= TARGET_MS
    print("| Measure | Figure | Target |\n|---|---|---|")
    target = f"at most {TARGET_MS}{'' if is_met else ', MISSED'}"
    print(f"| Echo of a line through a session, ms | {figures['line']:.1f} | {target} |")
    print(f"| Echo of a key, ms | {figures['key']:.1f} | |")
    return int(not is_met)


if __name__ == "__main__":
    sys.exit(main())
