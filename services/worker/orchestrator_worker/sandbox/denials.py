"""Telling from a failed run whether it was the sandbox that stopped it."""

import re
import signal
from typing import cast, get_args

from orchestrator_bus.operations.sandbox import Denial, Profile, Reason

_PROBE = re.compile(r"^SANDBOX_PROBE .*?reason_code=(\w+)(?: target=(\S{1,300}))?", re.MULTILINE)
_NO_NETWORK = (
    "Connection refused|Couldn't connect|Could not resolve host|Network is unreachable"
    "|Temporary failure in name resolution|Name or service not known|ENOTFOUND|EAI_AGAIN"
    "|ECONNREFUSED|ENETUNREACH"
)
_SIGNS: dict[Reason, str] = {
    "file_write_denied": "Read-only file system|EROFS",
    "open_files_limit_exceeded": "Too many open files|No file descriptors available|EMFILE",
    "memory_limit_exceeded": "MemoryError|bad_alloc|Out of memory|Cannot allocate memory",
    "processes_limit_exceeded": "Resource temporarily unavailable|Cannot fork",
    "network_blocked": _NO_NETWORK,
}
_EXPLANATIONS: dict[Reason, str] = {
    "file_write_denied": "it wrote outside its profile's writable_paths",
    "network_blocked": "it tried to reach the network, which its profile does not allow",
    "network_allowlist_blocked": "it tried to reach a host outside its profile's network_allowlist",
    "cpu_limit_exceeded": "it went over its profile's max_cpu_seconds",
    "memory_limit_exceeded": "it went over its profile's max_memory_mb",
    "processes_limit_exceeded": "it went over its profile's max_processes",
    "open_files_limit_exceeded": "it went over its profile's max_open_files",
}
_SEARCHED_CHARACTERS = 2**16


def find(
    profile: Profile, exit_code: int, stderr: str, excess: str | None, refused: str | None
) -> Denial | None:
    """`excess` is the limit that the slot killed it for, and `refused` what the proxy refused."""
    possible, stderr = _possible(profile), stderr[-_SEARCHED_CHARACTERS:]
    last_line = stderr.rstrip().rpartition("\n")[2]
    if (probe := _PROBE.search(stderr)) and probe[1] in possible:
        return Denial(cast(Reason, probe[1]), probe[2], probe[0])
    if excess in get_args(Reason):
        return Denial(cast(Reason, excess), None, last_line)
    if exit_code == 128 + signal.SIGXCPU and "cpu_limit_exceeded" in possible:
        return Denial("cpu_limit_exceeded", None, last_line)
    for reason, signs in _SIGNS.items():
        is_known_better = reason == "network_blocked" and refused
        if reason in possible and not is_known_better:
            for line in stderr.splitlines():
                if re.search(signs, line, re.IGNORECASE):
                    return Denial(reason, None, line)
    return Denial("network_allowlist_blocked", refused, last_line) if refused else None


def explain(denial: Denial) -> str:
    target = f": {denial.network_target}" if denial.network_target else ""
    return f"[{denial.reason}] {_EXPLANATIONS[denial.reason]}{target}"


def _possible(profile: Profile) -> set[Reason]:
    restrictions: dict[Reason, object] = {
        "file_write_denied": True,  # Git's own files are read-only in every mode.
        "network_blocked": profile.network_mode != "inherit",
        "network_allowlist_blocked": profile.network_mode == "allowlist",
        "cpu_limit_exceeded": profile.max_cpu_seconds,
        "memory_limit_exceeded": profile.max_memory_mb,
        "processes_limit_exceeded": profile.max_processes,
        "open_files_limit_exceeded": profile.max_open_files,
    }
    return {reason for reason, is_set in restrictions.items() if is_set}
