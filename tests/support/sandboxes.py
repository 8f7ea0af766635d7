"""Steps under real bubblewrap."""

import os
import shutil
import subprocess
from functools import cache

import pytest

from support.install import events, resource
from support.postgres import require

READ_ONLY = {"fs_mode": "workspace_readonly"}
PROBE = "exec orchestrator debug sandbox-probe"


def writable(*paths):
    return {"fs_mode": "workspace_rw_scoped", "writable_paths": [*map(str, paths)]}


@cache
def _refusal():
    argv = ["bwrap", "--unshare-all", "--ro-bind", "/", "/", "--proc", "/proc", "true"]
    done = subprocess.run(argv, capture_output=True, text=True)
    return done.returncode and done.stderr


def require_bubblewrap():
    require(shutil.which("bwrap"), "bubblewrap")
    if said := _refusal():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"namespaces are refused: {said}")


def caged(project, command, step=None, **profile):
    """Apply a profile, and return a step that has it."""
    project.apply(resource("ExecutionProfile", "caged", mode="sandbox", **profile))
    return {"id": "caged", "command": command, "execution_profile": "caged", **(step or {})}


def printed(details):
    """The lines of a task that has completed."""
    assert details["status"] == "completed", (details["task"]["reason"], details["stderr"])
    return details["stdout"].decode().splitlines()


def denial(details):
    """The event and the reason of its one denial."""
    [found] = [each for each in details["events"] if each["event_type"].startswith("sandbox_")]
    assert events(details, "step_finished")[-1]["sandbox_denied"], details["stderr"]
    return found["event_type"], found["payload"]["reason_code"]


def able(*commands):
    """A command that prints `yes` or `no` for each of these."""
    return "; ".join(f"({each}) >/dev/null 2>&1 && echo yes || echo no" for each in commands)
