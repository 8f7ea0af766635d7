"""A definition's plugins, and the policy that its commands must pass."""

import re
import zoneinfo
from typing import Annotated, ClassVar, Literal

from pydantic import AfterValidator

from orchestrator_core.manifests.model import Model, Name, Positive, Text, refuse
from orchestrator_core.manifests.policy import ExecutionProfile
from orchestrator_core.manifests.report import Report

_PHASES = {"interceptor": "webhook.authenticate", "transformer": "webhook.transform", "cron": None}
_CRON_FIELDS = (  # The least and the greatest number, and the names that may stand for one.
    (0, 59, ""),
    (0, 59, ""),
    (0, 23, ""),
    (1, 31, ""),
    (1, 12, "jan feb mar apr may jun jul aug sep oct nov dec"),
    (0, 7, "sun mon tue wed thu fri sat"),
)
_CRON_TERM = re.compile(r"(?:[*?]|(\w{1,3})(?:-(\w{1,3}))?)(?:/0?[1-9]\d?)?", re.ASCII)
_CHAINING = re.compile(r"[\n\r;&|`<>]|\$\(")
_PARENT = re.compile(r"(?<![\w.])\.\.(?![\w.])")


def _is_cron_term(term: str, least: int, greatest: int, names: str) -> bool:
    match = _CRON_TERM.fullmatch(term)
    return match is not None and all(
        least <= int(end) <= greatest if end.isdigit() else end.lower() in names.split()
        for end in filter(None, match.groups())
    )


def _cron(text: str) -> str:
    fields = text.split()
    if len(fields) not in (5, 6) or not all(
        _is_cron_term(term, *limits)
        for field, limits in zip(fields, _CRON_FIELDS[-len(fields) :], strict=True)
        for term in field.split(",")
    ):
        remedy = "Write 5 fields, as in `0 3 * * *`, or 6 with the seconds first."
        raise refuse(f"{text!r:.60} is not a cron schedule", remedy)
    return text


def _time_zone(name: str) -> str:
    try:
        zoneinfo.ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise refuse(f"{name!r:.60} is not a time zone", "Use one like `Asia/Shanghai`.") from None
    return name


class Plugin(Model):
    name: Name
    type: Literal["interceptor", "transformer", "cron"]
    command: Text
    phase: Text | None = None
    timeout: Positive = 5
    schedule: Annotated[str, AfterValidator(_cron)] | None = None
    timezone: Annotated[str, AfterValidator(_time_zone)] = "UTC"
    execution_profile: ExecutionProfile | None = None

    def check(self, report: Report) -> None:
        phase = _PHASES.get(self.type)
        if phase and self.phase != phase and not report.is_faulty("phase"):
            code = "invalid_value" if self.phase else "missing_field"
            report.error(code, "phase", f"must be {phase} for this type", f"Write `{phase}`.")
        if self.type == "cron" and not self.schedule and not report.is_faulty("schedule"):
            remedy = "Add one, such as `0 3 * * *`."
            report.error("missing_field", "schedule", "is required for cron", remedy)


class PluginPolicy(Model):
    """The contents of `plugin-policy.yaml`."""

    closed: ClassVar[bool] = True

    mode: Literal["allowlist", "deny", "audit"] = "allowlist"
    allowed_command_prefixes: list[Text] = []
    denied_patterns: list[Text] = [
        *("curl ", "wget ", "nc ", "ncat ", "netcat ", "eval "),
        *("base64", "/dev/tcp/", "/dev/udp/"),
    ]
    max_timeout_secs: Positive = 30
    enforce_on_hooks: bool = True
    execution_profile: ExecutionProfile | None = None
    env_deny_prefixes: list[Text] = []

    def objection(self, command: str, plugin: Plugin | None) -> str | None:
        """Why a plugin's or a hook's command does not pass. In `audit` mode it runs even so."""
        if plugin is None and not self.enforce_on_hooks:
            return None
        if self.mode == "deny":
            return "its mode is deny"
        if not command.startswith(tuple(self.allowed_command_prefixes)):
            return "the command begins with none of allowed_command_prefixes"
        if found := _CHAINING.search(command) or _PARENT.search(re.sub(r"['\"\\]", "", command)):
            return f"the command holds {found[0]!r}"
        if pattern := next((each for each in self.denied_patterns if each in command), None):
            return f"the command holds {pattern!r}, which is in denied_patterns"
        if plugin and plugin.timeout > self.max_timeout_secs:
            return f"the timeout is over max_timeout_secs, {self.max_timeout_secs}"
        return None
