"""What a sandbox needs of this machine, and the programs that stand before its command."""

import os
import resource
import shutil
import subprocess
import sys
from pathlib import Path

from orchestrator_bus.operations.sandbox import Profile, Reason
from orchestrator_worker.launch import CannotStart

_SYSTEM_PATH = "/usr/bin:/bin:/usr/local/bin:/run/current-system/sw/bin"
_TRIAL_SECS = 20

_found: dict[str, str] = {}


class Unenforceable(CannotStart):
    def __init__(self, reason: Reason, lack: str) -> None:
        super().__init__(f"[{reason}] {lack}")
        self.reason = reason


def isolation(profile: Profile) -> list[str]:
    """The program, and its options that are not about files.

    There is no `--die-with-parent`: it would kill the rest at once when the first process ends,
    where a slot gives each its grace. The slot and the worker see to it that none is left.
    """
    if sys.platform != "linux":
        raise Unenforceable("unsupported_backend_feature", "a sandbox needs Linux")
    if not os.path.exists("/proc/thread-self/children"):
        lack = "a sandbox needs a kernel that was built with CONFIG_PROC_CHILDREN"
        raise Unenforceable("unsupported_backend_feature", lack)
    options = ["--new-session", "--unshare-user", "--unshare-pid", "--unshare-ipc"]
    options += ["--unshare-net"] * (profile.network_mode != "inherit")
    bwrap = _program("bwrap", os.environ.get("PATH"), "bubblewrap", "sandbox_backend_unavailable")
    return [bwrap, *options, "--cap-drop", "ALL"]


def limiter(profile: Profile) -> list[str]:
    """It runs inside, where the count of processes is the sandbox's and not the user's."""
    cpu, memory, count = profile.max_cpu_seconds, profile.max_memory_mb, profile.max_processes
    limits = [
        # At the hard limit the kernel kills with no word of why.
        ("cpu", resource.RLIMIT_CPU, cpu, 1),
        ("data", resource.RLIMIT_DATA, memory and memory << 20, 0),
        ("nproc", resource.RLIMIT_NPROC, count and count + 1, 0),  # With bubblewrap's own.
        ("nofile", resource.RLIMIT_NOFILE, profile.max_open_files, 0),
    ]
    options = []
    for name, number, soft, slack in limits:
        ours = resource.getrlimit(number)[1]
        most = sys.maxsize if ours == resource.RLIM_INFINITY else ours  # None can be raised.
        options += [f"--{name}={min(soft, most)}:{min(soft + slack, most)}"] if soft else []
    return [_utility("prlimit"), *options, "--"] if options else []


def terminal_taker() -> list[str]:
    """The command leads the terminal's session, so Ctrl-C reaches it and not bubblewrap."""
    return [_utility("setsid"), "--ctty", "--wait"]


def try_out(profile: Profile) -> None:
    """Raise what a step would, by starting a sandbox that does nothing."""
    files = ["--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc"]
    argv = [*isolation(profile), *files, "--", *limiter(profile)[:1], "/bin/sh", "-c", ":"]
    try:
        done = subprocess.run(argv, capture_output=True, timeout=_TRIAL_SECS, env={})
    except (OSError, subprocess.TimeoutExpired) as error:
        raise refused(str(error)) from None
    if done.returncode:
        raise refused(done.stderr.decode(errors="replace"))


def refused(said: str) -> Unenforceable:
    remedy = "it needs user namespaces, which a container or AppArmor may forbid"
    lack = f"bubblewrap could not set the sandbox up ({said.strip()[-300:]}); {remedy}"
    return Unenforceable("sandbox_backend_unavailable", lack)


def _utility(name: str) -> str:
    return _program(name, _SYSTEM_PATH, "util-linux", "unsupported_backend_feature")


def _program(name: str, path: str | None, package: str, reason: Reason) -> str:
    """The first one found is kept, so no step can put another ahead of it."""
    if name not in _found:
        if not (found := shutil.which(name, path=path)):
            raise Unenforceable(reason, f"the worker has no `{name}`; install {package}")
        _found[name] = str(Path(found).absolute())
    return _found[name]
