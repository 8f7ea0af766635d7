"""CustomResourceDefinition, and the resources of the kinds that it defines."""

from collections.abc import Iterator
from typing import Annotated, Literal

from orchestrator_core.expressions import compile_expression
from orchestrator_core.manifests.json_data import JsonObject, WithSchema
from orchestrator_core.manifests.model import Condition, Model, Name, Text, matching
from orchestrator_core.manifests.plugins import Plugin
from orchestrator_core.manifests.report import Path, Report

KindName = Annotated[
    str,
    matching(
        r"[A-Z][A-Za-z0-9]{0,62}", "is not a kind's name", "Use letters and digits, as in `Rubric`."
    ),
]


class CelRule(Model):
    rule: Condition
    message: Text | None = None

    def check(self, report: Report) -> None:
        if self.rule and (others := compile_expression(self.rule).names - {"self"}):
            message = f"uses `{min(others)}`, but a rule has only `self`"
            report.error("cel_invalid", "rule", message, f"Write `self.{min(others)}`.")


class Version(WithSchema):
    name: Name
    served: bool = True
    cel_rules: list[CelRule] = []


class Hooks(Model):
    on_create: Text | None = None
    on_update: Text | None = None
    on_delete: Text | None = None


class CustomResourceDefinition(Model):
    kind: KindName
    plural: Name
    group: Name
    short_names: list[Name] = []
    scope: Literal["cluster", "namespaced", "singleton"] = "cluster"
    builtin: bool = False
    versions: list[Version]
    hooks: Hooks = Hooks()
    plugins: list[Plugin] = []

    @property
    def served(self) -> dict[str, Version]:
        """By the `apiVersion` that an instance has."""
        return {f"{self.group}/{each.name}": each for each in self.versions if each.served}

    def commands(self) -> Iterator[tuple[Path, str, Plugin | None]]:
        """Each hook's and plugin's command, with its place in the spec."""
        for field, command in self.hooks.model_dump(exclude_none=True).items():
            yield ("hooks", field), command, None
        for index, plugin in enumerate(self.plugins):
            yield ("plugins", index, "command"), plugin.command, plugin

    def check(self, report: Report) -> None:
        if self.builtin:
            report.error("invalid_value", "builtin", "is only for our own kinds", "Remove it.")
        if not self.served and not report.is_faulty("versions"):
            remedy = "Add one, such as `- name: v1`."
            report.error("invalid_value", "versions", "has no served version", remedy)
        for field in ("versions", "plugins"):
            seen = set()
            for index, each in enumerate(getattr(self, field)):
                if each.name and each.name in seen:
                    message = f"'{each.name}' is the name of an earlier one"
                    report.error("invalid_value", (field, index, "name"), message, "Rename one.")
                seen.add(each.name)
        if self.plugins:
            message = "are stored, but plugins do not run in this version"
            report.warning("no_effect", "plugins", message, "Do not rely on them.")


class CustomResource(Model):
    api_version: str
    spec: JsonObject
