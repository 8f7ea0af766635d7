"""One peer engine, as a process: `peer.py NAME URL`, then `[workload, n]` lines on stdin.

Each reply is the seconds that the workload took. The client lives in the peer's own worker
process, which is its best case, and every step's output is checked.
"""

import asyncio
import json
import os
import platform
import sqlite3
import sys
import threading
import time
from collections.abc import Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from importlib.metadata import version
from typing import Any
from uuid import uuid4

WIDTH = 8
pool = ThreadPoolExecutor(WIDTH)


def echo(_: object = None) -> str:
    """The step, the same for every peer."""
    ours, theirs = os.pipe()
    actions = [(os.POSIX_SPAWN_DUP2, theirs, 1)]
    pid = os.posix_spawn(
        "/bin/sh", ["sh", "-c", "echo ok"], {"PATH": os.defpath}, file_actions=actions
    )
    os.close(theirs)
    with open(ours, "rb", buffering=0) as pipe:
        output = pipe.read()
    os.waitpid(pid, 0)
    return output.decode()


def serve(peer_version: str, **workloads: Callable[[int], list[str]]) -> None:
    # Replies get a descriptor of their own, because some peers log to stdout.
    with open(os.dup(1), "w", buffering=1) as replies:
        os.dup2(2, 1)
        workloads["chain"](2)  # Ready means that a workflow has run.
        print(json.dumps(peer_version), file=replies)
        for line in sys.stdin:
            name, n = json.loads(line)
            started = time.perf_counter()
            outputs = workloads[name](n)
            seconds = time.perf_counter() - started
            assert outputs == ["ok\n"] * n
            print(seconds, file=replies)


def background_loop() -> Callable[[Coroutine[Any, Any, Any]], Any]:
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True).start()
    return lambda coroutine: asyncio.run_coroutine_threadsafe(coroutine, loop).result()


def floor(_: str) -> None:
    """The bare cost of spawning the step and reading its output."""
    serve(
        platform.python_version(),
        chain=lambda n: [echo() for _ in range(n)],
        fanout=lambda n: list(pool.map(echo, range(n))),
    )


def dbos(path: str) -> None:
    """Steps straight in the workflow; a DBOS queue would add polling and a workflow per step."""
    from dbos import DBOS

    database = sqlite3.connect(path)  # DBOS leaves the journal alone, and WAL sticks to the file.
    database.execute("PRAGMA journal_mode=WAL")
    assert database.execute("PRAGMA synchronous").fetchone() == (2,)  # FULL
    database.close()
    DBOS(
        config={
            "name": "bench",
            "system_database_url": f"sqlite:///{path}",
            "enable_otlp": False,
            "log_level": "WARNING",
            "max_executor_threads": 4,  # Writers that collide sleep in SQLite's busy handler.
        }
    )

    @DBOS.step()
    def step() -> str:
        return echo()

    @DBOS.step()
    async def pooled_step() -> str:
        return await asyncio.get_running_loop().run_in_executor(pool, echo)

    @DBOS.workflow()
    def chain(n: int) -> list[str]:
        return [step() for _ in range(n)]

    @DBOS.workflow()
    async def fanout(n: int) -> list[str]:
        return await asyncio.gather(*(pooled_step() for _ in range(n)))

    DBOS.launch()
    run = background_loop()
    serve(version("dbos"), chain=chain, fanout=lambda n: run(fanout(n)))


def temporal(address: str) -> None:
    """Ordinary activities, in a workflow without the sandbox."""
    from temporalio import activity, workflow
    from temporalio.client import Client
    from temporalio.service import RPCError
    from temporalio.worker import UnsandboxedWorkflowRunner, Worker

    global Steps  # Temporal refuses a local class.

    @activity.defn
    def step() -> str:
        return echo()

    @workflow.defn
    class Steps:
        @workflow.run
        async def run(self, n: int, side_by_side: bool) -> list[str]:
            def one() -> Any:
                return workflow.execute_activity(step, start_to_close_timeout=timedelta(seconds=10))

            if side_by_side:
                return await asyncio.gather(*(one() for _ in range(n)))
            return [await one() for _ in range(n)]

    async def connect() -> tuple[Client, asyncio.Task[None]]:
        for _ in range(3000):  # The server takes a moment to serve its namespace.
            try:
                client = await Client.connect(address)
                await client.count_workflows()
                break
            except (RuntimeError, RPCError):
                await asyncio.sleep(0.02)
        worker = Worker(
            client,
            task_queue="bench",
            workflows=[Steps],
            activities=[step],
            activity_executor=pool,
            max_concurrent_activities=WIDTH,
            workflow_runner=UnsandboxedWorkflowRunner(),
        )
        return client, asyncio.create_task(worker.run())

    def execute(n: int, side_by_side: bool) -> list[str]:
        arguments = [n, side_by_side]
        return run(
            client.execute_workflow(Steps.run, args=arguments, id=str(uuid4()), task_queue="bench")
        )

    run = background_loop()
    client, _worker = run(connect())
    serve(
        version("temporalio"), chain=lambda n: execute(n, False), fanout=lambda n: execute(n, True)
    )


if __name__ == "__main__":
    {"floor": floor, "dbos": dbos, "temporal": temporal}[sys.argv[1]](sys.argv[2])
    os._exit(0)
