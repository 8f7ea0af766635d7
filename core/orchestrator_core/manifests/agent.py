"""Agent: a command that takes a prompt, and the capabilities that it offers."""

from collections.abc import Mapping
from pathlib import PurePosixPath
from typing import Annotated, Any, ClassVar, Literal

from pydantic import ConfigDict, Field, ValidationInfo, field_validator

from orchestrator_bus.operations.workers import Delivery
from orchestrator_core.manifests.model import (
    Condition,
    EnvMap,
    Identifier,
    InnerPath,
    Model,
    Positive,
    Text,
)
from orchestrator_core.manifests.reader import Map
from orchestrator_core.manifests.report import Report


class CommandRule(Model):
    when: Condition
    command: Text


class EnvEntry(Model):
    name: Identifier | None = None
    value: str | None = None

    @field_validator("value", mode="before")
    @classmethod
    def _as_written(cls, value: Any, info: ValidationInfo) -> Any:
        return info.context.at.spellings.get("value", value) if info.context else value

    def check(self, report: Report) -> None:
        if any(map(report.is_faulty, ("name", "value", "fromRef", "refValue"))):
            return
        for field in ("name", "value"):
            if getattr(self, field) is None:
                report.error("missing_field", field, "is required", "Write `{name, value}`.")


class AgentMetadata(Model):
    model_config = ConfigDict(extra="allow")

    cost: Annotated[int, Field(ge=0, le=255)] = 50

    @classmethod
    def _known_fields(cls, data: Map, report: Report) -> dict[str, Any]:
        return {key: value for key, value in data.items() if value is not None}


class DriverOptions(Model):
    closed: ClassVar[bool] = True

    timeoutSecs: Positive | None = None
    env: EnvMap = {}
    cwd: InnerPath = ""

    def check(self, report: Report) -> None:
        path = PurePosixPath(self.cwd)
        if path.is_absolute() or ".." in path.parts:
            remedy = "Use a path relative to the workspace, without `..`."
            report.error("driver_config_invalid", "cwd", "leaves the workspace", remedy)


class ShellOptions(Model):
    closed: ClassVar[bool] = True

    requirePromptPlaceholder: bool = False


class Driver(Model):
    closed: ClassVar[bool] = True

    provider: Literal["shell"] = "shell"
    options: DriverOptions = DriverOptions()
    shell: ShellOptions = ShellOptions()


class Agent(Model):
    spellings: ClassVar[Mapping[str, str]] = {"prompt_delivery": "promptDelivery"}

    capabilities: list[Text] = []
    command: Text | None = None
    command_rules: list[CommandRule] = []
    enabled: bool = True
    promptDelivery: Delivery = "arg"
    env: list[EnvEntry] = []
    metadata: AgentMetadata = AgentMetadata()
    driver: Driver = Driver()

    @property
    def environment(self) -> dict[str, str]:
        return self.driver.options.env | {str(each.name): str(each.value) for each in self.env}

    def check(self, report: Report) -> None:
        if report.is_faulty("command") or report.is_faulty(("driver", "provider")):
            return
        if self.command is None:
            remedy = "Add the shell command that runs the agent, with `{prompt}` in it."
            report.error("driver_config_invalid", "command", "is required", remedy)
        elif self.driver.shell.requirePromptPlaceholder and "{prompt}" not in self.command:
            remedy = "Add it, or turn off `driver.shell.requirePromptPlaceholder`."
            report.error("driver_config_invalid", "command", "has no {prompt}", remedy)
