"""The sandbox's tests once more as an ordinary user, when the suite runs as root."""

import os
import pwd
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from support.install import ROOT
from support.sandboxes import require_bubblewrap


def reachable(paths):
    """Options for a view in which each closed parent, such as /root, holds only these."""
    paths = sorted({Path(each).resolve() for each in paths if os.path.exists(each)})
    closed = {each for path in paths for each in path.parents if not each.stat().st_mode & 1}
    options = [word for each in sorted(closed) for word in ("--tmpfs", each)]
    for path in (each for each in paths if closed.intersection(each.parents)):
        for parent in reversed(path.parents):
            options += ["--perms", "755", "--dir", parent]
        options += ["--ro-bind", path, path]
    return options


@pytest.mark.skipif(os.geteuid() != 0, reason="the suite runs as an ordinary user already")
@pytest.mark.timeout(600)
def test_as_nobody():
    require_bubblewrap()
    user = pwd.getpwnam("nobody")
    view = ["bwrap", "--die-with-parent", "--dev-bind", "/", "/"]
    view += reachable([ROOT, sys.prefix, sys.base_prefix, *sys.path])
    drop = ["setpriv", f"--reuid={user.pw_uid}", f"--regid={user.pw_gid}", "--clear-groups"]
    suite = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "-pno:cacheprovider",
        ROOT / "tests/worker/sandbox",
    ]
    with tempfile.TemporaryDirectory() as home:
        os.chown(home, user.pw_uid, user.pw_gid)
        env = {"PATH": os.defpath, "HOME": home, "LANG": "C.UTF-8", "CI": os.environ.get("CI", "")}
        argv = [*view, *drop, *suite, f"--basetemp={home}/t"]
        done = subprocess.run(argv, cwd=home, env=env, capture_output=True, text=True)

    assert done.returncode == 0, done.stdout + done.stderr
    if "SKIPPED" in done.stdout:
        pytest.skip(done.stdout[done.stdout.index("SKIPPED") :].splitlines()[0])
