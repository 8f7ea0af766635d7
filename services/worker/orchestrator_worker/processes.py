"""Finding and ending the processes that steps leave behind."""

import ctypes
import os
import sys
import time
from collections.abc import Collection
from contextlib import suppress

import psutil

MARK_VARIABLE = "ORCHESTRATOR_WORKER"

_PATIENCE_SECS = 5
_PR_SET_CHILD_SUBREAPER = 36


def adopt_orphans() -> None:
    """Become the parent of any descendant that loses its own, whether by `setsid` or by fork."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def signal_descendants(number: int) -> None:
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            process.send_signal(number)  # psutil matches the start time first.


def kill_orphans(spare: Collection[int]) -> None:
    """Kill and reap the children that we adopted. Their children then become ours, and follow."""
    spared = {*spare}
    # What we started ourselves, such as git, is in our session, which no step can join.
    while orphans := [
        child
        for child in psutil.Process().children()
        if child.pid not in spared and _session(child.pid) != os.getsid(0)
    ]:
        for orphan in orphans:
            try:
                orphan.kill()
                orphan.wait(timeout=_PATIENCE_SECS)
            except psutil.Error:
                spared.add(orphan.pid)  # Gone already, or beyond our power.


def kill_marked(mark: str) -> None:
    """Kill what an earlier incarnation's steps left when their slots were killed with it."""
    give_up = time.monotonic() + _PATIENCE_SECS
    while time.monotonic() < give_up:
        everyone = [(each, _session(each.pid)) for each in psutil.process_iter(["environ"])]
        marked = [
            (process, session)
            for process, session in everyone
            if (process.info["environ"] or {}).get(MARK_VARIABLE) == mark
            and session != os.getsid(0)
        ]
        if not marked:
            return
        # One that cleared its environment is known by the session that it shares with the others.
        sessions = {session for _, session in marked}
        for process, session in everyone:
            if session and session in sessions:
                with suppress(psutil.Error):
                    process.kill()
        time.sleep(0.01)


def _session(pid: int) -> int | None:
    with suppress(OSError):
        return os.getsid(pid)
    return None
