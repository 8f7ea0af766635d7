"""RuntimePolicy and ExecutionProfile: how a step's process is started."""

from collections.abc import Iterable
from typing import Annotated, Any, ClassVar, Literal

from orchestrator_core.manifests.model import Model, Positive, Text, matching
from orchestrator_core.manifests.report import Report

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


def combine(policies: Iterable[RuntimePolicy]) -> RuntimePolicy:
    """Resolve each field alone. A later policy wins."""
    blocks: dict[str, dict[str, Any]] = {}
    for policy in policies:
        for block, fields in policy.stored().items():
            blocks.setdefault(block, {}).update(fields)
    return RuntimePolicy.model_validate(blocks)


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
