"""RuntimePolicy and ExecutionProfile: how a step's process is started."""

from collections.abc import Iterable
from functools import reduce
from typing import Annotated, Any, ClassVar, Literal

from orchestrator_core.manifests.model import Model, Positive, Text, matching
from orchestrator_core.manifests.report import Report

# These are read from `_system` alone.
SYSTEM_FLAGS = ("session_read_enabled", "session_control_enabled", "session_reclaim_enabled")
# Written in `_system`, these hold for every project.
BINDING: list[tuple[str, object]] = [
    ("action_audit_mode", "enforced"),
    ("elevated_resume_enabled", False),
]

Host = Annotated[
    str,
    matching(
        r"([A-Za-z0-9_][A-Za-z0-9_.-]*|\[[0-9A-Fa-f:.]+\])(:[0-9]{1,5})?",
        "is not a host",
        "Write an exact name or address, with a `:port` if you like; no URL and no wildcard.",
    ),
]


class RunnerPolicy(Model):
    closed: ClassVar[bool] = True

    shell: Text = "/bin/bash"
    shell_arg: Text = "-c"
    policy: Literal["allowlist", "unsafe", "legacy"] = "allowlist"
    executor: Literal["shell"] = "shell"
    allowed_shells: list[str] = ["/bin/bash", "/bin/zsh", "/bin/sh"]
    allowed_shell_args: list[str] = ["-lc", "-c"]
    env_allowlist: list[str] = ["PATH", "HOME", "USER", "LANG", "TERM"]
    redaction_patterns: list[Text] = ["token", "password", "secret", "api_key", "authorization"]

    def violation(self) -> tuple[str, str] | None:
        """The field that the allowlist forbids, and the list that would have to hold it."""
        if self.policy != "allowlist":
            return None
        if self.shell not in self.allowed_shells:
            return "shell", "allowed_shells"
        if self.shell_arg not in self.allowed_shell_args:
            return "shell_arg", "allowed_shell_args"
        return None


class ResumePolicy(Model):
    auto: bool = True


class RuntimePolicy(Model):
    runner: RunnerPolicy = RunnerPolicy()
    resume: ResumePolicy = ResumePolicy()
    observability: dict[str, Any] = {}
    action_audit_mode: Literal["compatibility", "enforced"] = "compatibility"
    attention_inbox_enabled: bool = True
    handoff_enabled: bool = True
    mutating_resume_enabled: bool = True
    elevated_resume_enabled: bool = False
    session_read_enabled: bool = True
    session_control_enabled: bool = False
    session_reclaim_enabled: bool = True


def combine(system: Iterable[RuntimePolicy], own: Iterable[RuntimePolicy]) -> RuntimePolicy:
    """Resolve each field alone. A later policy wins, and a project's own wins where it may."""
    inherited, written = _written(system), _written(own)
    for name in list(written):
        if name in SYSTEM_FLAGS or (name, inherited.get(name)) in BINDING:
            del written[name]
    return RuntimePolicy.model_validate(_overlay(inherited, written))


def _written(policies: Iterable[RuntimePolicy]) -> dict[str, Any]:
    return reduce(_overlay, (each.stored() for each in policies), dict[str, Any]())


def _overlay(under: dict[str, Any], over: dict[str, Any]) -> dict[str, Any]:
    both = {
        name: _overlay(under[name], value)
        for name, value in over.items()
        if isinstance(value, dict) and isinstance(under.get(name), dict)
    }
    return under | over | both


class ExecutionProfile(Model):
    closed: ClassVar[bool] = True

    mode: Literal["host", "sandbox"] = "host"
    fs_mode: Literal["inherit", "workspace_readonly", "workspace_rw_scoped"] = "inherit"
    writable_paths: list[str] = []
    readable_paths: list[str] = []
    network_mode: Literal["inherit", "deny", "allowlist"] = "inherit"
    network_allowlist: list[Host] = []
    max_memory_mb: Positive | None = None
    max_cpu_seconds: Positive | None = None
    max_processes: Positive | None = None
    max_open_files: Positive | None = None

    def check(self, report: Report) -> None:
        if self.mode == "sandbox":
            if self.network_mode == "allowlist":
                self.require(report, "network_allowlist", "for that network_mode")
        elif not report.is_faulty("mode"):
            for field in self.model_dump(exclude_defaults=True):
                report.error("invalid_value", field, "is not enforced in host mode", "Remove it.")
