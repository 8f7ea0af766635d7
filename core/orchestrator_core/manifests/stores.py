"""EnvStore and SecretStore, which hold variables, and WorkflowStore, which holds entries."""

import re
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar, Self

from orchestrator_core.manifests.json_data import WithSchema
from orchestrator_core.manifests.model import EnvMap, Model, Name, Positive, Text
from orchestrator_core.manifests.reader import Map
from orchestrator_core.manifests.report import Report
from orchestrator_core.templates import IDENTIFIER

PLACEHOLDER = "[ENCRYPTED]"
PLACEHOLDER_REJECTED = "secret_value_placeholder_rejected"
VARIABLE_RULE = "Use letters, digits and underscores, and do not begin with a digit."
BUILTIN_PROVIDERS = ("local", "file")
DAY_SECS = 86_400


class Variables(Model):
    closed: ClassVar[bool] = True

    data: EnvMap

    @classmethod
    def _known_fields(cls, data: Map, report: Report) -> dict[str, Any]:
        """Check `data` here, because the usual messages quote what they refuse."""
        known, written = super()._known_fields(data, report), data.get("data")
        if written is None:
            report.error("missing_field", "data", "is required", "Add `data`.")
        elif not isinstance(written, Map):
            remedy = "Write `NAME: value` lines under it."
            report.error("invalid_value", "data", "must be a mapping", remedy)
        return known | {
            "data": dict(_variables(written, report)) if isinstance(written, Map) else {}
        }


def _variables(data: Map, report: Report) -> Iterator[tuple[str, str]]:
    for name, value in data.items():
        at, text = ("data", name), data.spellings.get(name, value)
        if not re.fullmatch(IDENTIFIER, name):
            report.error("invalid_value", at, "has a key that is no variable name", VARIABLE_RULE)
        elif text is None:
            remedy = "Quote a value that holds a comma, or begins with `#` or `&`."
            report.warning("no_effect", at, "has a key with no value, which is dropped", remedy)
        elif not isinstance(text, str):
            report.error("invalid_value", at, "has a value that is not text", "Put it in quotes.")
        elif "\0" in text:
            report.error("invalid_value", at, "has a value that holds a NUL", "Remove the NUL.")
        else:
            yield name, text


class EnvStore(Variables):
    pass


class SecretStore(Variables):
    """Only a manifest's has the values. The catalog's has a placeholder for each."""

    def concealed(self) -> Self:
        return self.model_construct(data=dict.fromkeys(self.data, PLACEHOLDER))

    def __repr_args__(self) -> Any:
        return [("data", self.concealed().data)]

    def check(self, report: Report) -> None:
        for name, value in self.data.items():
            if value == PLACEHOLDER:
                message = f"is {PLACEHOLDER}, which `get` and `export` print in place of a value"
                remedy = "Write the real value, or leave this SecretStore out of the file."
                report.error(PLACEHOLDER_REJECTED, ("data", name), message, remedy)


class Retention(Model):
    max_entries: Positive | None = None
    ttl_days: Positive | None = None
    ttl_seconds: Positive | None = None

    @property
    def ttl_secs(self) -> int | None:
        return self.ttl_days * DAY_SECS if self.ttl_days else self.ttl_seconds

    def check(self, report: Report) -> None:
        if self.ttl_seconds not in (None, self.ttl_secs):
            report.error("invalid_value", "ttl_seconds", "disagrees with `ttl_days`", "Keep one.")


class WorkflowStore(WithSchema):
    spellings: ClassVar[Mapping[str, str]] = {"backend": "provider"}

    provider: Name = "local"
    base_path: Text | None = None
    retention: Retention = Retention()

    def check(self, report: Report) -> None:
        if self.base_path and self.provider != "file":
            remedy = "Remove it, or set `provider: file`."
            report.warning("no_effect", "base_path", "is only for the file provider", remedy)


class ProviderCommands(Model):
    get: Text
    put: Text
    delete: Text
    list: Text
    prune: Text | None = None


class StoreBackendProvider(Model):
    builtin: bool = False
    commands: ProviderCommands | None = None

    def check(self, report: Report) -> None:
        if self.builtin and self.commands:
            report.error("invalid_value", "builtin", "cannot have `commands`", "Remove `builtin`.")
        elif not (self.builtin or self.commands or report.is_faulty("commands")):
            remedy = "Add the shell commands `get`, `put`, `delete` and `list`."
            report.error("missing_field", "commands", "is required", remedy)
