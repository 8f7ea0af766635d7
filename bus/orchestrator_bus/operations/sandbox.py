"""What the scheduler and a worker say about a sandbox."""

from dataclasses import dataclass, field
from typing import Literal

from orchestrator_bus.access import Access
from orchestrator_bus.operation import Operation

PROXY_VARIABLE = "ORCHESTRATOR_SANDBOX_PROXY"  # Set under an allowlist, as `host:port`.

Reason = Literal[
    "file_write_denied",
    "sandbox_backend_unavailable",
    "unsupported_backend_feature",
    "network_blocked",
    "network_allowlist_blocked",
    "cpu_limit_exceeded",
    "memory_limit_exceeded",
    "processes_limit_exceeded",
    "open_files_limit_exceeded",
]


@dataclass
class TaskHome:
    """What a workspace of kind `task` adds to a sandbox."""

    is_private: bool  # The directory is ours to make, and to remove.
    shareable_roots: list[str]
    skills: list[str]


@dataclass
class Profile:
    """An ExecutionProfile of `mode: sandbox`."""

    fs_mode: Literal["inherit", "workspace_readonly", "workspace_rw_scoped"] = "inherit"
    writable_paths: list[str] = field(default_factory=list)
    readable_paths: list[str] = field(default_factory=list)
    network_mode: Literal["inherit", "deny", "allowlist"] = "inherit"
    network_allowlist: list[str] = field(default_factory=list)
    max_memory_mb: int | None = None
    max_cpu_seconds: int | None = None
    max_processes: int | None = None
    max_open_files: int | None = None
    home: TaskHome | None = None


@dataclass
class Denial:
    """What a sandbox kept a failed run from doing."""

    reason: Reason
    network_target: str | None = None
    stderr_excerpt: str = ""

    @property
    def resource(self) -> str | None:
        name = self.reason.removesuffix("_limit_exceeded")
        return name if name != self.reason else None


class TrySandbox(
    Operation[str | None], name="worker.try_sandbox", service="worker", access=Access.SERVICE
):
    """Say why this worker's machine cannot enforce a profile, if it cannot."""

    profile: Profile


class RemoveTaskHome(
    Operation[None], name="workspace.remove_task_home", service="worker", access=Access.SERVICE
):
    """Delete the private directory of a task."""

    work_dir: str
