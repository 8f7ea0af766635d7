"""RuntimePolicy and ExecutionProfile: what a project allows, and how its steps are started."""

import difflib
import re
from collections.abc import Iterable, Iterator
from functools import reduce
from operator import getitem
from typing import Annotated, Any, ClassVar, Literal
from urllib.parse import urlsplit

from pydantic import ConfigDict, Field

from orchestrator_bus.operations.sandbox import Profile
from orchestrator_core.manifests.budget import Budget
from orchestrator_core.manifests.model import InnerPath, Model, Positive, Text, matching
from orchestrator_core.manifests.reader import Map
from orchestrator_core.manifests.report import Report
from orchestrator_core.projects import SYSTEM_PROJECT

# These are read from `_system` alone.
SYSTEM_FLAGS = ("session_read_enabled", "session_control_enabled", "session_reclaim_enabled")
# Written in `_system`, these hold for every project.
BINDING: list[tuple[str, object]] = [
    ("action_audit_mode", "enforced"),
    ("elevated_resume_enabled", False),
]
_OUTWARD = re.compile(r"^[/~]|\$|(^|/)\.\.(/|$)")
_METRICS = "observability.process_metrics"

_Ignored = tuple[tuple[str, ...], str]  # The path of a field, and why it does not count.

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
    closed: ClassVar[bool] = True

    auto: bool = True


class ProcessMetrics(Model):
    closed: ClassVar[bool] = True

    enabled: bool = True
    ui_telemetry_enabled: bool = True
    max_window_days: Annotated[int, Field(ge=1, le=365)] = 30
    retention_days: Annotated[int, Field(ge=1, le=36_500)] = 90


class Observability(Model):
    """Its other keys are for other programs, and are stored as given."""

    model_config = ConfigDict(extra="allow")

    process_metrics: ProcessMetrics = ProcessMetrics()

    @classmethod
    def _known_fields(cls, data: Map, report: Report) -> dict[str, Any]:
        others = {key: value for key, value in data.items() if key not in cls.model_fields}
        return others | super()._known_fields(data, report)

    @classmethod
    def unknown_key(cls, report: Report, key: str) -> None:
        _refuse_if_like(report, key, [*FLAGS, _METRICS], cutoff=0.85)


class RuntimePolicy(Model):
    runner: RunnerPolicy = RunnerPolicy()
    resume: ResumePolicy = ResumePolicy()
    observability: Observability = Observability()
    daily_budget: Budget | None = None
    action_audit_mode: Literal["compatibility", "enforced"] = "compatibility"
    attention_inbox_enabled: bool = True
    handoff_enabled: bool = True
    mutating_resume_enabled: bool = True
    elevated_resume_enabled: bool = False
    session_read_enabled: bool = True
    session_control_enabled: bool = False
    session_reclaim_enabled: bool = True

    @classmethod
    def unknown_key(cls, report: Report, key: str) -> None:
        if not _refuse_if_like(report, key, [*cls.model_fields, _METRICS], cutoff=0.6):
            super().unknown_key(report, key)


FLAGS = [name for name in RuntimePolicy.model_fields if name.endswith(("_enabled", "_mode"))]


def _refuse_if_like(report: Report, key: str, fields: list[str], cutoff: float) -> bool:
    """A field that is misspelt, or stands one level too deep, would leave its safeguard off."""
    by_word = {_bare(field.rpartition(".")[2]): field for field in fields}
    value = report.at[key]  # type: ignore[index]
    for word in (key, *(value if isinstance(value, dict) else ())):
        closeness = cutoff if word == key else 0.85
        if nearest := difflib.get_close_matches(_bare(word), by_word, n=1, cutoff=closeness):
            remedy = f"Did you mean `spec.{by_word[nearest[0]]}`?"
            report.error("unknown_field", key, "is not a known field", remedy)
            return True
    return False


def _bare(key: str) -> str:
    return re.sub(r"[\W_]", "", key).lower()


def combine(system: Iterable[RuntimePolicy], own: Iterable[RuntimePolicy]) -> RuntimePolicy:
    """Resolve each field alone. A later policy wins, and a project's own wins where it may."""
    inherited, written = _written(system), _written(own)
    for (*outer, name), _ in list(_ignored(inherited, written)):
        del reduce(getitem, outer, written)[name]
    return RuntimePolicy.model_validate(_overlay(inherited, written))


def ignored_fields(system: Iterable[RuntimePolicy], own: RuntimePolicy) -> list[_Ignored]:
    """What a project's policy says in vain, and why."""
    return list(_ignored(_written(system), own.stored()))


def contradicts(later: RuntimePolicy, earlier: Iterable[RuntimePolicy]) -> bool:
    first, second = _written(earlier), later.stored()
    return _overlay(first, second) != _overlay(second, first)


def _ignored(inherited: dict[str, Any], written: dict[str, Any]) -> Iterator[_Ignored]:
    only_there = f"it is read from project {SYSTEM_PROJECT} alone"
    for name, value in written.items():
        if name in SYSTEM_FLAGS:
            yield (name,), only_there
        elif (name, bound := inherited.get(name)) in BINDING and value != bound:
            yield (name,), f"project {SYSTEM_PROJECT} sets it to {str(bound).lower()} for all"
    if "retention_days" in written.get("observability", {}).get("process_metrics", {}):
        yield (*_METRICS.split("."), "retention_days"), only_there


def _written(policies: Iterable[RuntimePolicy]) -> dict[str, Any]:
    return reduce(_overlay, (each.stored() for each in policies), dict[str, Any]())


def _overlay(under: dict[str, Any], over: dict[str, Any]) -> dict[str, Any]:
    both = {
        name: _overlay(under[name], value)
        for name, value in over.items()
        if isinstance(value, dict) and isinstance(under.get(name), dict)
    }
    return under | over | both


def _is_address(host: str) -> bool:
    try:
        return urlsplit(f"//{host}").port != 0
    except ValueError:
        return False


class ExecutionProfile(Model):
    closed: ClassVar[bool] = True

    mode: Literal["host", "sandbox"] = "host"
    fs_mode: Literal["inherit", "workspace_readonly", "workspace_rw_scoped"] = "inherit"
    writable_paths: list[InnerPath] = []
    readable_paths: list[InnerPath] = []
    network_mode: Literal["inherit", "deny", "allowlist"] = "inherit"
    network_allowlist: list[Host] = []
    max_memory_mb: Positive | None = None
    max_cpu_seconds: Positive | None = None
    max_processes: Positive | None = None
    max_open_files: Positive | None = None

    def for_worker(self) -> Profile:
        return Profile(**self.model_dump(exclude={"mode"}))

    @property
    def keeps_to_workspace(self) -> bool:
        """Whether all that a step can change lies there."""
        is_inner = not any(map(_OUTWARD.search, self.writable_paths))
        is_scoped = self.fs_mode == "workspace_rw_scoped" and is_inner
        return self.network_mode == "deny" and (is_scoped or self.fs_mode == "workspace_readonly")

    def check(self, report: Report) -> None:
        if self.mode == "sandbox":
            for at, host in enumerate(self.network_allowlist):
                if not _is_address(host):
                    message = "has a port or an IPv6 address that cannot be one"
                    report.error("invalid_value", ("network_allowlist", at), message, "Correct it.")
            if self.network_allowlist and self.network_mode == "inherit":
                message, remedy = "would restrict nothing", "Add `network_mode: allowlist`."
                report.error("invalid_value", "network_allowlist", message, remedy)
            if self.network_mode == "allowlist":
                self.require(report, "network_allowlist", "for that network_mode")
        elif not report.is_faulty("mode"):
            for field in self.model_dump(exclude_defaults=True):
                report.error(
                    "invalid_value", field, "is not enforced in host mode", "Add `mode: sandbox`."
                )
